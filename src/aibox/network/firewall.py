"""The private addresses that a sandbox may reach: what the user's own settings name, and no more."""

import json
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import chain

from aibox.context import Context
from aibox.core import calls, variables
from aibox.core.agent import variable_prefixes
from aibox.core.calls import Call
from aibox.core.errors import AiboxError
from aibox.core.firewall import Firewall, rules_for
from aibox.core.host_rules import PRESETS, Rule
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.host import network
from aibox.network import watch
from aibox.network.inside import registries
from aibox.network.inside.messages import LogEntry
from aibox.network.planning import is_local, users_registries
from aibox.runtimes.protocol import RunningSidecar, Runtime, Started

_BASE_URLS = ("_BASE_URL", "_API_BASE")  # how their variables' names end
_DNS_PORT = 53


def with_firewall(context: Context, plan: Plan) -> Plan:
    settings, host = context.settings, dict(os.environ)
    env = variables.for_run(dict(plan.env), variable_prefixes(plan.agents), host, context.options)
    resolvers = (Rule.of(address, _DNS_PORT) for address in network.resolvers())
    firewall = Firewall(
        own=network.own_addresses(),
        allow=_without_presets(settings.allow_hosts),
        lent=_entries(resolvers, plan.firewall.lent),
        deny=_without_presets(settings.deny_hosts),
    )
    for_note = {"AIBOX_REACH": plan.net} if plan.net == "internet" else {}
    check = calls.to(watch.places_named)
    plan = replace(
        plan,
        firewall=firewall,
        env={**plan.env, **for_note},
        inputs=(*plan.inputs, *network.RESOLVER_FILES, *registries.settings_files()),
        checks=(*plan.checks, (check, calls.make(check, context.options))),
    )
    # With `inject_keys`, the gateway alone talks to the proxy.
    proxies = {} if settings.inject_keys else variables.proxies_in(env, context.runtime.host_name)
    urls = [url for name, url in proxies.items() if name != "no_proxy"]
    plan = with_urls(plan, [url for name, url in env.items() if name.endswith(_BASE_URLS)], any_net=True)
    return with_urls(plan, chain(urls, *users_registries(context, env).values()))


def with_urls(plan: Plan, urls: Iterable[str], *, any_net: bool = False) -> Plan:
    """Let a sandbox reach these. They must come from the user's own settings, which no sandbox can write."""
    if plan.net in ("none", "allowlist") and not any_net:  # a proxy on localhost would be a way round them
        return plan
    rules = list(rules_for(urls))
    local = {rule.port for rule in rules if rule.port and is_local(str(rule))} - {*plan.host_ports}
    served = sorted(filter(network.is_served, local))
    # If this machine has no such server, the URL may mean one in the sandbox. Each run looks again.
    idle = [(calls.to(watch.is_served, port), False) for port in local.difference(served)]
    return replace(
        plan,
        firewall=replace(plan.firewall, lent=_entries(rules, plan.firewall.lent)),
        host_ports=(*plan.host_ports, *served),
        checks=(*plan.checks, *idle),
    )


def set_up(context: Context, plan: Plan, started: Started) -> list[Call]:
    """Put the plan's firewall in force, if the sandbox is behind one. Returns its companion."""
    runtime, sandbox = context.runtime, plan.sandbox
    if started.net != "internet" or not (keeper := runtime.firewall(sandbox)):
        return []
    firewall = replace(
        plan.firewall, lent=_entries(rules_for(_of_image(runtime, sandbox)), plan.firewall.lent)
    )
    _change(keeper, sandbox, set=asdict(firewall), keep_lent=context.folders.in_use(sandbox))
    return [calls.to(watch.firewalled, keeper.address, sandbox.id)]


def amend(runtime: Runtime, sandbox: Sandbox, allow: Sequence[str], deny: Sequence[str]) -> None:
    """Add entries to a running sandbox's firewall. Returns once they are in force."""
    if keeper := runtime.firewall(sandbox):
        _change(keeper, sandbox, allow=_without_presets(allow), deny=_without_presets(deny))


def log(runtime: Runtime, sandbox: Sandbox) -> list[LogEntry]:
    """The last try at each address that a sandbox's firewall has refused, since that started."""
    keeper = runtime.firewall(sandbox)
    answer = keeper and keeper.ask(json.dumps({"sandbox": sandbox.id, "seconds": time.time()}).encode())
    return [
        LogEntry(at, "DIRECT", host, port, "private", 0, 0) for host, port, at in json.loads(answer or "[]")
    ]


def _change(keeper: RunningSidecar, sandbox: Sandbox, **change: object) -> None:
    answer = keeper.ask(json.dumps({"sandbox": sandbox.id, **change}).encode())
    if error := json.loads(answer) if answer else "it has stopped":
        raise AiboxError("the firewall did not take its rules", "Run the command again.", log=error)


def _of_image(runtime: Runtime, sandbox: Sandbox) -> list[str]:
    """The registries that its package managers are set to."""
    if not (runtime.sidecars and "images" in runtime.features):
        return []
    try:
        return [*chain(*json.loads(runtime.sidecars.ask_image(sandbox, "registries")).values())]
    except AiboxError:  # a private one is then named when it is refused
        return []


def _entries(rules: Iterable[Rule], earlier: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*earlier, *(str(rule) for rule in rules if not is_local(str(rule)))]))


def _without_presets(entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(entry for entry in entries if entry not in PRESETS)
