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


class UsageError(AiboxError):
    """The command line is wrong."""


class Unsupported(AiboxError):
    """A runtime cannot do a part of what was asked."""


class Declined(AiboxError):
    """The user did not agree to a step that deletes."""


class Gone(AiboxError):
    """The sandbox is not running, and the program was not started."""


class StoreError(AiboxError):
    """A job on the store was refused. `kind` is that of the job's own error."""

    def __init__(self, message: str, hint: str, kind: str) -> None:
        super().__init__(message, hint)
        self.kind = kind


class Refused(Exception):
    """`message` says what happened, and `hint` what to do. `kind` is for callers that can mend the cause."""

    def __init__(self, message: str, hint: str = "", kind: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.kind = kind
