"""Start an agent inside its sandbox, and stay by it to pass on a login as soon as there is one."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from aibox.core import inside
from aibox.core.agent import Agent, Surroundings
from aibox.core.errors import Refused
from aibox.core.files import write_whole
from aibox.guest.agents import AGENTS, child, note, state
from aibox.guest.live.notice import Notice


def main(args: list[str]) -> int:
    agent, args = AGENTS[args[0]], args[1:]
    if not os.path.exists(agent.program):
        raise Refused(
            f"{agent.title} is not installed yet", f"Run `aibox run {agent.name}` on the host once."
        )
    yolo = bool(os.environ.pop("AIBOX_YOLO", ""))
    login, folder = Path(agent.login_folder), os.getcwd()
    at = Surroundings(
        home=Path.home(),
        folder=folder,
        project=os.environ.get("AIBOX_PROJECT", folder),
        profile=Path(inside.PROFILE),
        login=login if login.is_dir() else None,
        env=os.environ,
    )
    try:
        share_login(agent, at)
        agent.prepare(at)
        share_login(agent, at)
        note.put(at.home / agent.note, os.environ)
    except (OSError, ValueError) as error:
        print(f"aibox: could not set up {agent.title}'s files: {error}", file=sys.stderr)

    ended = threading.Event()
    sharer = threading.Thread(target=_keep_sharing, args=(agent, at, ended))
    sharer.start()
    try:
        with Notice(agent.name, agent.observe, at.home) as notice:
            argv = [agent.program, *agent.arguments(args, yolo)]
            code = child.run(argv, {**os.environ, **agent.env}, lambda pid: notice.follow(pid, argv[1:]))
    finally:
        ended.set()
        sharer.join()
    if code == 0 and args[:1] == ["logout"] and at.login:  # it deleted only its link
        for name in agent.login_links:
            (at.login / Path(name).name).unlink(missing_ok=True)
    return code


def share_login(agent: Agent, at: Surroundings) -> None:
    agent.share_login(at)
    for name in agent.login_links:
        own = at.home / name
        shared = Path(at.login or agent.login_folder, own.name)
        if at.login is None:
            if own.is_symlink() and own.readlink() == shared:
                own.unlink()
        elif not own.is_symlink():
            # A browser login replaces the link with a file. An older file must not undo a newer login.
            if own.is_file() and (not shared.exists() or own.stat().st_mtime >= shared.stat().st_mtime):
                if not _is_whole(data := own.read_bytes()):
                    continue  # still being written
                write_whole(shared, data, 0o600)
            elif own.exists():
                own.rename(own.with_name(f"{own.name}.replaced"))
            own.parent.mkdir(parents=True, exist_ok=True)
            # In one step, since a live agent that finds no file is signed out.
            (link := own.with_name(f".aibox-{os.urandom(6).hex()}.part")).symlink_to(shared)
            link.replace(own)


def _is_whole(login: bytes) -> bool:
    with suppress(state.Unreadable):
        return bool(state.parse_login(login))
    return False


def _keep_sharing(agent: Agent, at: Surroundings, ended: threading.Event) -> None:
    last = False
    while not last:
        last = ended.wait(2)
        with suppress(OSError, state.Unreadable):
            share_login(agent, at)
