"""The gateway's hook for the keys and tokens that an agent has saved for providers and MCP servers.

The agent's shim hands each over as it appears (agents/inside/keyring.py), for a placeholder that outlasts
every refresh. No other project gets them, so there is no account to compare and nothing to ask the user.

The shim also says where each may go. It has that token anyway, and a host that it names gets no other, and no
more reach than the sandbox's policy gives.
"""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from urllib.parse import quote_plus

from aibox.agents.inside import vault
from aibox.agents.inside.keyring import MARK, PLACEHOLDER, SYNC_PATH
from aibox.agents.inside.settings import read
from aibox.core.files import remove_tree, write_whole
from aibox.core.host_rules import is_name
from aibox.network.inside import logins, placeholders
from aibox.network.inside.exchange import Reply, Request, Send
from aibox.network.inside.messages import Json, Refusal
from aibox.network.inside.tenant import demand

FOLDER = vault.KEYRING
_ISSUED = ("access_token", "refresh_token", "id_token", "token", "key", "api_key", "raw_key")
_CLIENT_SECRET = "client_secret"  # an MCP client's, which is kept as a login of its own
_MOST_LOGINS = 100
_PROJECT_DIGITS = 6  # with which a sandbox's id begins
_MOST_FORM_BYTES = 1 << 16


@dataclass(frozen=True)
class Kept:
    """One login. It lies where `vault.forget` finds it."""

    name: str
    sandbox: str
    agent: str
    hosts: list[str]
    tokens: dict[str, str]  # by their names in a token reply
    # An MCP server's `hosts` get its access token alone. Only these get the others, each as HOST/PATH?QUERY.
    endpoints: dict[str, list[str]] = field(default_factory=dict)  # under "token" and "revocation"

    @property
    def all_hosts(self) -> list[str]:
        return [*self.hosts, *(url.partition("/")[0] for urls in self.endpoints.values() for url in urls)]

    def save(self, store: Path) -> None:
        write_whole(store / FOLDER / self.name / vault.ABOUT, json.dumps(asdict(self)).encode(), 0o600)

    def placeholders(self) -> dict[str, str]:
        # MCP clients compare tokens, to tell whether a refresh has happened.
        version = f"-{vault.version_of(self.tokens)}" if self.endpoints else ""
        version += "=" * (_CLIENT_SECRET in self.tokens)  # which shows whether the client escapes it
        return {
            kind: f"{vault.public_part(token)}{MARK}{self.name}-{kind}{version}"
            for kind, token in self.tokens.items()
        }


def handle(request: Request, send: Send, options: Json) -> Reply:
    try:
        if request.target == SYNC_PATH:
            with vault.locked(request.store / FOLDER):
                return _sync(request, options.get("releases", False))
        if reply := _at_mcp_endpoint(request, send):
            return reply
        if logins.route_of(request) in options["issuers"]:
            return _at_issuer(request, send)
        _lend(request)
        return send(request)
    except OSError as error:
        raise Refusal(503, f"the gateway cannot use the store's logins: {error.strerror or error}") from None


def _load(store: Path, name: str) -> Kept | None:
    fields = read(store / FOLDER / name / vault.ABOUT)
    return Kept(**fields) if fields else None


def _find(store: Path, text: object) -> tuple[Kept, str] | None:
    """The login that a placeholder stands for, and the kind of its token."""
    found = PLACEHOLDER.search(text) if isinstance(text, str) else None
    if found and (kept := _load(store, found["name"])) and found["kind"] in kept.tokens:
        return kept, found["kind"]
    return None


def _lend(request: Request) -> Kept | None:
    """Have the placeholder in a header swapped as the request is sent."""
    lender = None
    for word in (word for _, value in request.headers.fields if MARK in value for word in value.split()):
        if found := _find(request.store, word):
            kept, kind = found
            if request.host in kept.hosts and (kind == "access_token" or not kept.endpoints):
                lender, request.secrets[word] = kept, kept.tokens[kind]
    return lender


def _at_issuer(request: Request, send: Send) -> Reply:
    """A refresh, or a key that a login mints. With no placeholder it is some other program's."""
    fields = logins.fields_of(request)
    found = _find(request.store, fields.get("refresh_token"))
    if found and request.host in found[0].hosts and not found[0].endpoints:
        return _issue(request, send, *found, fields)
    return _issue(request, send, kept, "", fields) if (kept := _lend(request)) else send(request)


def _at_mcp_endpoint(request: Request, send: Send) -> Reply | None:
    """A refresh, a revocation, or a sign-in of a client whose secret is kept. None for any other request."""
    length, is_form = (
        request.headers.get("content-length"),
        "urlencoded" in request.headers.get("content-type"),
    )
    if not (request.method == "POST" and is_form and length.isdigit() and int(length) <= _MOST_FORM_BYTES):
        return None
    fields, url = logins.fields_of(request), request.host + request.target
    # Clients differ on whether to escape a secret in Basic auth, as RFC 6749 asks, and so do servers.
    password = placeholders.basic_password(request.headers)
    if secret := _client_secret(request.store, password, url):
        request.secrets[password] = quote_plus(secret) if "%" in password else secret
    if secret := _client_secret(request.store, fields.get(_CLIENT_SECRET), url):
        request = logins.with_fields(request, fields, client_secret=secret)
        fields[_CLIENT_SECRET] = secret
    found = _find(request.store, fields.get("refresh_token"))
    if found and url in found[0].endpoints.get("token", ()):
        request.headers.set("Accept", "application/json")  # or GitHub answers with a form
        return _issue(request, send, *found, fields)
    found = _find(request.store, fields.get("token"))
    if found and url in found[0].endpoints.get("revocation", ()):
        return send(logins.with_fields(request, fields, token=found[0].tokens[found[1]]))
    return send(request) if secret else None


def _client_secret(store: Path, text: object, url: str) -> str:
    """The one that a placeholder stands for, if it may go there."""
    found = _find(store, text)
    if found and any(url in urls for urls in found[0].endpoints.values()):
        return found[0].tokens.get(_CLIENT_SECRET, "")
    return ""


def _issue(request: Request, send: Send, login: Kept, spent: str, fields: Json) -> Reply:
    """Send a request for new tokens, and keep those. `spent` is the kind that its body has, if any."""
    folder = request.store / FOLDER / login.name
    with vault.locked(folder):  # of this login alone, since its server may be slow
        if not (kept := _load(request.store, login.name)):
            return send(request)  # it was signed out meanwhile
        if earlier := read(receipt := folder / "reply"):  # the last gateway ended before it could save this
            kept = _saved(request.store, kept, earlier)
        _lend(request)
        if spent:
            kept.save(request.store)  # on a full disk, fail while the old token is still good
            request = logins.with_fields(request, fields, refresh_token=kept.tokens[spent])
            request = replace(request, receipt=receipt)
        if (reply := send(request)).status // 100 != 2:
            return reply
        content = logins.content_of(reply)
        shown = _saved(request.store, kept, content).placeholders()
    if kept.endpoints:  # what a server adds beside OAuth's own fields may hold more tokens
        content = {key: value for key, value in content.items() if not isinstance(value, dict)}
    return logins.with_content(reply, {key: shown.get(key, it) for key, it in content.items()})


def _saved(store: Path, kept: Kept, reply: Json) -> Kept:
    issued = {kind: token for kind in _ISSUED if isinstance(token := reply.get(kind), str) and token}
    (kept := replace(kept, tokens=kept.tokens | issued)).save(store)
    (store / FOLDER / kept.name / "reply").unlink(missing_ok=True)
    return kept


def _sync(request: Request, releases: bool) -> Reply:
    """The shim's own request. It names the hosts that its agent may use, or else what the file holds now."""
    store, answer = request.store, dict[str, object]()
    match logins.fields_of(request):
        case {"hosts": [*hosts], **rest}:
            demand(store, request.sandbox, str(rest.get("agent", "")), {*filter(is_name, hosts)})
        case {"agent": str(agent), "new": [*new], "used": [*used], **rest} if all(map(_is_login, new)):
            saved = filter(None, (_load(store, folder.name) for folder in (store / FOLDER).iterdir()))
            kept = [_adopted(request, it) if it.name in used else it for it in saved]
            own = [it for it in kept if it.sandbox == request.sandbox]
            answer["placeholders"] = [it.placeholders() for it in _keep(request, own, agent, new, used)]
            needed = {host for it in kept if it.name in used for host in it.all_hosts if is_name(host)}
            if isinstance(real := rest.get("real"), list):  # the hosts of MCP logins that have yet to move
                needed.update(filter(is_name, real))
                demand(store, request.sandbox, agent, needed, only=True)
            answer["hosts"] = sorted(needed)
        case {"release": [*texts]} if releases:  # the user has switched `inject_keys` off
            pairs = ((text, found) for text in texts if (found := _find(store, text)) and found[0].endpoints)
            answer["tokens"] = {text: it.tokens[kind] for text, (it, kind) in pairs}
        case _:
            raise Refusal(400, "that is no list of logins")
    return Reply.of(200, {"state": "private", **answer})


def _adopted(request: Request, kept: Kept) -> Kept:
    """A home brings its placeholders along when its project moves. The logins follow them."""
    if (sandbox := request.sandbox[:_PROJECT_DIGITS] + kept.sandbox[_PROJECT_DIGITS:]) != kept.sandbox:
        with vault.locked(request.store / FOLDER / kept.name):
            kept = replace(_load(request.store, kept.name) or kept, sandbox=sandbox)
            kept.save(request.store)
    return kept


def _keep(request: Request, own: list[Kept], agent: str, new: list[Json], used: list[object]) -> list[Kept]:
    """Save the new logins. Those that are neither new nor used were signed out."""
    store, result = request.store, []
    for login in new:
        wanted = Kept(os.urandom(12).hex(), request.sandbox, agent, **login)
        if not (kept := next((it for it in own if it == replace(wanted, name=it.name)), None)):
            if len(own) >= _MOST_LOGINS:
                raise Refusal(413, f"a sandbox can keep {_MOST_LOGINS} logins")
            own.append(kept := wanted)
            kept.save(store)
        result.append(kept)
    for kept in own:
        if kept.agent == agent and kept.name not in used and kept not in result:
            remove_tree(store / FOLDER / kept.name)
    return result


def _is_login(login: object) -> bool:
    match login:
        case {"endpoints": {"token": [*token], "revocation": [*revocation], **more}, **rest} if not more:
            return _is_login(rest) and all(map(_is_text, (*token, *revocation)))
        case {"hosts": [*hosts], "tokens": dict(tokens), **rest} if not rest:
            is_known = tokens.keys() <= {*_ISSUED, _CLIENT_SECRET}
            return is_known and all(map(_is_text, (*hosts, *tokens.values())))
    return False


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable()
