"""Sandboxes as SSH hosts: set that up, and give each its name."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aibox.config.folders import Folders
from aibox.context import Context
from aibox.core.arguments import Options
from aibox.core.errors import Unsupported
from aibox.core.names import Project, Sandbox
from aibox.host import launch_cache, ssh_config
from aibox.host.ssh_book import DEFAULT, DOMAIN, Book, Entry
from aibox.runtimes.entry import Entrance
from aibox.runtimes.protocol import Machine, Started
from aibox.store.inside import projects


def user_config() -> Path:
    return Path.home() / ".ssh/config"


def set_up(context: Context) -> bool:
    """Returns whether the user's config was changed."""
    folder, runtime = context.folders.ssh, context.runtime
    if runtime.machine is None:
        raise Unsupported(f"the {runtime.name} runtime has no SSH hosts", "They need `--runtime docker`.")
    with context.folders.lock("ssh"):
        ssh_config.write_own(folder)
        Book(folder).put(DEFAULT, _entry(runtime.machine, Sandbox(Project("/")), _shaping(context.options)))
        return ssh_config.include(user_config(), folder)


def is_set_up(context: Context) -> bool:
    return ssh_config.is_included(user_config(), context.folders.ssh)


def tear_down(context: Context) -> bool:
    """Keys and names stay, so that setting up again changes nothing for an editor."""
    with context.folders.lock("ssh"):
        return ssh_config.exclude(user_config(), context.folders.ssh)


def note_launch(context: Context, sandbox: Sandbox, started: Started) -> None:
    """A connection enters a sandbox as it was last launched."""
    if machine := context.runtime.machine:
        book = Book(context.folders.ssh)
        with context.folders.lock("ssh"):
            name = _name(book.entries(), machine, sandbox)
            book.put(name, _entry(machine, sandbox, _shaping(context.options), started.entrance))


def host_names(folders: Folders, machine: Machine | None, sandboxes: Iterable[Sandbox]) -> dict[Sandbox, str]:
    """One that was made before the book was, or from another machine, gets its name now."""
    if machine is None:
        return {}
    book, names = Book(folders.ssh), {}
    options = ["--runtime", "docker", *(["--context", machine.context] if machine.context else [])]
    with suppress(OSError), folders.lock("ssh"):  # a full disk must not hide the list
        entries = book.entries()
        for sandbox in sandboxes:
            if (name := _name(entries, machine, sandbox)) not in entries:
                entries[name] = _entry(machine, sandbox, options)
                book.put(name, entries[name])
            names[sandbox] = name + DOMAIN
    return names


def forget(context: Context, sandbox: Sandbox) -> None:
    if machine := context.runtime.machine:
        book = Book(context.folders.ssh)
        with context.folders.lock("ssh"):
            book.remove(_name(book.entries(), machine, sandbox))


def sandbox_of(entry: Entry) -> Sandbox:
    return Sandbox(Project(entry.path), entry.workspace)


def _name(entries: dict[str, Entry], machine: Machine, sandbox: Sandbox) -> str:
    """The name that it has, or else the best that is free. The first to want a short one keeps it."""
    for name, entry in entries.items():
        if (entry.address, sandbox_of(entry)) == (machine.address, sandbox):
            return name
    return next(name for name in _wishes(entries, machine, sandbox) if name not in entries)


def _wishes(entries: dict[str, Entry], machine: Machine, sandbox: Sandbox) -> Iterator[str]:
    project, suffix = sandbox.project, f"-{sandbox.workspace}" if sandbox.workspace else ""
    for label in projects.label_candidates(Path(project.path).name, project.hash6):
        yield (name := label + suffix)
        if sandbox_of(entries[name]) == sandbox:  # the same project and workspace, on another machine
            yield "-".join([name, *re.findall("[a-z0-9]+", machine.name.lower().rpartition("@")[2])])


def _entry(machine: Machine, sandbox: Sandbox, options: list[str], entrance: Entrance = ()) -> Entry:
    place = sandbox.project.path, sandbox.workspace
    return Entry(machine.address, machine.context, *place, options, _steering(), list(entrance))


def _steering() -> dict[str, str]:
    """AIBOX_ENV may hold a key, which must not reach a file that outlasts it. AIBOX_NET would open again."""
    return {
        name: value
        for name, value in launch_cache.steering().items()
        if name not in ("AIBOX_ENV", "AIBOX_NET")
    }


def _shaping(options: Options) -> list[str]:
    """Kits and the network are left out, since the sandbox remembers those itself."""
    given = [("--runtime", options.runtime), ("--context", options.context)]
    return [f"{name}={value}" for name, value in (*given, *(("--share", s) for s in options.share)) if value]
