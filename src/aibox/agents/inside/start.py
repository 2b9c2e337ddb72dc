"""The shim that starts an agent inside its sandbox, by the record that the Plan brought.

It stays as the agent's parent: to share a new login at once, to publish the agent's status, and to end its
commands if it is killed. Agents run each command in a new session, which the terminal's signals do not reach.
"""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import Template

from aibox.agents.inside import checkpoint, settings
from aibox.agents.inside.hooks import Start, hooks_of
from aibox.agents.inside.keyring import FileSync, KeyringSync
from aibox.agents.inside.login_files import MARK
from aibox.agents.inside.login_sync import LoginSync
from aibox.agents.inside.mcp_keyring import McpSync
from aibox.agents.inside.profile import apply
from aibox.agents.inside.status import Publisher, conversation_id
from aibox.core import inside, processes
from aibox.core.agent import Agent, unpack_records
from aibox.core.errors import LAUNCH_FAILED, AiboxError
from aibox.core.files import write_whole

_RECORDS = Path(inside.RUN, "agents")  # saved by aibox-enter
_STDIN = 0
_RUN_IN_VENV = (
    "import runpy, site, sys; site.addsitedir(sys.argv[1]); del sys.argv[:2]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 1
_POLL_S = 0.5


def main(args: list[str]) -> int:
    agent, args = _record(args[0]), args[1:]
    hooks = hooks_of(agent.name)
    if not checkpoint.pass_gate():
        return LAUNCH_FAILED
    if not os.path.exists(agent.program):
        _install(agent)
    yolo = bool(os.environ.pop("AIBOX_YOLO", ""))
    start = replace(_start(agent), program=agent.program, args=args)
    held = _begin_sync(agent, start)
    try:
        share_login(agent, start)
        hooks.prepare(start)
        apply.apply(agent, start, _all_records())
        apply.name_broken_commands(agent, start)
        share_login(agent, start)
        for name, text in agent.files.items():
            write_whole(start.home / name, text.encode())
        if agent.note:
            write_note(start.home / agent.note, os.environ)
    except (OSError, ValueError) as error:
        print(f"aibox: could not set up {agent.title}'s files: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130

    held += _begin_mcp_sync(agent, start)
    ended, share = threading.Event(), partial(share_login, agent, start)
    sharer = threading.Thread(target=_keep_sharing, args=([it.sync for it in held] or [share], ended))
    sharer.start()
    try:
        publisher = Publisher(agent.name, hooks.observe, start.home, agent.title)
        with checkpoint.around(agent.name), publisher:
            words = arguments(agent, args, yolo)
            argv = [*_interpreter(agent), agent.program, *words]
            env = {**os.environ, **agent.variables_in(str(Path(agent.program).parents[1].resolve()))}
            env |= hooks.variables(env)
            code = run_agent(argv, env, lambda pid: publisher.follow(pid, words, checkpoint.after_turn))
            publisher.announce_end(code)
    finally:
        ended.set()
        sharer.join()
    for it in held:
        it.end()
    _tell_how_to_resume(agent, start, publisher.conversation)
    if code == 0 and agent.logout and tuple(args[: len(agent.logout)]) == agent.logout and start.login:
        # The agent deleted only this home's links.
        for name in agent.login_files:
            (start.login / Path(name).name).unlink(missing_ok=True)
    return code


def _interpreter(agent: Agent) -> list[str]:
    """The Node or Python that it was installed for, where the one that its #! line finds may be another."""
    with open(agent.program, "rb") as program:
        first = program.readline(256).split()
    if first[:1] == [b"#!/usr/bin/env"] and b"node" in first[1:3]:
        # Another image's copy of the stock Node, or the user's own on bubblewrap, or the stock one.
        node = shutil.which(
            "node", path=f"{inside.SYSTEM}/bin:{os.environ.get('AIBOX_PATH', '/usr/local/bin')}"
        )
        options = [*map(os.fsdecode, first[first.index(b"node") + 1 :])]
        options += [f"--require={path}" for path in Path(__file__).parent.glob(f"{agent.name}/preload.cjs")]
        return [node, *options] if node else []
    if agent.registry != "npm" and first[:1] and first[0].startswith(b"#!") and os.path.isdir(inside.SYSTEM):
        venv = Path(agent.program).resolve().parents[1]
        if libraries := list(venv.glob("lib/python{}.{}/site-packages".format(*sys.version_info))):
            return [f"{inside.SYSTEM}/libexec/python3", "-I", "-c", _RUN_IN_VENV, str(libraries[0])]
    return []


def _tell_how_to_resume(agent: Agent, start: Start, conversation: str) -> None:
    """The command that the agent has just printed would look for it on the host."""
    is_copy = re.fullmatch("copy-[0-9a-f]{6}", start.env.get("AIBOX_WORKSPACE", ""))  # which may be dropped
    if is_copy or not (conversation_id(conversation) and os.isatty(2)):
        return
    endings = (f"{conversation}.jsonl", f"-{conversation[:8]}.jsonl")
    names = (name for folder in agent.history for *_, files in os.walk(start.home / folder) for name in files)
    if any(name.endswith(endings) for name in names):
        with suppress(OSError):  # the terminal was closed
            print(f"From outside the sandbox: aibox sessions resume {conversation}", file=sys.stderr)


def sync_logins(names: list[str]) -> int:
    """As a sandbox starts: before any program reads the home, and for an agent that an editor brings."""
    for agent in map(_record, names):
        if agent.keyring:  # its hosts wait until it runs
            KeyringSync(agent, agent.keyring, _start(agent)).end()
        _begin_sync(replace(agent, keyring=None), _start(agent))
        if agent.mcp_keyring:
            McpSync(agent, agent.mcp_keyring, _start(agent)).end()
    return 0


def _start(agent: Agent) -> Start:
    login = Path(agent.login_folder)
    return Start(
        home=Path.home(),
        project=os.environ.get("AIBOX_PROJECT") or os.getcwd(),
        profile=Path(inside.PROFILE),
        login=login if login.is_dir() else None,
        env=os.environ,
    )


def _begin_sync(agent: Agent, start: Start) -> list[LoginSync | FileSync]:
    """For each kind of its logins that the gateway holds."""
    held: list[LoginSync | FileSync] = []
    if start.login or not os.path.isdir(inside.GATEWAY):
        return held
    if agent.login:
        held.append(LoginSync(agent, agent.login, start))
    if agent.keyring:
        held.append(KeyringSync(agent, agent.keyring, start))
    try:
        for it in held:
            it.begin()
    except OSError as error:
        print(f"aibox: could not fetch {agent.title}'s login from the gateway: {error}", file=sys.stderr)
    return held


def _begin_mcp_sync(agent: Agent, start: Start) -> list[FileSync]:
    """Its file is not in the home if a variable has moved that to the shared folder."""
    if not (agent.mcp_keyring and os.path.isdir(inside.GATEWAY)) or (start.login and agent.login_variable):
        return []
    sync = McpSync(agent, agent.mcp_keyring, start)
    try:
        if start.login or not (agent.login or agent.keyring):  # as without `inject_keys`
            sync.release()
            return []
        sync.begin()
    except OSError as error:
        print(f"aibox: could not fetch {agent.title}'s MCP logins from the gateway: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        sys.exit(130)
    return [sync]


def _install(agent: Agent) -> None:
    """The agents' folder is read-only in here, so the host does it."""
    from aibox.runtimes.inside import channel

    try:
        if inside.CHANNEL in os.environ:
            print(f"Installing {agent.title}...", file=sys.stderr, flush=True)
        channel.ask("install-agent", name=agent.name)
    except channel.NoChannel as error:
        hint = f"Run `aibox run {agent.name}` on the host once."
        raise AiboxError(f"{agent.title} is not installed yet", hint) from error
    except KeyboardInterrupt:
        sys.exit(130)


def _record(name: str) -> Agent:
    try:
        return Agent.from_table(unpack_records(_RECORDS.read_text())[name])
    except (OSError, ValueError, KeyError) as error:
        raise AiboxError(
            f"this sandbox has no record of the agent {name}", f"Run `aibox run {name}` on the host."
        ) from error


def _all_records() -> list[Agent]:
    return [*map(Agent.from_table, unpack_records(_RECORDS.read_text()).values())]


def arguments(agent: Agent, args: list[str], yolo: bool) -> list[str]:
    """The user's arguments, with the record's flags. An agent may refuse an option that it gets twice."""
    if args and args[0] in agent.subcommands:
        return args
    options = args[: args.index("--")] if "--" in args else args
    given = {word.partition("=")[0] for word in options}
    groups = [agent.flags, agent.yolo if yolo and given.isdisjoint(agent.mode_options) else ()]
    flags = [word for group in groups for word in group if group[0].partition("=")[0] not in given]
    if args and args[0] in agent.flags_after:
        return [args[0], *flags, *args[1:]]
    return hooks_of(agent.name).arguments(flags, args)


def share_login(agent: Agent, start: Start) -> None:
    """Make each login file a link into the shared folder, and move a newer login there first."""
    hooks_of(agent.name).share_login(start)
    for name in agent.login_files:
        own = start.home / name
        shared = Path(start.login or agent.login_folder, own.name)
        if start.login is None:
            if own.is_symlink() and own.readlink() == shared:
                own.unlink()
        elif not own.is_symlink():
            if own.is_file() and MARK.encode() in own.read_bytes():  # the gateway's placeholders are no login
                own.unlink()
            # A browser login replaces the link with a file. An older file must not undo a newer login.
            if own.is_file() and (not shared.exists() or own.stat().st_mtime >= shared.stat().st_mtime):
                if not _is_whole(own, data := own.read_bytes()):
                    continue  # still being written
                write_whole(shared, data, 0o600)
            elif own.exists():
                own.rename(own.with_name(f"{own.name}.replaced"))
            own.parent.mkdir(parents=True, exist_ok=True)
            # In one step, since a live agent that finds no file is signed out.
            (link := own.with_name(f".aibox-{os.urandom(6).hex()}.part")).symlink_to(shared)
            link.replace(own)


def _is_whole(path: Path, login: bytes) -> bool:
    if path.suffix != ".json":
        return bool(login)
    with suppress(settings.Unreadable):
        return bool(settings.parse_login(login))
    return False


def _keep_sharing(steps: list[Callable[[], None]], ended: threading.Event) -> None:
    last = False
    while not last:
        last = ended.wait(2)
        for step in steps:
            with suppress(OSError, settings.Unreadable):
                step()


def run_agent(argv: list[str], env: dict[str, str], started: Callable[[int], None]) -> int:
    """Run the agent, and return its exit code as a shell would."""
    # After Ctrl-Z an agent waits for `fg`. With no shell above us nobody can type that, so we do the job
    # control: the agent gets its own process group, and is continued as soon as it stops.
    as_job = os.getsid(0) == os.getpid() and _has_terminal()
    child, stopped = None, False

    def forward(number: int, _: object) -> None:
        nonlocal stopped
        stopped = stopped or number not in (signal.SIGUSR1, signal.SIGUSR2)
        with suppress(ProcessLookupError):
            if child and as_job:
                os.killpg(child.pid, number)
            elif child and number == signal.SIGTERM:  # the others come to the whole group anyway
                os.kill(child.pid, number)

    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, forward)
    _adopt_orphans()
    try:
        child = subprocess.Popen(argv, env=env, close_fds=False, process_group=0 if as_job else None)
    except OSError as error:
        raise AiboxError(f"cannot start {argv[0]}: {error}", "`aibox update` installs it again.") from error
    signal.signal(signal.SIGTERM, forward)
    if as_job:
        with suppress(OSError):  # it has already ended
            os.tcsetpgrp(_STDIN, child.pid)
    started(child.pid)
    with _ending_commands_if(lambda: stopped):
        child.returncode = _wait(child.pid, as_job)
        code = child.returncode if child.returncode >= 0 else 128 - child.returncode
        stopped = stopped or code > 128
    return code


def _wait(agent: int, as_job: bool) -> int:
    """Wait for the agent, and reap adopted orphans meanwhile."""
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == agent and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if pid == agent and as_job:
            os.killpg(agent, signal.SIGCONT)


def _has_terminal() -> bool:
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return False


def _note_text(env: Mapping[str, str]) -> str:
    """note.md, less each paragraph that names a variable which this sandbox does not have."""
    paragraphs = []
    for paragraph in Path(__file__).with_name("note.md").read_text(encoding="utf-8").strip().split("\n\n"):
        with suppress(KeyError):
            paragraphs.append(Template(paragraph).substitute(env))
    return "\n\n".join(paragraphs)


def write_note(path: Path, env: Mapping[str, str]) -> None:
    """Keep the note at the top of a file that may also hold the user's own instructions."""
    old = path.read_bytes().decode("utf-8-sig", "surrogateescape") if path.exists() else ""
    rest = settings.without_note(old)
    note = f"{settings.NOTE_START}\n{_note_text(env)}\n{settings.NOTE_END}\n"
    if (new := note.replace("\n", settings.line_end(rest)) + rest) != old:
        write_whole(path.resolve(), new.encode("utf-8", "surrogateescape"))


def _adopt_orphans() -> None:
    """From now on, a process below this one becomes its child when its own parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@contextmanager
def _ending_commands_if(stopped: Callable[[], bool]) -> Iterator[None]:
    """If the agent was stopped, end its running commands. Earlier orphans, such as a server, are spared."""
    over = threading.Event()
    snapshots = deque([_children()] * 2, maxlen=2)

    def watch() -> None:
        while not (over.wait(_POLL_S) or stopped()):
            snapshots.append(_children())

    threading.Thread(target=watch, daemon=True).start()
    yield
    over.set()
    if stopped():
        _end_children(spared=snapshots[0])  # the latest may have been taken as the agent died


def _children() -> set[int]:
    return {process.pid for process in processes.table() if process.parent == os.getpid()}


def _end_children(spared: set[int]) -> None:
    """End this process's children, with all below them and all in their sessions."""
    sessions: set[int] = set()

    def left() -> set[int]:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        commands = (pid for pid in _children() - spared if not _is_agents_daemon(pid))
        found = [member for pid in commands for member in processes.family(pid)]
        sessions.update({member.session for member in found} - {os.getsid(0)})
        found += [process for process in processes.table() if process.session in sessions]
        return {process.pid for process in found}

    def send(*numbers: signal.Signals) -> None:
        for pid in left():
            for number in numbers:
                with suppress(OSError):
                    os.kill(pid, number)

    send(signal.SIGTERM, signal.SIGCONT)
    kill_at = time.monotonic() + _GRACE_S
    while left() and time.monotonic() < kill_at + _GRACE_S:
        if time.monotonic() > kill_at:
            send(signal.SIGKILL)
        time.sleep(0.1)


def _is_agents_daemon(pid: int) -> bool:
    """Such as the one that keeps Claude's background sessions, which are meant to outlive a terminal."""
    with suppress(OSError):
        return os.getsid(pid) == pid and processes.is_an_agents(pid)
    return False
