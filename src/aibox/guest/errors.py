"""The one error that guest code raises on purpose."""


class Refused(Exception):
    """`message` says what happened, and `hint` what to do. `kind` is for callers that can mend the cause."""

    def __init__(self, message: str, hint: str = "", kind: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.kind = kind
