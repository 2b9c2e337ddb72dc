"""The ways in which an archive can be wrong. Each message follows "cannot restore FILE:"."""

from aibox.core.errors import Refused

KIND = "bad-archive"
_COPY_AGAIN = "Nothing was changed. Copy the file again, or pick another backup."


class Cut(Refused):
    def __init__(self, where: str = "") -> None:
        super().__init__(f"the archive ends early{where}", _COPY_AGAIN, KIND)


def damaged(detail: str) -> Refused:
    return Refused(f"the archive is damaged ({detail})", _COPY_AGAIN, KIND)


def foreign(detail: str) -> Refused:
    hint = "Nothing was changed. Pick a file that `aibox backup` wrote."
    return Refused(f"it is not an aibox backup ({detail})", hint, KIND)


def unsafe(name: str, detail: str) -> Refused:
    hint = "Nothing was changed. aibox writes no such archive, so do not trust this one."
    return Refused(f"its member {name[:300]!r} {detail}", hint, KIND)


def too_new(what: str) -> Refused:
    hint = "Nothing was changed. Run `aibox update` to get the newer aibox that wrote it."
    return Refused(f"it has {what}, which is newer than this aibox knows", hint, KIND)


def no_room(needed: int | None, free: int) -> Refused:
    amounts = (
        f"it needs {megabytes(needed)}, and {megabytes(free)} are free" if needed else "the disk filled up"
    )
    return Refused(
        f"the store's disk has no room for it ({amounts})",
        "Nothing was changed. A backup is unpacked beside the data that it replaces. "
        "Free some space, or restore one project at a time with --project.",
        KIND,
    )


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 10e6 else f"{count / 1e6:.2f} MB"
