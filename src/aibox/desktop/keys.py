"""Find the paste key and dropped files in a terminal's input. On the warm path, so it imports little.

A sandbox can make the terminal answer queries, and chooses where reads end by not reading. So this follows
the escape sequences across reads, and nothing in a reply counts as the user's.
"""

import os
import re
import time
from collections.abc import Callable
from select import select

from aibox.core.arguments import Options
from aibox.desktop.copies import Copies
from aibox.host import terminal
from aibox.runtimes.entry import Entrance, Filters

START, END = b"\x1b[200~", b"\x1b[201~"  # of a bracketed paste
MAX_DROP_BYTES = 1 << 15

_GAP_S = 1.0  # after this much silence, what looked like the start of a sequence was typed
_ESCAPE_GAP_S = 0.1  # a lone Esc is mostly a key

# Patterns are compiled at the first key, which a short run never sees.
_TOKEN = rb"""(?sx)
    \x1b\[200~ (?P<paste> .*?) (?: \x1b\[201~ | (?P<open_paste> \Z))
  | \x1b[]P_^X] .*? (?: \x07 | \x1b\\ | (?P<open_reply> \Z))
  | \x9d52;\w*;[A-Za-z0-9+/=]* (?P<open_8_bit> \Z)?
  | \x1b\[M ...
  | (?P<open> \x1b (?: \[M .{,2} | \[ [0-?]{,32})? | \x9d (?: 5 | 52 | 52;\w*)?) \Z
  | (?P<key> \x1b\[ [0-?]* [u~] | \x1b?\x16 | \x1bv)
"""
# A terminal's answer to OSC 52, or to kitty's OSC 5522, up to the clipboard's contents.
_CLIPBOARD_REPLY = rb"((?:\x1b\]|\x9d)(?:52|5522);[^;]*;)[^\x07\x1b\x9c\xc2]*"
_PATH_START = rb"""['"]?(?:/|file:|[A-Za-z]:\\|\\\\)"""
_KITTY_KEY = rb"\x1b\[(\d+)(?::\d*(?::(\d+))?)?;(\d+)(?::1)?(?:;[\d:]*)?u"
_XTERM_KEY = rb"\x1b\[27;(\d+);(?:86|118)~"
_ALT, _CTRL, _LOCKS = 2, 4, 64 | 128


def of_run(entrance: Entrance, project: str, options: Options, mark: str) -> Filters:
    """`mark` is a NAME=VALUE that only the programs on this terminal have."""

    def attach(dropped: str | None = None) -> list[str]:
        try:
            from aibox.desktop.attachments import Attachments

            attachments = Attachments(entrance, project, options, mark)
            return attachments.from_drop(dropped) if dropped else attachments.from_clipboard()
        except Exception:  # such as an import after aibox was upgraded. No key may end the run
            return []

    return Keys(attach, attach), Copies(project, terminal.is_ours)


class Keys:
    """Turns what was read from the terminal into what its program gets.

    `on_key` and `on_drop` return the paths to paste instead, or none to leave the input as it is.
    """

    def __init__(self, on_key: Callable[[], list[str]], on_drop: Callable[[str], list[str]]) -> None:
        self._on_key, self._on_drop, self._stream = on_key, on_drop, terminal.find() or 0
        self._open = b""  # stands for the unfinished sequence that was passed on last
        self._quiet_since: float | None = 0.0  # None if the last read left input behind

    def __call__(self, data: bytes) -> bytes:
        gap_s = _ESCAPE_GAP_S if self._open == b"\x1b" else _GAP_S
        if self._quiet_since is not None and time.monotonic() - self._quiet_since > gap_s:
            self._open = b""
        passed = len(self._open)
        data = self._completed(self._open + data, passed)
        after_silence, self._open = self._quiet_since is not None and not passed, b""
        self._quiet_since = None if self._has_more(0) else time.monotonic()

        # Some terminals type a dropped file's path, all at once, and do not mark it as a paste.
        is_burst = after_silence and self._quiet_since is not None and not re.search(rb"[\0-\x1f]", data)
        if is_burst and len(data) > 3 and (paths := self._dropped(data)):
            return START + _joined(paths, data) + END
        return re.sub(_TOKEN, lambda token: self._replace(token, passed), data)[passed:]

    def _completed(self, data: bytes, passed: int) -> bytes:
        """Wait for the rest of what may be a drop or an encoded key."""
        while len(data) <= MAX_DROP_BYTES and (tokens := list(re.finditer(_TOKEN, data))):
            last = tokens[-1]
            if last["open_paste"] is not None:
                may_matter = len(last["paste"]) < len(END) or bool(re.match(_PATH_START, last["paste"]))
                may_matter &= last.start("paste") >= passed
            else:
                may_matter = bool(re.match(rb"\x1b\[\d", last["open"] or b""))
            if not (may_matter and self._has_more(_GAP_S) and (more := self._read())):
                break
            data += more
        return data

    def _replace(self, token: re.Match[bytes], passed: int) -> bytes:
        """The first `passed` bytes have reached the program already, and must stay."""
        text, body = token[0], token["paste"]
        if body is None:
            text = re.sub(_CLIPBOARD_REPLY, rb"\1", text)
        if (token.lastgroup or "").startswith("open"):
            self._open = text if len(text) < 16 else text[:8] + b" " + text[-6:]
        elif body is not None and token.start("paste") >= passed:
            # Cmd-V with only an image on the clipboard is an empty paste in some terminals.
            if paths := self._dropped(body) if body else self._on_key():
                return START + _joined(paths, body) + END
        elif token["key"]:
            key = text if token.start() >= passed else text[passed - token.start() :]
            if _is_paste_key(key) and (paths := self._on_key()):
                return text.removesuffix(key) + START + _joined(paths) + END
        return text

    def _dropped(self, text: bytes) -> list[str]:
        may_be = len(text) <= MAX_DROP_BYTES and re.match(_PATH_START, text)
        return self._on_drop(os.fsdecode(text)) if may_be else []

    def _has_more(self, timeout_s: float) -> bool:
        return bool(select([self._stream], [], [], timeout_s)[0])

    def _read(self) -> bytes:
        try:
            return os.read(self._stream, MAX_DROP_BYTES)
        except OSError:  # it was closed
            return b""


def _joined(paths: list[str], dropped: bytes = b"") -> bytes:
    """Codex takes one path from a paste. The space is for Claude, which joins pastes that come together."""
    gap = b" " if dropped[-1:].isspace() else b""  # the terminal's, which keeps two drops apart
    return (b" " + END + START).join(map(os.fsencode, paths)) + gap


def _is_paste_key(key: bytes) -> bool:
    """Ctrl-V. Windows Terminal keeps that for itself, so on WSL the agents take Alt-V or Ctrl-Alt-V."""
    modifiers = {b"\x16": _CTRL, b"\x1bv": _ALT, b"\x1b\x16": _CTRL | _ALT}.get(key)
    if found := re.fullmatch(_XTERM_KEY, key):
        modifiers = int(found[1][:4]) - 1
    # In a layout of another script, the key goes by its place on a US keyboard.
    elif (found := re.fullmatch(_KITTY_KEY, key)) and found[2 if len(found[1]) > 3 else 1] == b"118":
        modifiers = (int(found[3][:4]) - 1) & ~_LOCKS
    return modifiers == _CTRL or (modifiers in (_ALT, _CTRL | _ALT) and on_wsl())


def on_wsl() -> bool:
    return "WSL_DISTRO_NAME" in os.environ
