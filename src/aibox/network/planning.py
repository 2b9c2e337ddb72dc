"""The last step of a plan: its gateway, to which the real secrets move from the sandbox's variables."""

import os
import re
import shlex
from binascii import crc32
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from urllib.parse import urlsplit

from aibox.access.secrets import digest, fetched_digest, keyed, kinds, unless_given
from aibox.agents import follow, logins
from aibox.agents.inside.keyring import SYNC_HOST
from aibox.config import closed
from aibox.config.closed import ClosedNet
from aibox.config.writable import Writable
from aibox.context import Context
from aibox.core import calls, host_rules, inside, variables
from aibox.core.agent import Agent, Api, variable_prefixes
from aibox.core.errors import AiboxError, UsageError
from aibox.core.host_rules import PRESETS, Rule
from aibox.core.plan import NETS, Mount, Net, Plan, Sidecar
from aibox.dotfiles.planning import users_packages
from aibox.network import clouds, secrets
from aibox.network.inside import control, registries, relay
from aibox.network.inside.messages import PROXY_PORTS, UNTAGGED, Hook, Secret
from aibox.network.inside.policy import is_loopback
from aibox.runtimes.protocol import Started
from aibox.store import layout

Registries = Mapping[str, list[str]]  # the URLs that settings add to each preset

GATEWAY = "gateway"
# For the programs that carry a list of authorities of their own.
TRUST = dict.fromkeys((*variables.CA_FILES, "GIT_SSL_CAINFO"), relay.BUNDLE) | {
    "NODE_EXTRA_CA_CERTS": relay.ADDED
}

# These tools are not in the base image to be asked. So a library says where it would download a package from.
_EXAMPLES = {
    "go": "pkg:golang/example.com/module@v1.0.0",
    "cargo": "pkg:cargo/example@1.0.0",
    "rubygems": "pkg:gem/example@1.0.0",
    "maven": "pkg:maven/com.example/example@1.0.0",
}


@dataclass(frozen=True)
class Egress:
    """What may leave a sandbox, and by which way."""

    allow: tuple[str, ...] = ()  # rules and presets. They count only under the allowlist
    deny: tuple[str, ...] = ()
    base_hosts: tuple[str, ...] = ()  # allowed too, as those of this run's base URLs
    registries: Registries = field(default_factory=dict)
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)  # the company's
    secrets: tuple[Secret, ...] = ()
    hooks: tuple[Hook, ...] = ()
    rerouted: Mapping[str, str] = field(default_factory=dict)  # as in `secrets.Withheld`
    own_authorities: tuple[str, ...] = ()  # the files, in the sandbox, that the user's variables name
    inject_keys: bool = False
    tag: str = UNTAGGED  # else it marks this run's requests, to be captured
    password: str = field(default="", repr=False)  # as in `Grant`

    @property
    def opened(self) -> list[Rule]:
        """The hosts whose requests must come through the gateway."""
        listed = [
            *(one.hosts for one in self.secrets),
            *(hook.hosts for hook in self.hooks if not hook.on_demand),
        ]
        return [*map(Rule.parse, sorted({host for hosts in listed for host in hosts}))]

    @property
    def proxied(self) -> bool:
        """Whether programs need proxy variables to reach the gateway, even with a network of their own."""
        bases = {secrets.base_rule(name, url) for name, url in self.rerouted.items()}
        unroutable = any(not (secrets.has_hosts_entry(rule) or rule in bases) for rule in self.opened)
        return unroutable or self.tag != UNTAGGED or bool(self.proxies and (self.inject_keys or self.opened))


@dataclass(frozen=True, kw_only=True)
class Gateway(Sidecar):
    """A runtime sees only the sidecar. gateway.py hands over the rest, secrets and all, once that runs."""

    egress: Egress


def egress_of(plan: Plan) -> Egress:
    return next(sidecar.egress for sidecar in plan.sidecars if isinstance(sidecar, Gateway))


def with_egress(context: Context, plan: Plan) -> Plan:
    settings, options, host = context.settings, context.options, dict(os.environ)
    if options.capture and (options.detach or plan.net == "none"):
        raise UsageError(
            f"--capture does not go with {'--detach' if options.detach else 'a sandbox that has no network'}",
            "It writes the requests that leave the sandbox while this command waits for the program.",
        )
    plan = clouds.with_clouds(context, plan)
    wanted = variables.for_run(dict(plan.env), variable_prefixes(plan.agents), host, options)
    withheld = secrets.withhold(context, wanted, plan, follow.base_urls(context))
    # `-e` wins over a setting, and that over the host's variable, in whichever case each is spelled.
    given = [*sorted(host.items()), *plan.env.items(), *variables.from_options(options, host).items()]
    company = variables.proxies_in({name.lower(): text for name, text in given})
    allow = [*(name for agent in plan.agents.values() for name in agent.hosts), *settings.allow_hosts]
    allow += [name for kit in plan.image.kits for name in kit.allow_hosts]
    own = (
        wanted[name] for name in variables.CA_FILES if wanted.get(name, "").isprintable() and wanted.get(name)
    )
    egress = Egress(
        allow=tuple(map(host_rules.entry, allow)),
        deny=settings.deny_hosts,
        base_hosts=tuple(_base_hosts(plan, wanted)),
        registries=users_registries(context, plan.env),
        proxies=company,
        secrets=withheld.secrets,
        hooks=tuple(_hooks(context, withheld.bases)),
        rerouted=withheld.rerouted,
        own_authorities=tuple(dict.fromkeys(os.path.join(plan.sandbox.project.path, path) for path in own)),
        inject_keys=settings.inject_keys,
        tag=os.urandom(8).hex() if options.capture else UNTAGGED,
        password=secrets.derived(context.folders, f"proxy {plan.sandbox.id}")[:32],
    )
    # A server that `secrets` names is one of the user's own settings, so it may be a private one.
    named = (rule for rules in settings.secrets.values() for rule in rules if "*" not in rule)
    way_in = Mount(layout.gateway_slice(plan.sandbox.id), inside.GATEWAY, "ro", stored=True)
    plan = replace(
        plan,
        mounts=(*plan.mounts, way_in),
        firewall=replace(plan.firewall, lent=(*plan.firewall.lent, *named)),
    )
    return _with_inputs(context, _with_gateway(context, plan, egress, withheld.env))


def with_fetched(context: Context, plan: Plan, fetched: dict[str, str]) -> Plan:
    """Move what `share` has fetched to the gateway. It is read only now, since a plan runs no program."""
    egress = egress_of(plan)
    if not (fetched and egress.inject_keys):
        return plan
    hosts = {name: (*secrets.SHARED[name], *context.settings.secrets.get(name, ())) for name in fetched}
    fetched, salt = unless_given(fetched, context.options), str(secrets.salt_file(context.folders))
    more, env = secrets.replaced(context, fetched, hosts, plan.env)
    check = calls.to(fetched_digest, salt, plan.fetched), keyed(salt, fetched)
    plan = replace(plan, fetched=(), checks=(*plan.checks, check))
    return _with_gateway(context, plan, replace(egress, secrets=(*egress.secrets, *more)), env)


def _hooks(context: Context, bases: Mapping[str, tuple[str, ...]]) -> Iterator[Hook]:
    """One for each login that the gateway holds. A base URL gets its agent's login, as it would outside."""
    records = logins.records(context)
    for name, agent in records.items():
        if agent.login:
            options = {
                "agent": name,
                "login": asdict(agent.login),
                "shares": name in context.logins,
                "connectors": context.settings.connectors,
                "migrates": not context.sandbox.workspace,
            }
            hosts = tuple(dict.fromkeys((*agent.login.hosts, *bases.get(name, ()))))
            yield Hook("aibox.network.inside.logins:handle", hosts, options)
    keyrings, holds = (
        [agent.keyring for agent in records.values() if agent.keyring],
        context.settings.inject_keys,
    )
    known = sorted({host for keyring in keyrings for host in keyring.all_hosts})
    options = {"issuers": sorted({route for it in keyrings for route in it.issuers}), "releases": not holds}
    yield Hook(
        "aibox.network.inside.keyring:handle", (*known, SYNC_HOST), options, on_demand=True, any_host=holds
    )


def _with_gateway(context: Context, plan: Plan, egress: Egress, placeholders: dict[str, str]) -> Plan:
    """It runs under every `net`: a sandbox always has its socket, so its grant must always be current."""
    if plan.net != "none" and (plan.net == "allowlist" or egress.proxied):
        _check_proxies(egress.proxies)
    purposes = {
        "`inject_keys`": egress.inject_keys,
        "keep `secrets`": context.settings.secrets,
        "`--capture` requests": egress.tag != UNTAGGED,
    }
    sidecar = Gateway(
        name=GATEWAY,
        command=(inside.GUEST, "gateway.server", control.STORE),
        env={control.KEY_VARIABLE: secrets.derived(context.folders, "grants")},
        mounts=tuple(
            Mount(name, f"{control.STORE}/{name}", "rw", stored=True) for name in layout.FOR_GATEWAY
        ),
        nets=NETS,
        memory_bytes=2**30,
        needed_to=tuple(purpose for purpose, asked in purposes.items() if asked),
        egress=egress,
    )
    others = (other for other in plan.sidecars if other.name != GATEWAY)
    return replace(plan, env=_pinned({**plan.env}, placeholders), sidecars=(*others, sidecar))


def variables_of(plan: Plan, started: Started) -> dict[str, str]:
    """All that a run gets: the runtime's, the plan's, and those that lead to the gateway if it runs."""
    env, egress = {**started.env, **plan.env}, egress_of(plan)
    only_way = started.net == "allowlist" or (started.net == "internet" and started.proxy)
    proxied = only_way or egress.proxied or (started.proxy and egress.opened)
    if GATEWAY not in started.sidecars or not (proxied or egress.opened or plan.image.certificates):
        return env
    place = started.proxy or f"{relay.ADDRESS}:{relay.PROXY_PORT}"
    hosts = [secrets.host_of(rule) for rule in egress.opened if secrets.has_hosts_entry(rule)]
    routes = "\t".join([" ".join(hosts), *egress.own_authorities])
    checksum = crc32(os.fsencode("".join([routes, *plan.image.certificates, *started.authorities])))
    way = TRUST | {relay.ROUTES: f"{checksum:08x}\t{routes}"}
    shared = started.proxy and started.net == "open"  # other sandboxes reach that place too
    login = f"{egress.tag}:{egress.password}" if shared else egress.tag
    for name, url in egress.rerouted.items():
        if started.far_sidecars and is_local(str(secrets.base_rule(name, url))):
            continue  # it goes by `host_ports`, with the placeholder
        scheme, _, rest = url.partition("://")
        way[name] = f"http://{place}/{login}/{scheme.lower()}/{rest}"
    if proxied:
        url = f"http://{place}" if login == UNTAGGED else f"http://{login}{':-' * (not shared)}@{place}"
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        way |= variables.for_proxies(proxies, place.rpartition(":")[0])
    if only_way:
        way["AIBOX_GATEWAY"] = f"http://{place}"
    return _pinned(env, way)


def _pinned(env: dict[str, str], more: dict[str, str]) -> dict[str, str]:
    """`-e` would bring a secret back in, or lead past the gateway."""
    names = dict.fromkeys([*env.get(variables.PINNED, "").split(), *more])
    return env | more | {variables.PINNED: " ".join(names)} if more else env


def is_local(entry: str) -> bool:
    return is_loopback(secrets.host_of(Rule.parse(entry)))


def _check_proxies(proxies: Mapping[str, str]) -> None:
    for name, url in proxies.items():
        with suppress(ValueError):
            parts = urlsplit(url)
            if name == "no_proxy" or (parts.scheme in PROXY_PORTS and Rule.of_url(url)):
                continue
        # The message leaves the URL out, which may hold a password.
        raise AiboxError(
            f"the proxy variable {name} is not like http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT",
            "Nothing was run. Change that variable, then try again.",
        )


def _with_inputs(context: Context, plan: Plan) -> Plan:
    """A gateway's rules and secrets also come from the host's variables, which a warm launch must compare."""
    apis = _apis(plan.agents)
    headers = [api.headers for api in apis if api.headers]
    keys = (*(name for api in apis for name in api.keys), *headers, *context.settings.secrets)
    places = [*(re.escape(api.base_variable) for api in apis), *variables.CA_FILES, ".*_proxy"]
    places += [
        re.escape(name) for agent in context.agents.values() for name in clouds.deciding_variables(agent)
    ]
    patterns = {
        "secret": "|".join([*keys, secrets.KEY_NAMES]),
        "place": "|".join([*places, registries.VARIABLES]),
    }
    prefixes, host = variable_prefixes(plan.agents), dict(os.environ)
    known = kinds([*host, *variables.for_run({}, prefixes, host, context.options)], patterns)
    check = calls.to(digest, str(secrets.salt_file(context.folders)), prefixes, patterns, known)
    # What stood beside a key in a variable may be a secret too.
    placeholders = {one.placeholder for one in egress_of(plan).secrets}
    unread = (text for name, text in plan.env.items() if name not in headers)
    mixed = any(secrets.PLACEHOLDER in text and text not in placeholders for text in unread)
    return replace(
        plan,
        inputs=(*plan.inputs, *registries.settings_files()),
        checks=(*plan.checks, (check, calls.make(check, context.options))),
        cacheable=plan.cacheable and not (mixed or context.options.capture),  # each capture has its own tag
    )


def users_registries(context: Context, env: Mapping[str, str]) -> Registries:
    """What the user's own settings add to the presets. A file that some sandbox can write has no say."""
    writable = Writable(context.folders, context.config, [context.project.path])
    found, own = registries.configured({**os.environ, **env}, writable.holder), users_packages(context).urls
    return {preset: [*urls, *own.get(preset, ())] for preset, urls in found.items()}


def _apis(agents: Mapping[str, Agent]) -> list[Api]:
    return [api for agent in agents.values() for api in agent.apis]


def _base_hosts(plan: Plan, env: dict[str, str]) -> list[str]:
    hosts = []
    for api in _apis(plan.agents):
        with suppress(KeyError, ValueError):  # the agent has its own words for one that is no URL
            rule = Rule.of_url(url := env[api.base_variable].strip())
            port = urlsplit(url).port or (443 if url.startswith("https") else 80)
            if not is_local(str(rule)):
                hosts.append(str(rule))
            elif port in plan.host_ports:
                hosts.append(str(replace(rule, port=port)))
    return hosts


def remember_closed(context: Context) -> None:
    """Remember the network that this run closed. One wider than the config's holds for this run alone."""
    if context.config.opens:
        closed.forget(context.folders, context.sandbox)
    elif asked := context.config.closing:
        closure = replace(asked, sandbox=context.sandbox)  # the config does not know a copy's name
        matters = NETS.index(closure.net) < NETS.index(context.config.usual_net) and not context.options.copy
        if closed.remember(context.folders, closure) and matters:
            context.ui.say(
                f"The network stays {closure.net} for later runs too. {_way_out(context, closure)}"
            )


def closed_reminder(context: Context) -> str:
    """For a run whose network is closed by nothing that the user can see in the command or the config."""
    closure = context.config.closed
    return (
        f"The network is {closure.net}, after {closure.origin}. {_way_out(context, closure)}"
        if closure
        else ""
    )


def _way_out(context: Context, closure: ClosedNet) -> str:
    sandbox = closure.sandbox
    workspace = ["--workspace", sandbox.workspace] if sandbox.workspace else []
    command = [
        "aibox",
        "-C",
        sandbox.project.path,
        *workspace,
        "--net",
        _reopened(context, closure),
        "create",
    ]
    return f"To open it: {shlex.join(command)}"


def _reopened(context: Context, closure: ClosedNet) -> Net:
    """The `--net` that takes a closed network back, and opens no more than that takes."""
    return (
        "open"
        if closure.net == "internet" or (closure.setting or context.config.top_net) == "open"
        else "internet"
    )


def default_registries(preset: str) -> list[str]:
    if preset not in _EXAMPLES:
        return list(PRESETS[preset])
    from packageurl.contrib.purl2url import get_download_url

    url = get_download_url(_EXAMPLES[preset])
    if not (host := urlsplit(url or "").hostname):
        return []
    if preset == "go":  # its checksum database is beside its proxy
        return [host, f"*.{host.partition('.')[2]}"]
    # Cargo and RubyGems have their index and their files on names below the registry's.
    return [host] if preset == "maven" else [host, f"*.{host}"]
