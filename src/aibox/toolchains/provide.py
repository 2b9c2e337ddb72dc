"""Give a sandbox the tools that its project pins. Each is installed into the store once, for all projects."""

import json
import os
import time
from dataclasses import dataclass, field, replace

import msgspec

from aibox.agents.install import installer_variables, users_registries
from aibox.context import Context
from aibox.core import calls, inside
from aibox.core.errors import AiboxError, NotFound
from aibox.core.plan import Plan
from aibox.core.text import one_line
from aibox.core.tool import SYSTEM, Tool
from aibox.core.ui import Silent
from aibox.host import launch_cache
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance, Run
from aibox.store import layout
from aibox.store.client import Reach, Wiring
from aibox.toolchains.inside import activate, pins
from aibox.toolchains.inside import install as jobs
from aibox.toolchains.inside.activate import Survey
from aibox.toolchains.inside.pins import Pin

RETRY_AFTER_S = 300  # until then launches stay warm, and repeat the warning

# The user's variables that lead mise and rustup to a company's mirrors.
_MIRRORS = (
    *("MISE_URL_REPLACEMENTS", "MISE_NODE_MIRROR_URL", "MISE_GO_DOWNLOAD_MIRROR", "MISE_USE_VERSIONS_HOST"),
    *("MISE_GITHUB_ATTESTATIONS", "MISE_HTTP_TIMEOUT", "RUSTUP_DIST_SERVER", "RUSTUP_UPDATE_ROOT"),
)


@dataclass
class Provided:
    env: dict[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # to say at each run
    checks: tuple[calls.Check, ...] = ()


def with_pins(plan: Plan) -> Plan:
    """A pin file that changes makes the next launch a cold one."""
    if plan.sandbox.workspace:  # the host cannot stamp its files, so aibox-enter watches them
        return plan
    project = plan.sandbox.project.path
    paths = (os.path.normpath(f"{project}/{file}") for file in pins.files(project))
    return replace(plan, inputs=(*plan.inputs, *paths))


def provide(context: Context, plan: Plan, entrance: Entrance) -> Provided:
    """Install what is missing. What cannot be had is a failure to report, and stops nothing."""
    found, provided = _survey(context, entrance), Provided()
    for warning in found.warnings[:10]:
        context.ui.warn(one_line(warning))
    tools = []
    for pin in found.pins:
        try:
            if pin.tool in found.missing:
                install(context, pin.tool)
            tools.append(pin.tool)
        except AiboxError as error:
            line = f"going on without {pin.tool} (from {pin.source}): {error.message.rstrip('.')}."
            hint = f"To do without it: aibox config set --project tools.{pin.tool.name} {SYSTEM}"
            if not isinstance(error, NotFound):
                hint = f"`aibox create` tries again. {hint}"
                provided.checks = ((calls.to(launch_cache.is_before, time.time() + RETRY_AFTER_S), True),)
            provided.failures.append(f"{one_line(line)}\n{hint}")
    provided.env = {name: text for name, text in activate.variables(tools).items() if name not in plan.env}
    if plan.sandbox.workspace:
        provided.env[activate.RENEW] = activate.renewal(found.files, context.settings.tools, [*provided.env])
    return provided


def _survey(context: Context, entrance: Entrance) -> Survey:
    """The sandbox reads its own files: a workspace's are not on this machine, and hidden ones have no say."""
    project, configured = context.project.path, context.settings.tools
    files = {file: os.path.exists(f"{project}/{file}") for file in pins.files(project)}
    if not (configured or any(files.values())):
        return Survey(files=files)
    _, said, _ = entry.call(entrance, [inside.GUEST, "toolchains.survey", json.dumps(configured)])
    try:
        found = msgspec.json.decode(said, type=Survey)
    except (ValueError, RecursionError):
        return Survey(warnings=["The sandbox could not read which tools this project pins."], files=files)
    return replace(found, pins=found.pins[: pins.MAX_TOOLS])


def install(context: Context, tool: Tool, *, renew: bool = False) -> str:
    """Returns the exact version."""
    env = installer_variables(context) | {name: os.environ[name] for name in _MIRRORS if name in os.environ}
    wiring = Wiring(reach=Reach(layout.TOOLS, online=True))

    def attempt(home: dict[str, str]) -> str:
        return context.runtime.store.stream(wiring, jobs.install, tool.name, tool.version, renew, env, home)

    with context.ui.step(f"Installing {tool}"):
        registries = users_registries(context)
        try:
            return attempt(registries)
        except jobs.RegistryError:
            if ".npmrc" not in registries:
                raise
        return attempt({})  # that registry may want a token, and these packages are public


def on_request(run: Run, name: str, version: str) -> None:
    """For the channel: a tool's first use, or a pin that changed in a workspace."""
    try:
        tool = Tool(name, version)
    except ValueError as error:
        raise NotFound("there is no such tool") from error
    install(Context(run.options, Silent()), tool)


def update(context: Context) -> None:
    """Move each request that is not exact to the newest version that fits it."""
    for name, version, old in context.runtime.store.call(jobs.installed):
        if version == old:
            continue
        try:
            if (new := install(context, Tool(name, version), renew=True)) != old:
                context.ui.say(f"Updated {name} {version} from {old} to {new}.")
        except AiboxError as error:
            context.ui.warn(f"{name} stays at {old}: {one_line(error.message)}")


def pinned(context: Context) -> list[Pin]:
    """What the real folder pins, to show."""
    return pins.read(context.project.path, context.settings.tools).pins


def describe(found: list[Pin]) -> str:
    return one_line(", ".join(f"{pin.tool} (from {pin.source})" for pin in found))
