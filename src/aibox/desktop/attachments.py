"""Bring a pasted image or dropped files into a sandbox. Only `keys.py` calls this: no sandbox can ask."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress

from aibox.core import inside
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.core.text import one_line, size
from aibox.desktop import clipboard, drops
from aibox.desktop.inside.attachments import FOLDER, GEMINI
from aibox.desktop.keys import on_wsl
from aibox.host import terminal
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance

MAX_BYTES = 50_000_000  # of one paste or drop
MAX_FILES = 20

_IMAGES = (".jpg", *(f".{kind}" for kind in clipboard.IMAGE_TYPES))
# Gemini CLI 0.72 skips an image or a PDF unless its absolute path, read as a glob, matches its relative one.
# In a folder's name, this makes it match.
_ANY_FOLDER = "|+([%-~])"


class Attachments:
    """One paste or drop. Its methods return the paths to paste, or none to leave the input as it is."""

    def __init__(self, entrance: Entrance, project: str, options: Options, mark: str) -> None:
        self._entrance, self._project, self._options, self._mark = entrance, project, options, mark
        self._room, self._for_gemini = MAX_BYTES, False

    def from_clipboard(self) -> list[str]:
        return _reporting(self._paste)

    def from_drop(self, text: str) -> list[str]:
        def check(_is_image: bool) -> None:
            # A sandbox may have set the clipboard past `copies.py`, as through `tee`.
            if any(text.split() == copied.split() for copied in clipboard.texts()):
                raise AiboxError("a pasted path brings no file. Drop the file, or use `aibox cp`")

        def drop() -> list[str]:
            pasted = self._bring(paths := drops.paths_in(text), check)
            return [] if pasted == [*map(shlex.quote, paths)] else pasted

        return _reporting(drop)

    def _paste(self) -> list[str]:
        if on_wsl() and self._look([]) is None:  # PowerShell is the slower of the two
            return []
        try:
            copied = clipboard.read()
        except AiboxError:
            if self._look([]) is None:
                return []
            raise
        if isinstance(copied, clipboard.Image):
            return [] if self._look([]) is None else [self._send(f"clipboard.{copied.type}", copied.data)]
        paths = [path for path in map(drops.path_of, copied) if os.path.isfile(path)]
        return self._bring(paths, _require_image)

    def _bring(self, paths: list[str], check: Callable[[bool], None]) -> list[str]:
        """A path that the sandbox has, such as a file of the project, stays as it is."""
        if not paths or (present := self._look(paths)) is None:
            return []
        if all(present):
            return [shlex.quote(path) for path in paths]
        if len(paths) > MAX_FILES:
            raise AiboxError(f"nothing was attached: {MAX_FILES} files at once is the most")
        from aibox.context import Context  # slow, and an image on the clipboard does not need it
        from aibox.core.ui import Silent
        from aibox.desktop.host_files import open_dropped

        context = Context(self._options, Silent()).with_options(directory=self._project)
        contents = {}
        for path in (path for path, is_there in zip(paths, present, strict=True) if not is_there):
            try:
                is_image = os.path.realpath(path).lower().endswith(_IMAGES)
                with open_dropped(context, path, is_image=is_image) as file:
                    check(is_image)
                    contents[path] = self._counted(file.read(self._room + 1))
            except AiboxError as error:
                raise AiboxError(
                    f"{os.path.basename(path.rstrip('/'))} stays outside: {error.message}"
                ) from error
        return [
            self._send(os.path.basename(path), contents[path]) if path in contents else shlex.quote(path)
            for path in paths
        ]

    def _counted(self, data: bytes) -> bytes:
        self._room -= len(data)
        if self._room < 0:
            raise AiboxError(f"{size(MAX_BYTES)} at once is the most")
        return data

    def _look(self, paths: list[str]) -> list[bool] | None:
        """Which of these the sandbox has, or None if no agent is reading the keys."""
        feed = os.fsencode("".join(f"{path}\0" for path in paths))
        code, answer, _ = entry.call(self._entrance, [inside.GUEST, "desktop.look", self._mark], feed=feed)
        self._for_gemini = answer.endswith(GEMINI.encode())
        return None if code else [answer[at : at + 1] == b"1" for at in range(len(paths))]

    def _send(self, name: str, data: bytes) -> str:
        if len(data) > MAX_BYTES:
            raise AiboxError(f"the image stays outside: {size(MAX_BYTES)} is the most")
        suffix = _ANY_FOLDER if self._for_gemini and name.lower().endswith((*_IMAGES, ".pdf")) else ""
        path = f"{FOLDER}/{os.urandom(4).hex()}{suffix}/{_plain(name)}"
        code, _, log = entry.call(self._entrance, [inside.GUEST, "desktop.receive", path], feed=data)
        if code:
            raise AiboxError(f"cannot copy {name} into the sandbox: {log[-200:].decode(errors='replace')}")
        return path


def _require_image(is_image: bool) -> None:
    if not is_image:
        raise AiboxError("only images are pasted. Drop it, or use `aibox cp`")


def _plain(name: str) -> str:
    """A name that needs no quotes, which each agent reads in its own way."""
    return "".join(
        char if char.isalnum() or char in ".-" or (char.isprintable() and not char.isascii()) else "_"
        for char in name
    )


def _reporting(step: Callable[[], list[str]]) -> list[str]:
    """A failure is shown on the top row, which disturbs the program least."""
    try:
        return step()
    except (AiboxError, OSError, ValueError) as error:
        line = f"aibox: {one_line(error.message if isinstance(error, AiboxError) else str(error))}"
        with suppress(OSError):
            terminal.write(terminal.output(), f"\x1b7\x1b[H\x1b[0;7m{line}\x1b[m\x1b[K\x1b8".encode())
        return []
