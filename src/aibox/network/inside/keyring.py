"""The gateway's hook for the keys and tokens that an agent of many providers has saved in a project.

The agent's shim hands each over as it appears (agents/inside/keyring.py), for a placeholder that outlasts
every refresh. No other project gets them, so there is no account to compare and nothing to ask the user.
"""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from aibox.agents.inside import vault
from aibox.agents.inside.keyring import MARK, PLACEHOLDER, SYNC_PATH
from aibox.agents.inside.settings import read
from aibox.core.files import remove_tree, write_whole
from aibox.network.inside import logins
from aibox.network.inside.exchange import Reply, Request, Send
from aibox.network.inside.messages import Json, Refusal
from aibox.network.inside.tenant import demand
from aibox.store import layout

FOLDER = f"{layout.SECRETS}/_keyring"  # no agent has that name
_ISSUED = ("access_token", "refresh_token", "id_token", "token", "key", "api_key", "raw_key")
_MOST_LOGINS = 100


@dataclass(frozen=True)
class Kept:
    """One provider's login. It lies where `vault.forget` finds it."""

    name: str
    sandbox: str
    agent: str
    hosts: list[str]
    tokens: dict[str, str]  # by their names in a token reply

    def save(self, store: Path) -> None:
        write_whole(store / FOLDER / self.name / vault.ABOUT, json.dumps(asdict(self)).encode(), 0o600)

    def placeholders(self) -> dict[str, str]:
        return {kind: f"{vault.public_part(it)}{MARK}{self.name}-{kind}" for kind, it in self.tokens.items()}


def handle(request: Request, send: Send, options: Json) -> Reply:
    try:
        if request.target == SYNC_PATH:
            with vault.locked(request.store / FOLDER):
                return _sync(request, options["hosts"])
        if logins.route_of(request) in options["issuers"]:
            return _issue(request, send)
        _lend(request)
        return send(request)
    except OSError as error:
        raise Refusal(503, f"the gateway cannot use the store's logins: {error.strerror or error}") from None


def _load(store: Path, name: str) -> Kept | None:
    fields = read(store / FOLDER / name / vault.ABOUT)
    return Kept(**fields) if fields else None


def _find(request: Request, text: object) -> tuple[Kept, str] | None:
    """The login and the token that a placeholder stands for, if they may go where the request does."""
    found = PLACEHOLDER.search(text) if isinstance(text, str) else None
    if found and (kept := _load(request.store, found["name"])) and found["kind"] in kept.tokens:
        return (kept, kept.tokens[found["kind"]]) if request.host in kept.hosts else None
    return None


def _lend(request: Request) -> Kept | None:
    """Have the placeholder in a header swapped as the request is sent."""
    kept = None
    for word in (word for _, value in request.headers.fields if MARK in value for word in value.split()):
        if found := _find(request, word):
            kept, request.secrets[word] = found
    return kept


def _issue(request: Request, send: Send) -> Reply:
    """A refresh, or a key that a login mints. With no placeholder it is some other program's."""
    fields = logins.fields_of(request)
    if not (found := _find(request, fields.get("refresh_token"))) and not _lend(request):
        return send(request)
    with vault.locked(request.store / FOLDER):
        if not (kept := (found and _load(request.store, found[0].name)) or _lend(request)):
            return send(request)  # it was signed out meanwhile
        receipt = request.store / FOLDER / kept.name / "reply"
        if earlier := read(receipt):  # the last gateway ended before it could save this
            kept = _saved(request.store, kept, earlier)
        if found := _find(request, fields.get("refresh_token")):
            kept.save(request.store)  # on a full disk, fail while the old token is still good
            request = replace(logins.with_fields(request, fields, refresh_token=found[1]), receipt=receipt)
        if (reply := send(request)).status // 100 != 2:
            return reply
        content = logins.content_of(reply)
        placeholders = _saved(request.store, kept, content).placeholders()
    return logins.with_content(reply, {key: placeholders.get(key, it) for key, it in content.items()})


def _saved(store: Path, kept: Kept, reply: Json) -> Kept:
    issued = {kind: token for kind in _ISSUED if isinstance(token := reply.get(kind), str) and token}
    (kept := replace(kept, tokens=kept.tokens | issued)).save(store)
    (store / FOLDER / kept.name / "reply").unlink(missing_ok=True)
    return kept


def _sync(request: Request, known: list[str]) -> Reply:
    """The shim's own request. It names the hosts that its agent may use, or else what the file holds now."""
    placeholders = []
    match logins.fields_of(request):
        case {"hosts": [*hosts]}:
            demand(request.store, request.sandbox, [host for host in known if host in hosts])
        case {"agent": str(agent), "new": [*new], "used": [*used]} if all(map(_is_login, new)):
            placeholders = [kept.placeholders() for kept in _keep(request, agent, new, used)]
        case _:
            raise Refusal(400, "that is no list of logins")
    return Reply.of(200, {"state": "private", "placeholders": placeholders})


def _keep(request: Request, agent: str, new: list[Json], used: list[object]) -> list[Kept]:
    """Save the new logins. Those that are neither new nor used were signed out."""
    store, result = request.store, []
    found = (_load(store, folder.name) for folder in (store / FOLDER).iterdir())
    own = [kept for kept in found if kept and kept.sandbox == request.sandbox]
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
        case {"hosts": [*hosts], "tokens": dict(tokens), **rest} if not rest and tokens.keys() <= {*_ISSUED}:
            return all(
                isinstance(it, str) and it.isascii() and it.isprintable() for it in (*hosts, *tokens.values())
            )
    return False
