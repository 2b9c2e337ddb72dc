"""An agent's real logins in the store, and the placeholders that stand for them. No sandbox runs this.

The shared login lies in the agent's own format, as a sandbox without `inject_keys` mounts it. Each sign-in
starts as a login of that sandbox's own, in the same format, and may then take the shared one's place.
Those are in `shared/secrets/AGENT/`, whose `flock` is held for every change to that agent's logins:

    24 HEX DIGITS/    one sign-in, whose placeholders carry that name. `about.json` says whose it is
    SANDBOX.revoke    a request to revoke the shared login, which waits for the user. It holds no token
    SANDBOX.seen      that home's real tokens, and its links to the shared ones, have become placeholders
"""

import fcntl
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from aibox.agents.inside.login_files import MARK, Files, get, put, tokens_in, with_part
from aibox.agents.inside.settings import Json, Unreadable, parse_login, read
from aibox.core.agent import Agent, Login
from aibox.core.files import folder_beneath, open_beneath, remove_tree, write_whole
from aibox.core.names import hash6
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

SHARED = "shared"
MAX_FILE_BYTES = 1 << 20
_MAX_OWN = 8  # for each sandbox. Sign-ins that no agent saved would pile up
_REWRITE_TIMEOUT_S = 1
_STALE_LOCK_S = 20
ABOUT = "about.json"
KEYRING = f"{layout.SECRETS}/_keyring"  # see network/inside/keyring.py. No agent has that name
_PLACEHOLDER = re.compile(rf"{MARK}({SHARED}|[0-9a-f]{{24}})-([a-z_]+)-([0-9a-f]{{12}})$")
# What agents read from a token, and is no secret: a JWT less its signature, a key's kind, Copilot's server.
_PUBLIC_PART = re.compile(
    r"^(eyJ[\w-]+\.eyJ[\w-]+\.|sk-(ant-[a-z]+\d\d-)?|gh[ou]_|github_pat_)|(?<=;)proxy-ep=[\w.-]+;"
)


@dataclass(frozen=True)
class Placeholder:
    login: str  # SHARED, or the name of a sandbox's own
    kind: str  # a key of the record's `tokens`
    version: str  # changes with each refresh

    @classmethod
    def parse(cls, text: object) -> "Placeholder | None":
        found = _PLACEHOLDER.search(text) if isinstance(text, str) else None
        return cls(*found.groups()) if found else None


@dataclass
class About:
    """What aibox knows of a sandbox's own login."""

    sandbox: str = ""
    issued: float = 0  # when the provider last gave it a token. A login that was typed in has 0
    used: bool = False  # the agent has saved it
    private: bool = False  # it is not to be shared
    revoke: Json | None = None  # it is signed out, and this request has yet to tell the provider


class Saved:
    """One login, in a folder."""

    def __init__(self, login: Login, folder: Path, name: str) -> None:
        self.login, self.folder, self.name = login, folder, name

    def file(self, name: str) -> Json:
        """A sandbox without `inject_keys` may be rewriting it, or have put a link in its place."""
        deadline = time.monotonic() + _REWRITE_TIMEOUT_S
        while True:
            try:
                with open_beneath(self.folder, name) as file:
                    return parse_login(file.read(MAX_FILE_BYTES))
            except PermissionError:
                raise
            except OSError:
                return {}
            except Unreadable:
                if time.monotonic() > deadline:
                    return {}
                time.sleep(0.02)

    def read(self) -> Files:
        return {name: self.login.part(self.file(name)) for name in self.login.files}

    def write(self, files: Files) -> None:
        _make_folder(self.folder)
        for name in self.login.files:
            if whole := with_part(self.login, self.file(name), files.get(name, {})):
                write_whole(self.folder / name, json.dumps(whole, indent=2).encode(), 0o600)
            else:
                (self.folder / name).unlink(missing_ok=True)

    def tokens(self) -> dict[str, str]:
        return tokens_in(self.login, self.read())

    def placeholders(self, tokens: dict[str, str]) -> dict[str, str]:
        version = version_of(tokens)
        return {
            kind: f"{public_part(real)}{MARK}{self.name}-{kind}-{version}" for kind, real in tokens.items()
        }

    def masked(self) -> Files:
        """Its files as a sandbox gets them."""
        files = self.read()
        for kind, placeholder in self.placeholders(tokens_in(self.login, files)).items():
            put(files, self.login.tokens[kind], placeholder)
        return files

    def account(self) -> list[Any]:
        files = self.read()
        return [get(files, path) for path in self.login.account]

    def label(self) -> str:
        """Whose it is, for a question. Only the provider's word counts, and not that of a sandbox."""
        if (self.name == SHARED or self.about.issued) and isinstance(email := self.account()[0], str):
            return email
        return f"a key that ends in {next(iter(self.tokens().values()), '')[-4:]}"

    @property
    def about(self) -> About:
        return About(**self.file(ABOUT))

    def note(self, **facts: Any) -> None:
        if (about := asdict(self.about)) != about | facts:
            write_whole(self.folder / ABOUT, json.dumps(about | facts).encode(), 0o600)

    @contextmanager
    def agents_lock(self) -> Iterator[None]:
        """Keep an agent that has the shared folder mounted from refreshing, by its own kind of lock."""
        if not (self.login.lock and self.name == SHARED):
            yield
            return
        lock, deadline = self.folder / self.login.lock, time.monotonic() + _STALE_LOCK_S
        while time.monotonic() < deadline:
            with suppress(FileExistsError):
                lock.mkdir()
                break
            with suppress(FileNotFoundError):  # its holder keeps touching it, unless that was killed
                if lock.lstat().st_mtime < time.time() - _STALE_LOCK_S:
                    os.utime(lock, follow_symlinks=False)
                    break
            time.sleep(0.05)
        try:
            yield
        finally:
            with suppress(OSError):
                lock.rmdir()


def _make_folder(folder: Path) -> None:
    """With its parent's owner: a job is root, and the gateway is not."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        with folder_beneath(folder.parent, folder.name, make=True):
            pass


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    _make_folder(folder)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def public_part(token: str) -> str:
    found = _PUBLIC_PART.search(token)
    return found[0] if found else ""


def version_of(tokens: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(tokens, sort_keys=True).encode()).hexdigest()[:12]


class Vault:
    """One agent's logins, as one sandbox may use them. Every change needs `locked`."""

    def __init__(self, store: Path, agent: str, login: Login, sandbox: str, shares: bool = True) -> None:
        self.login, self.sandbox = login, sandbox
        self.folder = store / layout.SECRETS / agent
        self.shared = Saved(login, store / layout.login(agent), SHARED) if shares else None

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder)

    def find(self, placeholder: Placeholder) -> Saved | None:
        """A login that is gone has become the shared one, or has made way for it."""
        folder = self.folder / placeholder.login
        return Saved(self.login, folder, folder.name) if folder.is_dir() else self.shared

    def own(self) -> list[Saved]:
        """This sandbox's, the oldest first."""
        found = (
            Saved(self.login, about.parent, about.parent.name) for about in self.folder.glob(f"*/{ABOUT}")
        )
        mine = (saved for saved in found if saved.about.sandbox == self.sandbox)
        return sorted(mine, key=lambda saved: saved.folder.stat().st_mtime)

    def add(self, files: Files, **facts: Any) -> Saved:
        for unused in [saved for saved in self.own() if not saved.about.used][:-_MAX_OWN]:
            self.remove(unused)
        name = os.urandom(12).hex()
        saved = Saved(self.login, self.folder / name, name)
        _make_folder(saved.folder)
        saved.note(sandbox=self.sandbox, private=self.shared is None, **facts)
        saved.write(files)
        return saved

    def remove(self, saved: Saved) -> None:
        remove_tree(saved.folder)

    def share(self, saved: Saved) -> None:
        if self.shared:
            self.shared.write(saved.read())
            self.remove(saved)

    def receipt(self, saved: Saved) -> Path:
        """Where the reply to a refresh waits to be saved. It is named for the tokens that it replaces."""
        return self.folder / f"{version_of(saved.tokens())}.reply"

    def held_revocation(self) -> Path:
        """Where the request waits with which this sandbox's agent tried to sign the shared login out."""
        return self.folder / f"{self.sandbox}.revoke"


# Jobs, with which the host carries out the user's answer.


@dataclass(frozen=True)
class Choice:
    shared: str | None  # whose the shared login is
    own: str | None  # whose this sandbox's new login is
    name: str  # of that login


@contextmanager
def _vault(job: Job, record: dict[str, Any], sandbox: str) -> Iterator[tuple[Vault, Saved]]:
    agent = Agent.from_table(record)
    assert agent.login
    vault = Vault(job.root, agent.name, agent.login, sandbox)
    assert vault.shared
    with opened(job.root), vault.locked():
        yield vault, vault.shared


def choice(job: Job, record: dict[str, Any], sandbox: str) -> Choice:
    with _vault(job, record, sandbox) as (vault, shared):
        current = shared.label() if shared.tokens() else None
        for saved in reversed(vault.own()):
            if saved.about.used and not saved.about.private:
                return Choice(current, saved.label(), saved.name)
        return Choice(current, None, "")


def decide(job: Job, record: dict[str, Any], sandbox: str, name: str, share: bool) -> None:
    with _vault(job, record, sandbox) as (vault, _):
        for saved in vault.own():
            if saved.name == name and share:
                vault.share(saved)
            elif saved.name == name:
                saved.note(private=True)


def sign_out(job: Job, record: dict[str, Any], sandbox: str) -> None:
    """A job has no network, so the gateway revokes the tokens at the sandbox's next sync."""
    with _vault(job, record, sandbox) as (vault, shared):
        files = shared.read()
        shared.write({})
        with suppress(FileNotFoundError):
            vault.add(files, revoke=json.loads(vault.held_revocation().read_bytes()))
            vault.held_revocation().unlink()


def bring_back(backup: Path, store: Path, project: str) -> None:
    """For a restore of one project: its keyrings' logins. Those that the store still has are newer."""
    for about in backup.glob(f"{KEYRING}/*/{ABOUT}"):
        name, data = about.relative_to(backup), b""
        with suppress(OSError, Unreadable), open_beneath(backup, name.as_posix()) as file:
            text = file.read(MAX_FILE_BYTES)
            data = text if str(parse_login(text).get("sandbox")).startswith(hash6(project)) else b""
        if data and not (store / name).exists():
            _make_folder((store / name).parent)
            write_whole(store / name, data, 0o600)


def forget(job: Job, sandbox: str) -> None:
    """Delete the logins of a sandbox whose home is gone."""
    with opened(job.root):
        for about in (job.root / layout.SECRETS).glob(f"*/*/{ABOUT}"):
            if (read(about) or {}).get("sandbox") == sandbox:
                remove_tree(about.parent)
        for held in (job.root / layout.SECRETS).glob(f"*/{sandbox}.revoke"):
            held.unlink(missing_ok=True)
