"""Reach the programs that were started with `--detach`."""

import shlex
import subprocess

from aibox.context import Context
from aibox.core.errors import AiboxError, Gone, NotHere, UsageError
from aibox.core.names import Project, Sandbox, valid_label
from aibox.core.text import one_line, size
from aibox.detached import warm
from aibox.detached.inside import control, messages, records
from aibox.detached.inside.records import Program, Snapshot
from aibox.host.self_command import AIBOX
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance
from aibox.runtimes.protocol import Runtime


def start(context: Context, argv: list[str], tag: str = "", *, yolo: bool = False) -> str:
    """Start a program in the context's sandbox, and return its id. Any thread may call this."""
    sandbox = context.sandbox
    options = {
        "-C": sandbox.project.path,
        "--workspace": sandbox.workspace,
        "--runtime": context.runtime.name,
        "--context": context.options.context,
        "-e": f"AIBOX_TAG={tag}",
    }
    words = [word for option, value in options.items() if value for word in (option, value)]
    command = [*AIBOX, *words, *["--yolo"] * yolo, "--detach", "run", "--", *argv]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        log, _, error = done.stderr.rpartition("error: ")
        message, _, hint = error.strip().partition("\n")
        raise AiboxError(message or f"{argv[0]} did not start", hint, log=log)
    return done.stdout.strip()


def everywhere(runtime: Runtime) -> list[tuple[Sandbox, Program]]:
    """The programs of all sandboxes, ended ones too, oldest first."""
    found = runtime.store.listing(records.everywhere)
    return [(Sandbox(Project(each.path), each.workspace), each.program) for each in found]


def listed(context: Context) -> list[tuple[Sandbox, Program]]:
    """The programs on every runtime that is in use, oldest first."""
    found = [each for runtime in context.runtimes for each in everywhere(runtime)]
    return sorted(found, key=lambda each: each[1].started)


def running_names(context: Context) -> list[str]:
    """For the shell's completion: the ids, and this project's workspaces that have one."""
    running = [(sandbox, program) for sandbox, program in listed(context) if program.running]
    here = {sandbox.workspace for sandbox, _ in running if sandbox.project == context.project}
    return [*sorted(filter(None, here)), *(program.id for _, program in running)]


def is_id(runtime: Runtime, name: str) -> bool:
    """Or else it is a workspace's name. One such as `facade-test` has the form of both."""
    return bool(records.sandbox_of(name)) and all(found.sandbox.workspace != name for found in runtime.find())


def find(context: Context, name: str | None) -> tuple[Runtime, str]:
    """A program's runtime and id, from its id, its workspace's name, or nothing."""
    if name is not None and is_id(runtime := runtime_of(context, name), name):
        if entrance := _entrance(runtime, name):
            warm.remember(context.options, name, entrance)
        return runtime, name
    name = _only_program(context, context.options.workspace if name is None else workspace_name(name))
    return runtime_of(context, name), name


def workspace_name(name: str) -> str:
    try:
        return valid_label(name, "a workspace's name")
    except UsageError:
        raise UsageError(
            f"{name!r} is not a program's id, nor a workspace's name",
            "`aibox ps` lists them. For another project's sandbox, give its folder: aibox -C DIR ...",
        ) from None


def runtime_of(context: Context, name: str) -> Runtime:
    """The runtime that has this program, which need not be the current folder's."""
    usual, *others = context.runtimes
    return next((other for other in others if any(each.id == name for _, each in everywhere(other))), usual)


def programs(runtime: Runtime, sandbox: Sandbox) -> list[Program]:
    return [program for place, program in everywhere(runtime) if place == sandbox]


def running_in(runtime: Runtime, sandbox: Sandbox) -> bool:
    return bool(runtime.entrance(sandbox)) and any(each.running for each in programs(runtime, sandbox))


def snapshot(runtime: Runtime, name: str) -> Snapshot:
    """A stopped sandbox is not started for this."""
    return _request(runtime, "look", name) or _last_snapshot(runtime, name)


def send(runtime: Runtime, name: str, text: str) -> None:
    typed = text.encode(errors="surrogateescape")
    if len(typed) > messages.MAX_TEXT_BYTES:
        raise UsageError(
            f"the text is longer than {size(messages.MAX_TEXT_BYTES)}",
            "Nothing was typed. Put it in a file in the project, and send that file's name.",
        )
    if not _request(runtime, "send", name, typed):
        raise control.ended_error(_last_snapshot(runtime, name))


def press(runtime: Runtime, name: str, keys: str) -> None:
    """As `send`, with no Enter."""
    if not _request(runtime, "press", name, keys.encode()):
        raise control.ended_error(_last_snapshot(runtime, name))


def stop(runtime: Runtime, name: str) -> Program:
    """Returns once it has ended."""
    return (_request(runtime, "stop", name) or _last_snapshot(runtime, name)).program


def _only_program(context: Context, workspace: str | None) -> str:
    """The one that is running in the workspace, or with none in the project, or else the latest."""
    found = [
        (sandbox, program) for sandbox, program in listed(context) if workspace in (None, sandbox.workspace)
    ]
    here = [program for sandbox, program in found if sandbox.project == context.project]
    if not here:
        hint = "`aibox --detach` starts one, and `aibox ps` lists those of every project."
        if workspace and found:
            hint = f"Another project has one. Add: -C {shlex.quote(found[-1][0].project.path)}"
        where = f" in a workspace {workspace}" if workspace else ""
        raise NotHere(f"{context.project.path} has no detached program{where}", hint)
    running = [program for program in here if program.running]
    if len(running) > 1:
        raise UsageError(
            f"{len(running)} detached programs are running in {workspace or 'this project'}",
            "Name one by its id.",
            log="\n".join(f"{program.id}  {one_line(shlex.join(program.argv)):.80}" for program in running),
        )
    return (running or here)[-1].id


def sandbox_of(runtime: Runtime, name: str) -> Sandbox | None:
    wanted = records.sandbox_of(name)
    return next((found.sandbox for found in runtime.find() if found.sandbox.id == wanted), None)


def _entrance(runtime: Runtime, name: str) -> Entrance | None:
    return runtime.entrance(sandbox) if (sandbox := sandbox_of(runtime, name)) else None


def _request(runtime: Runtime, verb: str, name: str, feed: bytes = b"") -> Snapshot | None:
    """Send a request to the program's sandbox. Returns None if that is not running."""
    if not (entrance := _entrance(runtime, name)):
        return None
    import msgspec

    try:
        code, answer, log = entry.call(entrance, [*warm.CONTROL, verb, name], feed=feed)
        if code == 1:
            raise AiboxError(*msgspec.json.decode(answer, type=tuple[str, str]))
        return msgspec.json.decode(answer, type=Snapshot)
    except Gone:
        return None
    except (ValueError, RecursionError) as error:
        if not _entrance(runtime, name):  # it stopped meanwhile
            return None
        raise warm.no_answer(name, log) from error


def _last_snapshot(runtime: Runtime, name: str) -> Snapshot:
    if not runtime.store.exists():
        raise records.unknown(name)
    return runtime.store.call(records.last_snapshot, name)
