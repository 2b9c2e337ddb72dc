"""Errors that reach the user as a message, never as a traceback."""

USAGE = 2
FAILED = 1
LAUNCH_FAILED = 125  # leaves the small codes to the program
KILLED = 137


class AiboxError(Exception):
    """`message` says what happened. `hint` says what state things are in, and what to do next."""

    def __init__(self, message: str, hint: str = "", *, log: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.log = log

    def pack(self) -> list[str]:
        """JSON values from which `unpack` makes the same error in another process."""
        return [_full_name(type(self)), self.message, self.hint, self.log]

    @staticmethod
    def unpack(name: str, message: str, hint: str, log: str) -> "AiboxError":
        """Only a class that is loaded already counts, so the sender cannot make this process import one."""
        classes = [AiboxError]
        for known in classes:
            classes += known.__subclasses__()
        found = next((known for known in classes if _full_name(known) == name), AiboxError)
        error = found.__new__(found)  # a subclass may have a constructor of its own
        AiboxError.__init__(error, message, hint, log=log)
        return error


def _full_name(error_class: type[AiboxError]) -> str:
    return f"{error_class.__module__}.{error_class.__qualname__}"


class UsageError(AiboxError):
    """The command line is wrong."""


class Unsupported(AiboxError):
    """A runtime cannot do a part of what was asked."""


class Declined(AiboxError):
    """The user did not agree to a step that deletes."""


class Outdated(AiboxError):
    """What the user decided on has changed since they saw it."""


class Gone(AiboxError):
    """The sandbox is not running, and the program was not started."""


class Uncovered(AiboxError):
    """Of the mounts that a running sandbox was to get, it lacks those at `targets`."""

    def __init__(self, message: str, targets: list[str]) -> None:
        super().__init__(message)
        self.targets = targets


class Crashed(AiboxError):
    """A job met an unexpected error. `log` is its traceback."""


class NotFound(AiboxError):
    """Nothing has the name that was given."""


class NotHere(AiboxError):
    """The chosen engine has no such workspace or detached program. Another may."""


class OldLayout(AiboxError):
    """The store needs a migration first."""
