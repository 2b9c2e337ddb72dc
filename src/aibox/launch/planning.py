"""Make the Plan, from the project, the settings and the options."""

import os
from dataclasses import replace

from aibox.access.planning import with_access
from aibox.agents import follow
from aibox.agents import logins as agent_logins
from aibox.config import warnings
from aibox.config.folders import offered_file
from aibox.config.model import parse_bytes
from aibox.context import Context
from aibox.core import calls, inside
from aibox.core.agent import RECORDS, Agent, records_text
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.names import Sandbox
from aibox.core.plan import Image, Limits, Mount, Plan
from aibox.dotfiles.planning import with_dotfiles
from aibox.environment.devcontainer.planning import with_devcontainer
from aibox.environment.kits import equipped
from aibox.host import certificates, user
from aibox.host.terminal import can_ask
from aibox.network.firewall import with_firewall, with_urls
from aibox.network.planning import with_egress
from aibox.network.secrets import placeholders
from aibox.ports import proxy
from aibox.runtimes.protocol import require
from aibox.store import layout
from aibox.toolchains.provide import with_pins
from aibox.workspaces.mounts import plan_files


def make_plan(context: Context) -> Plan:
    context.require_project()
    _warn_about_settings(context)
    plan = plan_for(context, context.sandbox)
    if not offered_file(context.folders, context.project.path).exists():
        # The first launch that can ask must be a cold one.
        plan = replace(plan, checks=(*plan.checks, (calls.to(can_ask), False)))
    plan = with_access(context, plan)
    plan = with_dotfiles(context, plan, placeholders(context))
    plan = with_devcontainer(context, equipped(context, plan))
    plan = follow.with_setups(context, with_pins(plan))
    plan = with_urls(with_firewall(context, plan), follow.servers(context))
    return with_egress(context, plan)


def plan_for(context: Context, sandbox: Sandbox) -> Plan:
    """What every sandbox has: its home, the logins, the project, and the user's own settings."""
    settings = context.settings
    records = agent_logins.records(context)
    logins = [agent for name, agent in records.items() if name in context.logins and agent.mounts_login]
    files = plan_files(context, sandbox)
    env = _env(sandbox, logins) | files.env | settings.env
    return replace(
        _from_settings(context, sandbox),
        mounts=(*_store_mounts(sandbox, logins), *files.mounts),
        env=env | {RECORDS: records_text(records.values())} | agent_logins.variables(records),
        agents=context.agents,
        inputs=(
            *context.config.inputs,
            *files.inputs,
            user.LOCALTIME,
            *certificates.paths(settings.ca_certs),
        ),
    )


def caveats(context: Context, plan: Plan) -> list[str]:
    """The limits of a plan that are worth a line each. Raises Unsupported if it cannot be carried out."""
    require(context.runtime, plan)
    return [*context.runtime.caveats(plan), *proxy.caveats(context.runtime, plan)]


def refusal(context: Context) -> str | None:
    """What of the settings the runtime cannot do. Any other fault is for a launch to report."""
    try:
        require(context.runtime, equipped(context, _from_settings(context, context.sandbox)))
    except AiboxError as error:
        return error.message if isinstance(error, Unsupported) else None
    return None


def _from_settings(context: Context, sandbox: Sandbox) -> Plan:
    settings = context.settings
    trusted = certificates.read(settings.ca_certs)
    image = Image(
        settings.node_version, settings.packages, context.config.extra, trusted, base=settings.image or None
    )
    return Plan(
        sandbox,
        mounts=(),
        image=image,
        limits=Limits(
            parse_bytes(settings.memory) if settings.memory else None, settings.cpus, settings.pids
        ),
        oci_runtime=settings.oci_runtime,
        net=settings.net,
        host_ports=settings.host_ports,
        sidecars=(proxy.sidecar(settings),),
    )


def _warn_about_settings(context: Context) -> None:
    if os.environ.get("AIBOX_CONFIG") and not context.folders.config_file.parent.is_dir():
        context.ui.warn(f"AIBOX_CONFIG names {context.folders.config_file}, which does not exist.")
    for warning in warnings.about_project(context.config, context.project.path):
        context.ui.warn(warning)


def _store_mounts(sandbox: Sandbox, logins: list[Agent]) -> list[Mount]:
    return [
        Mount(layout.home_of(sandbox), inside.HOME, "rw", stored=True),
        *(Mount(layout.login(agent.name), agent.login_folder, "rw", stored=True) for agent in logins),
        Mount(layout.PROFILE, inside.PROFILE, "ro", stored=True),
        Mount(layout.AGENTS, inside.AGENTS, "ro", stored=True),
        Mount(layout.TOOLS, inside.TOOLS, "ro", stored=True),
        Mount(layout.MARKER, inside.LAYOUT, "ro", stored=True),
    ]


def _env(sandbox: Sandbox, logins: list[Agent]) -> dict[str, str]:
    env = {
        "HOME": inside.HOME,
        "USER": "aibox",
        "LOGNAME": "aibox",
        "BROWSER": f"{inside.BIN}/xdg-open",
        "TZ": user.time_zone(),
        "AIBOX_PROJECT": os.fsencode(sandbox.project.path).decode(errors="backslashreplace"),
        "AIBOX_SANDBOX": sandbox.id,
        "AIBOX_WORKSPACE": sandbox.workspace,
        "NPM_CONFIG_PREFIX": f"{inside.HOME}/.local",
        **{agent.login_variable: agent.login_folder for agent in logins},
    }
    return {name: value for name, value in env.items() if name and value}
