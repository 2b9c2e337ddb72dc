"""The last step of a plan: its way out, with the real keys moved from its variables to the gateway."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from aibox.agents.inside.records import AGENTS, VARIABLES
from aibox.app.net import routes
from aibox.config.model import Settings
from aibox.context import Context
from aibox.core import egress, variables
from aibox.core.egress import Egress
from aibox.core.errors import UsageError
from aibox.core.host_rules import Rule
from aibox.core.plan import Plan
from aibox.guest import registries
from aibox.guest.gateway import NAME
from aibox.host.paths import resolved


def with_egress(context: Context, plan: Plan) -> Plan:
    settings, options, host = context.settings, context.options, dict(os.environ)
    if options.capture and (options.detach or plan.net == "none"):
        raise UsageError(
            f"--capture does not go with {'--detach' if options.detach else 'a sandbox that has no network'}",
            "It writes the requests that leave the sandbox while this command waits for the program.",
        )
    wanted = variables.for_run(dict(plan.env), VARIABLES, host, options)
    relayed = routes.plan(context, wanted)
    # A setting wins over the host's variable, in whichever case each is spelled.
    company = variables.found_in(
        {name.lower(): text for name, text in [*sorted(host.items()), *plan.env.items()]}
    )

    env = {**plan.env, **relayed.env}
    if plan.net == "allowlist":
        env |= egress.through_gateway()
    elif relayed.routes and company:
        env |= {name: variables.variables(company, NAME)[name] for name in ("no_proxy", "NO_PROXY")}
    allow = [*(name for agent in AGENTS.values() for name in agent.hosts), *settings.allow_hosts]
    allow += [name for kit in plan.image.kits for name in kit.allow_hosts]
    return replace(
        plan,
        env=env,
        egress=Egress(
            allow=tuple(map(egress.entry, allow)),
            deny=settings.deny_hosts,
            base_hosts=tuple(_base_hosts(wanted)),
            registries=users_registries(context, plan.env),
            proxies=company,
            routes=relayed.routes,
            inject_keys=settings.inject_keys,
            captured=relayed.captured,
        ),
    )


def users_registries(context: Context, env: Mapping[str, str]) -> egress.Registries:
    """What the user's own settings add to the presets. A file that some sandbox can write has no say."""
    everyones = [context.settings, *map(Settings.model_validate, context.config.tables.values())]
    mounted = [resolved(mount.path) for settings in everyones for mount in settings.mounts if mount.write]
    return registries.configured({**os.environ, **env}, skip=[context.project.path, *mounted])


def _base_hosts(env: dict[str, str]) -> list[str]:
    hosts = []
    for api in routes.APIS.values():
        with suppress(KeyError, ValueError):  # the agent has its own words for one that is no URL
            hosts.append(str(Rule.of_url(env[api.base_variable])))
    return hosts
