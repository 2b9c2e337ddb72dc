"""Follow a file that grows."""

import os

_REACH = 4_000_000  # bytes: what lies further back says nothing about the present


class Tail:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._offset = path, 0

    def lines(self) -> list[bytes]:
        """The whole lines that were added since the last call. After a long gap the first may be cut."""
        try:
            with open(self._path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                start = file.seek(max(self._offset if self._offset <= size else 0, size - _REACH))
                whole, newline, _ = file.read(_REACH).rpartition(b"\n")
        except OSError:
            return []
        self._offset = start + len(whole + newline)
        return whole.split(b"\n") if whole else []
