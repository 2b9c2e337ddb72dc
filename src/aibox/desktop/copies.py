"""Keep a program from putting a drop on the clipboard, for the user's next paste. On the warm path.

Terminals let a program copy text (OSC 52), and a pasted path looks like a dropped file. So a path of this
machine is copied with a space before it, which no drop has.

tmux and screen pass on what is wrapped for them, and the terminal behind joins the pieces. So no piece may
end where the next could still make a drop of it.
"""

import os
import re
from collections.abc import Callable

_MAX_HELD = 1 << 16  # in base64, more than any drop

_IGNORED = rb"[\0-\x06\x08-\x17\x19\x1c-\x1f\x7f]"  # by a terminal, within a sequence
_ESCAPE = rb"(?:\x1b[\0-\x17\x19\x1c-\x1f\x7f]*+)"
_TOKEN = rb"""(?x)
    (?P<start> %b++ \] | \xc2\x9d) (?P<body> [^\x07\x18\x1a\x1b]*)
  | (?: %b++ | \xc2) \Z
  | (?P<escapes> %b{2,}+ \\?)
  | (?P<half_a_character> \xc2 (?= \x1b))
""" % ((_ESCAPE,) * 3)
_WRAPPED_ENDS = (b"\x1b\x1b\\", b"\x1b\x1b\x1b\x1b\\")  # for one tmux, or two
_START_OF_A_DROP = rb"""(?s)[\t\r\n'"/\\]|file:|.:|.{,5}\Z"""
# kitty's and iTerm2's own ways to copy. kitty's can offer files too.
_OTHER_WAYS = (b"5522;", b"1337;Copy", b"50;Copy")
_CANCEL = b"\x18"
_UNKNOWN = b"999;"  # no terminal knows it, so each skips the rest


class Copies:
    """Turns a program's output into what the terminal gets. Only an unfinished sequence is held back."""

    def __init__(self, project: str, hears_replies: Callable[[], bool] = lambda: True) -> None:
        self._project, self._hears_replies, self._held = project, hears_replies, b""
        self._in_screen = os.environ.get("TERM", "").startswith("screen") and "TMUX" not in os.environ

    def __call__(self, data: bytes) -> bytes:
        data, self._held = self._held + data, b""
        return re.sub(_TOKEN, self._replace, data) if b"\x1b" in data or b"\xc2" in data else data

    def _replace(self, token: re.Match[bytes]) -> bytes:
        if token["half_a_character"]:
            return "\ufffd".encode()
        if not (escapes := token["escapes"]):
            return self._checked(token)
        is_whole = not escapes.endswith(b"\\") or (escapes in _WRAPPED_ENDS and not self._in_screen)
        return escapes if is_whole else b"\x1b\\"  # or a piece would end in the next one's escape

    def _checked(self, command: re.Match[bytes]) -> bytes:
        start = b"\x1b" * max((command["start"] or b"").count(b"\x1b"), 1) + b"]"  # doubled for tmux
        body = re.sub(_IGNORED, b"", command["body"] or b"").lstrip(b"+0")
        if body.startswith(_OTHER_WAYS):
            return start + _UNKNOWN
        is_undecided = any(way.startswith(body) for way in (b"52;", *_OTHER_WAYS))
        if not (is_undecided or body.startswith(b"52;")):
            return command[0]
        is_open = command.end() == len(command.string)
        if is_open and len(command[0]) < _MAX_HELD:
            self._held = command[0]
            return b""
        if is_open and len(body) < _MAX_HELD:  # it is padded
            return _CANCEL
        may_go_on = command.string.startswith(b"\x1b", command.end())
        if is_undecided:
            return _CANCEL if may_go_on else command[0]
        target, _, encoded = body[3:].partition(b";")
        if not (len(target) < 16 and re.fullmatch(rb"[A-Za-z0-9+/]*={,2}|[?!]", encoded)):
            return _CANCEL  # each terminal would read it in its own way
        if encoded == b"?" and not self._hears_replies():
            return start + _UNKNOWN  # or the clipboard would be typed into the shell, or into another program
        end = b"\x07" * may_go_on
        if len(encoded) < 2:  # a query, or it clears the clipboard
            return command[0] + end
        from base64 import b64decode, b64encode

        digits = encoded.rstrip(b"=")
        text = b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + b"==")
        if in_pieces := may_go_on and self._in_screen:  # which takes a long copy in no other way
            is_open, end = True, b""
        if not ((in_pieces and re.match(_START_OF_A_DROP, text)) or self._may_be_a_drop(text)):
            return command[0] + end
        # Three spaces are whole digits, so the rest can follow as it is.
        return start + b"52;%b;%b" % (target, b"ICAg" + encoded if is_open else b64encode(b" " + text)) + end

    def _may_be_a_drop(self, text: bytes) -> bool:
        try:
            from aibox.desktop.drops import paths_in
        except ImportError:  # aibox was upgraded meanwhile, which must not end the run
            return True
        if re.search(rb"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]", text):  # a paste may lose these
            return True
        paths = paths_in(text.decode(errors="ignore"))
        return not all(f"{os.path.realpath(path)}/".startswith(f"{self._project}/") for path in paths)
