"""Keep the profile in step with the agents' set-ups on this machine, and offer to."""

import json
import os
from binascii import crc32
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from aibox.agents.inside import settings
from aibox.agents.inside.profile import apply, layers, state
from aibox.agents.inside.profile.layers import Setup
from aibox.agents.inside.profile.source import Source
from aibox.config import change, load
from aibox.config.folders import record_file
from aibox.context import Context
from aibox.core import calls
from aibox.core.agent import records_text
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.plan import Plan
from aibox.core.text import one_line, plural
from aibox.core.trusted import Trusted
from aibox.core.ui import Offer
from aibox.host import launch_cache, repository
from aibox.store import layout
from aibox.store.client import Wiring

_CACHE = "set-up"
_SHOWN = 4  # of a list, in an offer


def read(context: Context, projects: Sequence[str] = (), trusted: Trusted | None = None) -> Setup:
    from aibox.agents.inside.profile.collect import collect  # slow, and not every cold launch needs it

    home, agents = Path.home(), [*context.agents.values()]
    record, key = f"{_CACHE}-searched-{crc32(os.fsencode(str(projects))):x}", "spans"
    trusted, searched = trusted or context.trusted(), launch_cache.recall(record, key).get(key, {})
    source = Source(home, agents, str(home), os.environ, context.guard.objection, trusted, searched)
    with context.ui.step("Reading your agents' set-ups", routine=True):
        setup = collect(source, projects)
    if setup.searched != searched:
        launch_cache.remember(record, key, {key: setup.searched}, [], context.began)
    setup.searched = {}
    moving = calls.to(state.variables, *(name for it in context.agents.values() for name in it.setup_moved))
    setup.checks.append((moving, calls.make(moving, None)))
    return setup


@lru_cache(maxsize=1)
def _setups(context: Context) -> tuple[Setup, Setup]:
    """For all projects, and for this one."""
    projects = [context.project.path]
    with suppress(repository.Unconfirmed, OSError):
        if found := repository.find(Path(context.project.path)):
            main = found.common.parent if found.common.name == ".git" else found.top
            projects.append(str(main))  # which Claude keeps its memory and settings under
    return _for_all(context), read(context, [*dict.fromkeys(projects)])


def _for_all(context: Context) -> Setup:
    """While none of its files has changed, it comes from a cache, with their digests alone."""
    key = records_text(context.agents.values()), str(Path.home())
    if (known := launch_cache.recall(_CACHE, key)) and launch_cache.passes(known["checks"], context.options):
        return Setup(**known)
    setup = read(context)
    launch_cache.remember(_CACHE, key, vars(setup) | {"files": {}}, [*setup.inputs], context.began)
    return setup


def with_setups(context: Context, plan: Plan) -> Plan:
    """The plan holds for as long as the set-ups do."""
    if not context.settings.follow_setup:
        return plan
    shared, own = _setups(context)
    return replace(
        plan,
        env={**plan.env, layers.FOLLOWS: "1"},
        inputs=(*plan.inputs, *shared.inputs, *own.inputs),
        checks=(*plan.checks, *shared.checks, *own.checks),
    )


def servers(context: Context) -> list[str]:
    """The URLs of the set-ups' MCP servers and model APIs, but for those on localhost."""
    return [url for setup in _setups(context) for url in setup.urls] if context.settings.follow_setup else []


def base_urls(context: Context) -> dict[str, list[str]]:
    """By agent. Only of the set-up for all projects: no sandbox can have written that."""
    return _setups(context)[0].base_urls if context.settings.follow_setup else {}


def variables(context: Context) -> dict[str, str]:
    """Likewise."""
    return _setups(context)[0].variables if context.settings.follow_setup else {}


def update(context: Context, plan: Plan) -> None:
    """Bring the profile up to date, for a sandbox that has its home by now."""
    if layers.FOLLOWS not in plan.env:
        return
    setups, store = _setups(context), context.runtime.store
    folders = [f"{layout.PROFILE}/{layers.FOLLOWED}", f"{layout.home_of(plan.sandbox)}/{layers.FOR_PROJECT}"]
    with context.ui.step("Updating the profile", routine=True), context.folders.lock("profile"):
        shared, own = store.call(layers.digests, folders)
        _update_layer(context, folders[0], shared, setups[0])
        try:
            _update_layer(context, folders[1], own, setups[1])
        except AiboxError as error:  # the sandbox can damage that folder, and must open to be mended
            context.ui.warn(f"cannot update ~/{layers.FOR_PROJECT} in the sandbox: {error.message}")
    for line in _unsaid(context, setups):
        context.ui.say(f"Left out {one_line(line)}")
    for port in _unsaid(context, setups, ports=True):
        context.ui.say(
            f"Your set-up names localhost:{port}, which is closed. `aibox init` offers to open it."
        )


def _update_layer(context: Context, layer: str, stored: dict[str, str], setup: Setup) -> None:
    if not setup.files and not setup.digests.items() <= stored.items():
        setup = read(context)  # it came from the cache
    changed = {name: data for name, data in setup.files.items() if stored.get(name) != setup.digests[name]}
    removed = sorted(stored.keys() - setup.digests.keys()) if setup.whole else []  # so a guard stays on
    if changed or removed:
        write(context, layer, changed, setup.programs, removed)


def write(
    context: Context, layer: str, files: Mapping[str, bytes], programs: set[str], removed: list[str]
) -> None:
    wiring = Wiring(feed=partial(layers.pack, files, programs))
    context.runtime.store.stream(wiring, layers.write, layer, removed)


def stored_files(context: Context) -> dict[str, bytes]:
    """What the user imported or edited."""
    store = context.runtime.store
    return layers.decode(store.call(layers.read)) if store.exists() else {}


def settings_names(context: Context) -> set[str]:
    """The profile's files that are merged key by key."""
    return {*map(layers.name_of, apply.merged_places(context.agents.values()))}


def _unsaid(context: Context, setups: tuple[Setup, Setup], *, ports: bool = False) -> list[str]:
    """What was left out and will be missed, or else the ports that are closed. Each is given once."""
    new = []
    for setup, whose in zip(setups, ("", context.project.path), strict=True):
        closed = sorted(map(str, setup.ports - {*context.settings.host_ports}))
        missed = [line for line in setup.left_out if not line.endswith(layers.HOST_ONLY)]
        for line in closed if ports else missed:
            if not (record := record_file(context.folders, "said", json.dumps([whose, line]))).exists():
                write_whole(record, b"", sync=False)
                new.append(line)
    return new


def offers(context: Context) -> Iterator[Offer]:
    shared, own = _setups(context)
    follows = context.settings.follow_setup
    if not follows and (shared.digests or own.digests):
        lines = [f"{agent}: {', '.join(kinds)}" for agent, kinds in shared.kinds.items()]
        lines += [f"{agent}, for this project: {', '.join(kinds)}" for agent, kinds in own.kinds.items()]
        if named := [*shared.named, *own.named]:
            more = f", and {len(named) - _SHOWN} more" * (len(named) > _SHOWN)
            lines.append(f"What they name: {', '.join(named[:_SHOWN])}{more}")
        lines.append("Sandboxes get copies that follow your files. Logins and secrets stay out.")
        yield Offer("set-up", lines, partial(_start_following, context))
    for setup, project in ((shared, None), (own, context.project.path)):
        if ports := sorted(setup.ports - {*context.settings.host_ports}):
            names, who = ", ".join(f"localhost:{port}" for port in ports), "this" if project else "every"
            line = f"Your set-up names {names}, which {who} sandbox could then reach (`host_ports`)"
            yield Offer(f"ports {project} {ports}", [line], partial(_open_ports, context, ports, project))


def _start_following(context: Context) -> None:
    if stored := stored_files(context):
        _set_aside(context, stored, read(context).files)
    change.set_value(context.folders, "follow_setup", True, None)
    if not context.with_options().settings.follow_setup:
        change.set_value(context.folders, "follow_setup", True, context.project.path)


def _set_aside(context: Context, stored: dict[str, bytes], hosts: dict[str, bytes]) -> None:
    """What was imported earlier would hide the host's files from now on."""
    both = stored.keys() & hosts.keys()
    files = {f"{layers.REPLACED}/{name}": stored[name] for name in both if stored[name] != hosts[name]}
    if count := len(files):
        context.ui.say(f"Set aside {plural(count, 'imported file')}, in the profile's {layers.REPLACED}/.")
    for name in both & settings_names(context):
        with suppress(settings.Unreadable):
            imported, own = (settings.parse(it[name], settings.parser_for(name)) for it in (stored, hosts))
            if rest := settings.without_keys(imported, own):
                files[name] = settings.dump(name, rest)
    write(context, layout.PROFILE, files, set(), sorted(both - files.keys()))


def _open_ports(context: Context, ports: list[int], project: str | None) -> None:
    has = load.load(context.folders, project or "/", Options()).settings.host_ports
    change.set_value(context.folders, "host_ports", sorted({*has, *ports}), project)
    if not project and not {*ports} <= {*context.with_options().settings.host_ports}:
        _open_ports(context, ports, context.project.path)  # its own list takes the place of the top one
