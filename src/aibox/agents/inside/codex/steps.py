"""Codex's calls with their results.

What a call returns to the model is cut short, and a script's is one text for all that it did. So a command's
output and a patch's diff come from the item that Codex records when each ends, if it has recorded one.
"""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from aibox.agents.inside import calls
from aibox.agents.inside.codex import script
from aibox.agents.inside.transcripts import Call, Event, Json, Role, Text, attachments, blocks, fields, text

_MAX_OPEN = 30  # the index saves them with each file
_PATCH = "apply_patch"
_HEADER = re.compile(r"Script (?:completed|failed)\nWall time.*\nOutput:\n")


def called(item: Json, time: float | None, memo: Json) -> Iterator[Event]:
    """`memo["open"]` has each call with no result yet: its id, its place in its script, and its `_key`."""
    name, arguments = text(item.get("call_id")), item.get("input") or item.get("action")
    with suppress(ValueError, RecursionError):
        arguments = json.loads(text(item.get("arguments")))
    tool = item.get("name") or text(item.get("type")).removesuffix("_call")
    if tool == "send_message_to_user_async":
        yield Text("assistant", text(fields(arguments).get("message")), time)
        return
    for number, call in enumerate(script.calls(Call(tool, arguments or item.get("arguments"), time))):
        key = _PATCH if call.name == _PATCH else _key(fields(call.arguments).get("cmd"))
        memo["open"] = [*memo.get("open", [])[-_MAX_OPEN:], [name, number, key]]
        yield replace(call, id=f"{name} {number}")


def completed(item: Json, time: float | None, memo: Json) -> Iterator[Event]:
    command, changes = item.get("command"), fields(item.get("changes"))
    if item.get("type") == "CommandExecution" and isinstance(command, list) and command:
        if item.get("source") == "user_shell":
            return  # it is in the messages too
        key, subject = _key(command[-1]), f"exec_command: {text(command[-1])}"
        results: list[tuple[Role, str]] = [("output", text(item.get("aggregated_output")))]
        if isinstance(code := item.get("exit_code"), int) and code:
            results.append(("error", f"Exit code {code}"))
    elif item.get("type") == "FileChange":
        key, subject = _PATCH, f"{_PATCH}: {', '.join(map(text, changes))}"
        results = [("diff", "\n".join(_diff(text(path), fields(change)) for path, change in changes.items()))]
        if item.get("status") != "completed":
            results.append(("error", text(item.get("stderr")) or "The patch was not applied"))
    else:
        return
    if item.get("status") == "declined":
        results = [*(each for each in results if each[0] == "diff"), ("denied", "It was not approved")]
    step = text(item.get("id"))
    if found := [each for each in memo.get("open", []) if each[2] == key or each[0] == step]:
        latest = next(each for each in found if each[0] == found[-1][0])
        memo["open"].remove(latest)
        step = f"{latest[0]} {latest[1]}"
    else:  # a script worked it out
        yield Text("tool", subject, time, call=step)
    yield from (Text(role, words, time, call=step) for role, words in results)


def returned(item: Json, time: float | None, memo: Json) -> Iterator[Event]:
    name, pieces = text(item.get("call_id")), [text(part.get("text")) for part in blocks(item.get("output"))]
    steps = [f"{name} {number}" for call, number, _ in memo.get("open", []) if call == name]
    # Only a command can go on after its call has returned.
    memo["open"] = [each for each in memo.get("open", []) if each[0] != name or each[2] not in ("", _PATCH)]
    failed = "".join(pieces[:1]).startswith("Script failed")
    if steps or failed:
        words = "\n".join(filter(None, map(_unwrapped, pieces)))
        yield Text("error" if failed else "output", words, time, call=steps[-1] if steps else f"{name} 0")
        for step in steps[:-1]:
            yield Text(
                "note", "One script made this call and the next. Its output is with the last", time, call=step
            )
    yield from attachments(item.get("output"), time, call=f"{name} 0")


def _key(command: object) -> str:
    """What finds a command again when its item comes."""
    return f"{zlib.crc32(text(command).encode()):x}" if command else ""


def _unwrapped(piece: str) -> str:
    with suppress(ValueError, RecursionError):
        if isinstance(output := fields(json.loads(piece)).get("output"), str):
            return text(output)
    return "" if _HEADER.fullmatch(piece) else piece


def _diff(path: str, change: Json) -> str:
    lines, moved = text(change.get("content")).splitlines(), text(change.get("move_path")) or path
    match change.get("type"):
        case "add":
            note, body = "new file", [f"@@ -0,0 +1,{len(lines)} @@", *(f"+{line}" for line in lines)]
        case "delete":
            note, body = "deleted file", [f"@@ -1,{len(lines)} +0,0 @@", *(f"-{line}" for line in lines)]
        case _:
            note, body = (
                f"rename from {path}" * (moved != path),
                [text(change.get("unified_diff")).rstrip("\n")],
            )
    return "\n".join([calls.file_header(path, moved, note), *body])
