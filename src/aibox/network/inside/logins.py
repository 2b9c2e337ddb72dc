"""The gateway's hook for an agent's login: real tokens go out in place of placeholders, and none come in.

The agent itself signs in, refreshes and signs out. This sees those requests pass, and keeps the vault.
"""

import json
import os
import posixpath
import re
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode

from aibox.agents.inside import login_exchange
from aibox.agents.inside.login_files import MARK, SYNC_PATH, get, put, tokens_in
from aibox.agents.inside.settings import read
from aibox.agents.inside.vault import MAX_FILE_BYTES, SHARED, Placeholder, Saved, Vault, version_of
from aibox.core.agent import Login
from aibox.core.files import write_whole
from aibox.network.inside.exchange import Body, Headers, Reply, Request, Send
from aibox.network.inside.messages import Json, Refusal

_HEADERS = ("Authorization", "X-Api-Key")
_NEVER_A_BEARER = ("refresh_token", "id_token")
_ENDS_OR_GRANTS = re.compile("/(revoke|logout|authorize)")  # with a bearer alone, which no agent does
_TIMEOUT_S = 60  # of a request that others wait for
_MIN_LIFE_S = 30  # of a token that is handed out in place of a refresh
_RECENT_S = 60  # for so long, a refresh answers all that follow
_SIGNED_OUT = {"error": "invalid_grant", "error_description": "aibox: this login was signed out"}

_rejected: dict[tuple[str, Path], str] = {}  # by sandbox and login: the last token that got a 401
_recent_until: dict[Path, float] = {}  # by login


def handle(request: Request, send: Send, options: Json) -> Reply:
    login = Login.from_table(options["login"])
    vault = Vault(request.store, options["agent"], login, request.sandbox, options["shares"])
    try:
        if request.target == SYNC_PATH:
            return _sync(vault, request, send, options["migrates"])
        if request.method == "POST" and request.host + request.target == login.token_url:
            return _token(vault, request, send)
        if request.method == "POST" and request.host + request.path == login.revoke_url:
            return _revoke(vault, request, send)
        return _bearer(vault, request, send, options["connectors"])
    except OSError as error:
        raise Refusal(503, f"the gateway cannot use the store's logins: {error.strerror or error}") from None


def _bearer(vault: Vault, request: Request, send: Send, connectors: bool) -> Reply:
    sent = (request.headers.get(name).rpartition(" ")[2] for name in _HEADERS)
    saved, real = None, ""
    for text in sent:
        placeholder = Placeholder.parse(text)
        if not placeholder or placeholder.kind in _NEVER_A_BEARER:
            continue
        if (found := vault.find(placeholder)) and (token := found.tokens().get(placeholder.kind)):
            saved, real = found, token
            request.secrets[text] = real
    if not saved:
        return send(request)

    route = route_of(request)
    if not connectors and any(part in route for part in vault.login.connectors):
        raise Refusal(
            403, "the account's connectors are off. `aibox config set connectors true` turns them on"
        )
    if _ENDS_OR_GRANTS.search(route) and saved.name == SHARED:
        raise Refusal(403, "a sandbox cannot do that with the shared login")
    reply = send(request)
    if reply.status == 401:
        _rejected[request.sandbox, saved.folder] = real
    for part, field in vault.login.mints.items():
        if part in route and reply.status // 100 == 2:
            with vault.locked():
                return _minted(vault, saved, reply, field)
    return reply


def _token(vault: Vault, request: Request, send: Send) -> Reply:
    fields = fields_of(request)
    grant = str(fields.get("grant_type"))
    if grant == "authorization_code" and str(fields.get("client_id")).startswith(vault.login.client):
        if (reply := send(request)).status != 200:
            return reply
        with vault.locked():
            return _issued(vault.add({}, issued=time.time()), reply)

    name = "refresh_token" if grant == "refresh_token" else "subject_token"
    if not (placeholder := Placeholder.parse(fields.get(name))):
        return send(request)
    with vault.locked():
        saved = vault.find(placeholder)
        if not saved:
            return Reply.of(400, _SIGNED_OUT)
        if name == "refresh_token":
            with saved.agents_lock():
                return _refresh(vault, saved, placeholder, request, fields, send)
        if not (subject := saved.tokens().get("id_token")):
            return Reply.of(400, _SIGNED_OUT)
        reply = send(with_fields(request, fields, subject_token=subject))  # which asks for an API key
        return _minted(vault, saved, reply, "access_token") if reply.status == 200 else reply


def _refresh(
    vault: Vault, saved: Saved, placeholder: Placeholder, request: Request, fields: Json, send: Send
) -> Reply:
    """A refresh token works once. Whoever comes after another's refresh gets the result of that."""
    if earlier := read(receipt := vault.receipt(saved)):  # the last gateway ended before it could save this
        _issued(saved, Reply.of(200, earlier))
        receipt.unlink()
    login, files = saved.login, saved.read()
    tokens = tokens_in(login, files)
    if "refresh_token" not in tokens:
        return Reply.of(400, _SIGNED_OUT)
    current: Json = dict(saved.placeholders(tokens))
    current.pop("api_key", None)
    for name, path in login.deadlines.items():
        if isinstance(deadline := get(files, path), int | float):
            current[name] = int(deadline / 1000 - time.time())
    if isinstance(expiry := get(files, f"{login.tokens['access_token']} exp"), int | float):
        current["expires_in"] = int(expiry - time.time())
    if login.scopes and isinstance(scopes := get(files, login.scopes), list):
        current["scope"] = " ".join(map(str, scopes))
    usable = int(current.get("expires_in", 0)) > _MIN_LIFE_S
    rejected = _rejected.get((request.sandbox, saved.folder)) == tokens.get("access_token")
    # An agent whose requests failed side by side asks for each, and may have the new placeholder by then.
    recent = time.monotonic() < _recent_until.get(saved.folder, 0)
    if (recent or placeholder.version != version_of(tokens)) and usable and not rejected:
        return Reply.of(200, current | {"token_type": "Bearer"})

    asked, had = str(fields.get("scope") or "").split(), str(current.get("scope", "")).split()
    if asked and login.needed_scope in had and login.needed_scope not in asked:
        return Reply.of(400, {"error": "invalid_scope"})  # or it could make the login useless to all
    saved.write(files)  # on a full disk, fail while the old token is still good
    request = replace(request, receipt=(receipt := vault.receipt(saved)))
    reply = send(with_fields(request, fields, refresh_token=tokens["refresh_token"]))
    if reply.status != 200:
        return reply
    _recent_until[saved.folder] = time.monotonic() + _RECENT_S
    reply = _issued(saved, reply)
    receipt.unlink(missing_ok=True)
    return reply


def _issued(saved: Saved, reply: Reply) -> Reply:
    """Save a reply's tokens, and only then pass it on, with their placeholders."""
    login, files, content = saved.login, saved.read(), content_of(reply)
    issued = [kind for kind in login.tokens if isinstance(content.get(kind), str)]
    for source, path in {**{kind: login.tokens[kind] for kind in issued}, **login.fields}.items():
        put(files, path, get(content, source) or get(files, path))
    for name, path in login.deadlines.items():
        seconds = content.get(name)
        put(files, path, int(1000 * (time.time() + seconds)) if isinstance(seconds, int | float) else None)
    if login.scopes and isinstance(content.get("scope"), str):
        put(files, login.scopes, content["scope"].split())
    saved.write(files)
    placeholders = saved.placeholders(tokens_in(login, files))
    return with_content(reply, content | {kind: placeholders.get(kind, "") for kind in issued})


def _minted(vault: Vault, maker: Saved, reply: Reply, field: str) -> Reply:
    """A key belongs to the sign-in that made it. One that a sandbox made with the shared login is its own."""
    content = content_of(reply)
    if not isinstance(key := content.get(field), str):
        return with_content(reply, content)
    if maker.name == SHARED or not maker.folder.is_dir():
        maker = vault.add({})
    elif maker.about.issued:
        maker.note(issued=time.time())
    put(files := maker.read(), vault.login.tokens["api_key"], key)
    maker.write(files)
    return with_content(reply, content | {field: maker.placeholders(maker.tokens())["api_key"]})


def _revoke(vault: Vault, request: Request, send: Send) -> Reply:
    fields = dict(parse_qsl(request.target.partition("?")[2])) | fields_of(request)
    if not (placeholder := Placeholder.parse(fields.get("token"))):
        return send(request)
    with vault.locked():
        saved = vault.find(placeholder)
        if saved and saved.name != SHARED:
            return _revoked(vault, saved, request, fields, send)
        write_whole(vault.held_revocation(), json.dumps(fields).encode(), 0o600)  # until the user agrees
        return Reply.of(200, {})


def _revoked(vault: Vault, saved: Saved, request: Request, fields: Json, send: Send) -> Reply:
    tokens = saved.tokens()
    vault.remove(saved)
    if not (token := tokens.get("refresh_token") or tokens.get("access_token")):
        return Reply.of(200, {})
    return send(with_fields(request, fields, token=token))


def _sync(vault: Vault, request: Request, send: Send, migrates: bool) -> Reply:
    """The shim's own request. It is also the gateway's chance to revoke what the user has signed out."""
    asked = fields_of(request)
    with vault.locked():
        for saved in vault.own():
            if fields := saved.about.revoke:
                host, _, path = vault.login.revoke_url.partition("/")
                headers = Headers([("Host", host), ("Content-Type", "application/json")])
                held = replace(request, host=host, target=f"/{path}", headers=headers, secrets={})
                with suppress(Refusal):  # the agents, too, sign out whether or not the provider hears of it
                    _revoked(vault, saved, held, fields, send).body.read()
        return Reply.of(200, login_exchange.answer(vault, asked, request.secrets, migrates))


def route_of(request: Request) -> str:
    """HOST/PATH, in the one spelling of all that a server may take for it."""
    return request.host + posixpath.normpath(re.sub(r"[/\\]+", "/", unquote(request.path).lower()))


def fields_of(request: Request) -> Json:
    """Of a body in JSON, or of a form."""
    if len(body := request.body.read()) > MAX_FILE_BYTES // 4:
        raise Refusal(413, "that is too large for a login")
    try:
        fields = json.loads(body) if body.lstrip().startswith(b"{") else dict(parse_qsl(body.decode()))
    except (ValueError, RecursionError):
        return {}
    return dict(fields)


def with_fields(request: Request, fields: Json, **real: str) -> Request:
    # So that the reply is scrubbed of them. By a name that the sandbox cannot have put in a header.
    request.secrets.update({f"{MARK}{os.urandom(8).hex()}": token for token in real.values()})
    encode = urlencode if "urlencoded" in request.headers.get("content-type") else json.dumps
    return replace(request, body=Body(encode(fields | real).encode()), timeout=_TIMEOUT_S)


def content_of(reply: Reply) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(content := json.loads(reply.body.read()), dict):
            return content
    raise Refusal(502, "the provider's reply may hold a token, and is not JSON")


def with_content(reply: Reply, content: Json) -> Reply:
    return replace(reply, body=Body(json.dumps(content).encode()))
