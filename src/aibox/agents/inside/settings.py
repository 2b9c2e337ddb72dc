"""Read and write an agent's own files, from inside its sandbox. One that cannot be read is left as it is."""

import copy
import json
import re
import sys
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from aibox.core.files import write_whole

Json = dict[str, Any]
Parser = Callable[[str], Any]

_REWRITE_TIMEOUT_S = 1
_MEND = "Mend it in `aibox shell`."

NOTE_START, NOTE_END = "<!-- aibox rewrites this part at each start -->", "<!-- end of aibox's part -->"
_RULE_LISTS = ("allow", "ask", "deny")

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')
_KEY = re.compile(r'[\s,]*("(?:\\.|[^"\\])*")\s*:\s*')


class Unreadable(ValueError):
    """Says what is wrong with a file, and where."""


def parse(data: bytes, parser: Parser = json.loads) -> Json:
    try:
        text = data.decode("utf-8-sig")
        value = parser(text) if text.strip() else {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"it is not saved as UTF-8 (at line {line})") from error
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise Unreadable(f"{cause} (at line {error.lineno}, column {error.colno})") from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(error) from error
    if not isinstance(value, dict):
        raise Unreadable("it should hold one object, in { } (at line 1)")
    return value


def load(path: Path, parser: Parser = json.loads) -> Json:
    """The table in a file, which is empty if there is no file."""
    try:
        return parse(path.read_bytes(), parser)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Unreadable(error.strerror) from error


def read(path: Path, parser: Parser = json.loads) -> Json | None:
    """The table in a file, or None if it cannot be read."""
    with suppress(Unreadable):
        return load(path, parser)
    return None


def read_or_warn(path: Path, parser: Parser = json.loads, hint: str = _MEND) -> Json | None:
    try:
        return load(path, parser)
    except Unreadable as error:
        warn(path, error, hint)
        return None


def warn(path: Path, error: Exception, hint: str = _MEND) -> None:
    print(f"warning: cannot read {path}: {error}\nIt is left as it is. {hint}", file=sys.stderr)


def has_login(path: Path) -> bool:
    """An agent in any sandbox may be rewriting the file, so this waits for it to be whole."""
    deadline = time.monotonic() + _REWRITE_TIMEOUT_S
    while True:
        try:
            return bool(parse_login(path.read_bytes()))
        except FileNotFoundError:
            return False
        except (OSError, Unreadable) as error:
            if time.monotonic() > deadline:
                warn(path, error, "If the agent cannot read it either, log in again.")
                return True
        time.sleep(0.02)


def parse_login(data: bytes) -> Json:
    """Parse a login file as strictly as the agents do."""
    if not data or data.startswith(BOM_UTF8):
        raise Unreadable("it starts with a byte order mark (at line 1)" if data else "it is empty")
    return parse(data)


def write(path: Path, value: Json) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def editing(path: Path, *, locked: bool = True) -> Iterator[Json]:
    """Change a file that a live agent rewrites at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with locking(path) if locked else nullcontext():
        content = load(path)
        original = copy.deepcopy(content)
        yield content
        if content != original:
            write(path, content)


@contextmanager
def locking(path: Path) -> Iterator[None]:
    """The lock is of the kind that Claude and pi take."""
    lock = path.with_name(f"{path.name}.lock")
    for _ in range(100):
        with suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.02)  # after two seconds the lock counts as stale
    try:
        yield
    finally:
        with suppress(OSError):
            lock.rmdir()


def read_text(path: Path) -> str:
    """The text with its line ends unchanged, and no byte order mark."""
    return path.read_bytes().decode("utf-8-sig") if path.exists() else ""


def write_text(path: Path, text: str) -> None:
    # Through a link, not over it: people keep their settings in dotfile repositories.
    write_whole(path.resolve(), text.encode(errors="backslashreplace"), 0o600)


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def table(parent: Json, key: str) -> Json:
    """The table under a key, made if need be."""
    if parent.get(key) is None:
        parent[key] = {}
    if not isinstance(child := parent[key], dict):
        raise Unreadable(f'"{key}" should be an object, in {{ }}')
    return child


def merge_defaults(own: Json, before: Json, now: Json) -> Json:
    """Follow the change of the defaults from `before` to `now`, wherever `own` still has the old default."""
    merged = dict(own)
    for key in [*now, *(before.keys() - now.keys())]:
        mine, old, new = own.get(key), before.get(key), now.get(key)
        if mine == old or (mine is None and new != old):
            merged[key] = new
        elif isinstance(mine, dict) and isinstance(new or {}, dict):
            merged[key] = merge_defaults(mine, old if isinstance(old, dict) else {}, new or {})
        elif (
            isinstance(mine, list)
            and _is_set(key, mine)
            and all(isinstance(it or [], list) for it in (old, new))
        ):
            old, new = old or [], new or []
            kept = [item for item in mine if item in new or item not in old]
            merged[key] = kept + [item for item in new if item not in old and item not in mine]
        elif mine is None:
            merged[key] = new
        if merged.get(key) is None:
            merged.pop(key, None)
    return merged


def _is_set(key: str, value: list[Any]) -> bool:
    """Hooks and permissions add up, so one of the project's own does not hide a new one of the user's."""
    return key in _RULE_LISTS or any(isinstance(item, dict) and "hooks" in item for item in value)


def without_keys(mine: Json, theirs: Json) -> Json:
    """What only `mine` has."""
    rest = {}
    for key, value in mine.items():
        if key not in theirs:
            rest[key] = value
        elif isinstance(value, dict) and isinstance(theirs[key], dict):
            rest |= {key: inner} if (inner := without_keys(value, theirs[key])) else {}
    return rest


def without_note(instructions: str) -> str:
    return re.sub(f"{NOTE_START}.*?{NOTE_END}\r?\n?", "", instructions, flags=re.DOTALL)


def parser_for(name: str) -> Parser:
    if name.endswith(".toml"):
        import tomllib

        return tomllib.loads
    # Claude Code and Gemini CLI refuse a comma after the last member. OpenCode's own examples have one.
    return partial(parse_jsonc, trailing_commas=name.endswith((".jsonc", "opencode.json", "tui.json")))


def dump(name: str, table: Json) -> bytes:
    return updated(name, "", table).encode(errors="backslashreplace")


def updated(name: str, text: str, wanted: Json) -> str:
    """The text of a file of settings, changed so that it holds `wanted`. Its comments stay."""
    if not name.endswith(".toml"):
        return updated_jsonc(text, wanted)
    import tomllib

    import tomlkit  # slow, and needed only when something has changed

    def update(table: Any, present: Json, wanted: Json) -> None:
        for key in present.keys() - wanted.keys():
            del table[key]
        for key, value in wanted.items():
            if isinstance(value, dict) and isinstance(present.get(key), dict):
                update(table[key], present[key], value)
            elif present.get(key) != value:
                table[key] = value

    # Tables that are split up or written with dotted keys cannot always be edited in place.
    with suppress(ValueError, LookupError, tomlkit.exceptions.TOMLKitError):
        update(document := tomlkit.parse(text), tomllib.loads(text), wanted)
        if tomllib.loads(edited := tomlkit.dumps(document)) == wanted:
            return re.sub(r"\r?\n", line_end(text), edited)
    return tomlkit.dumps(wanted)


def parse_jsonc(text: str, *, trailing_commas: bool = False) -> Any:
    plain = _without_comments(text)
    return json.loads(_without_last_commas(plain) if trailing_commas else plain)


def updated_jsonc(text: str, wanted: Json) -> str:
    """The text of one object, changed so that it holds `wanted`."""
    if not text.strip():
        return json.dumps(wanted, indent=2) + "\n"
    plain = _without_last_commas(_without_comments(text))
    for start, end, new in sorted(_edits(plain, plain.index("{"), wanted, 1), reverse=True):
        text = text[:start] + new.replace("\n", line_end(text)) + text[end:]
    return text


def _without_comments(text: str) -> str:
    """Comments become spaces, so that all else keeps its line and column."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _without_last_commas(text: str) -> str:
    return _STRING_OR_LAST_COMMA.sub(lambda found: found[1] or " ", text)


def _edits(plain: str, start: int, wanted: Any, depth: int) -> Iterator[tuple[int, int, str]]:
    """Each span to replace, and its new text, for the value that begins at `start`."""
    decode = json.JSONDecoder().raw_decode
    present, end = decode(plain, start)
    if present == wanted:
        return
    if not (isinstance(present, dict) and isinstance(wanted, dict) and present.keys() <= wanted.keys()):
        yield start, end, json.dumps(wanted, ensure_ascii=False)
        return
    added = [json.dumps({key: wanted[key]})[1:-1] for key in wanted if key not in present]
    lines = ",".join(f"\n{'  ' * depth}{member}" for member in added)
    yield start + 1, start + 1, lines + "," * bool(added and present)
    at = start + 1
    while member := _KEY.match(plain, at):
        yield from _edits(plain, member.end(), wanted[json.loads(member[1])], depth + 1)
        at = decode(plain, member.end())[1]
