"""An agent's record: what aibox knows about a coding agent, as data.

A built-in agent's record is `agents/inside/NAME/record.toml`. A sandbox gets its records from the Plan.
The fields of `Agent` are its keys, and those of a table `[agents.NAME]` in the config.
"""

import json
import re
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from aibox.core import inside
from aibox.core.arguments import AGENT_NAMES, record_file

RECORDS = "AIBOX_AGENTS"  # the variable in which they reach a sandbox

_PACKAGE = re.compile(
    r"npm:(@[\w.-]+/)?\w[\w.-]*(@[\w.^~<>=*+ -]+)?|pypi:\w[\w.-]*([\[<>=!~ ][\w.,*<>=!~\] -]+)?"
)


@dataclass(frozen=True)
class Api:
    """The agent's model API, for `inject_keys` and `--capture`."""

    base_variable: str = ""  # the variable that overrides the base URL
    hosts: tuple[str, ...] = ()  # that get the keys, unless there is a base URL
    keys: tuple[str, ...] = ()  # the variables that hold one
    headers: str = ""  # a variable with a header on each line, which may hold a key
    requests: tuple[str, ...] = ()  # path suffixes of model requests

    # Of a cloud, whose hosts may hold $VARIABLES.
    variables: tuple[str, ...] = ()  # prefixes of the host variables that it needs
    others: tuple[str, ...] = ()  # variables that hand in credentials which the gateway cannot keep
    advice: str = ""  # for a user who gives neither those nor a key


@dataclass(frozen=True)
class Login:
    """The agent's OAuth login, so that the gateway can hold it.

    A path leads to a value, by words: the name of one of `files`, and then a key at each level.
    """

    hosts: tuple[str, ...]  # that get the real tokens
    token_url: str  # this and the next without "https://"
    revoke_url: str
    files: Mapping[str, str]  # JSON files: each one's name in the store, and its place in the home
    tokens: Mapping[str, str]  # the path of each secret, by its name in a token reply. A key is `api_key`
    account: tuple[str, ...]  # the paths that tell accounts apart. The first is shown to the user
    pages: tuple[str, ...] = ()  # where a sign-in begins: these open in the browser with no question
    keys: tuple[str, ...] = ()  # the keys that make the login, if the files hold more
    client: str = ""  # how its OAuth client's id begins, if other programs use the same endpoint

    # What else of a token reply is saved.
    fields: Mapping[str, str] = field(default_factory=dict)  # a path in the reply, and one in the files
    deadlines: Mapping[str, str] = field(default_factory=dict)  # seconds from now, saved as a time in ms
    scopes: str = ""  # the path of their list
    needed_scope: str = ""  # which no refresh may give up

    mints: Mapping[str, str] = field(default_factory=dict)  # a route that makes a key, and its reply's field
    lock: str = ""  # the folder that the agent makes beside its files while it refreshes
    mcp: str = ""  # the path of the logins to MCP servers, whose keys begin with "SERVER|"
    sign_in: tuple[str, ...] = ()  # the arguments that do that
    sign_out: tuple[str, ...] = ()

    # The account's connectors, such as mail: parts of their URLs, and what tells the agent to do without.
    connectors: tuple[str, ...] = ()
    no_connectors_env: Mapping[str, str] = field(default_factory=dict)
    no_connectors_flags: tuple[str, ...] = ()

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Login":
        return cls(**_with_tuples(table))

    def part(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """What of a file belongs to the login."""
        return {key: value for key, value in content.items() if key in self.keys or not self.keys}


@dataclass(frozen=True)
class Keyring:
    """A file in which the agent saves a login for each provider, so that the gateway can hold those.

    An entry has its tokens as `key`, `token`, `access` or `refresh`.
    """

    file: str  # JSON, in the home
    hosts: Mapping[str, tuple[str, ...]]  # that get an entry's tokens, by a glob of its name
    table: str = ""  # the key that has the entries, if they are not at the top
    issuers: tuple[str, ...] = ()  # each HOST/PATH that gives new tokens for these

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Keyring":
        return cls(**_with_tuples({**table, "hosts": _with_tuples(table["hosts"])}))

    @property
    def all_hosts(self) -> list[str]:
        return sorted({host for hosts in self.hosts.values() for host in hosts})


@dataclass(frozen=True)
class McpKeyring:
    """The same for its logins to MCP servers, where each entry names its own server."""

    file: str  # or a folder, in which the files NAME.json and NAME.*.json make one entry
    table: str = ""
    lock: str = ""  # in the home: the folder that the agent makes while it writes the file
    flock: str = ""  # or the file that it locks


@dataclass(frozen=True)
class Agent:
    """Paths are relative to the home, unless a comment says otherwise."""

    name: str  # its command in a sandbox
    package: str  # "npm:NAME" or "pypi:NAME", with a version if need be
    folder: str = ""  # of the agents' slice, in which it is installed. By default, the name
    title: str = ""  # by default, the name
    command: str = ""  # which of the package's programs to run. By default its only one, or else `name`

    # Each of these two is left out if the user gives its first option.
    flags: tuple[str, ...] = ()  # added at every start
    yolo: tuple[str, ...] = ()  # added for `--yolo`
    mode_options: tuple[str, ...] = ()  # its options that conflict with `yolo`, and so replace it
    flags_after: tuple[str, ...] = ()  # first arguments that those must follow
    subcommands: tuple[str, ...] = ()  # first arguments with which aibox adds nothing
    resume: tuple[str, ...] = ()  # the arguments before a conversation's id
    allow_keys: str = ""  # what to press when it asks for a permission: to grant that once
    deny_keys: str = ""  # and to refuse it
    prompt: tuple[str, ...] = ()  # the arguments before a first prompt, after which it stays open

    env: Mapping[str, str] = field(default_factory=dict)  # set for its process. $INSTALLED is its folder
    variables: tuple[str, ...] = ()  # prefixes of host variables that enter every run. `!PREFIX` excludes
    hosts: tuple[str, ...] = ()  # always on the allowlist
    # It works without these, so aibox does not suggest allowing them. Work may need the second kind too,
    # so those are suggested if they are refused after its first 20 seconds.
    telemetry_hosts: tuple[str, ...] = ()
    startup_hosts: tuple[str, ...] = ()
    api: Api | None = None
    clouds: Mapping[str, Api] = field(default_factory=dict)  # other APIs, by the variable that turns each on

    # With these three, every sandbox can read and write the real login.
    login_variable: str = ""  # a variable that moves its login, which is pointed at the shared folder
    login_files: tuple[str, ...] = ()  # or else: the files that become links into the shared folder
    logout: tuple[str, ...] = ()  # the arguments that delete those files
    login: Login | None = None  # with `inject_keys`, this takes the place of those three
    keyring: Keyring | None = None  # with `inject_keys`, for logins that are one project's own
    mcp_keyring: McpKeyring | None = None  # counts only beside `login` or `keyring`

    note: str = ""  # the file of instructions that gets aibox's note
    files: Mapping[str, str] = field(default_factory=dict)  # written at each start: their paths and texts
    history: tuple[str, ...] = ()  # the folders that hold its conversations
    transient: tuple[str, ...] = ()  # what a new workspace does not inherit
    scratch: tuple[str, ...] = ()  # absolute globs of its temporary folders
    secrets: tuple[str, ...] = ()  # in the host's home: what no sandbox may be given
    project_settings: tuple[str, ...] = ()  # globs in a project: files that can make it run a command
    system_settings: tuple[str, ...] = ()  # absolute: an organisation's settings, which bwrap never masks

    # The user's set-up, which the profile takes from the host's home.
    setup_files: tuple[str, ...] = ()  # files and folders to copy. The last part may have one `*`
    setup_settings: tuple[str, ...] = ()  # JSON or TOML files, which are merged key by key
    setup_plugins: tuple[str, ...] = ()  # folders of installed packages, whose references are not followed
    setup_skip: tuple[str, ...] = ()  # globs of dotted keys: settings that would not work in a sandbox
    setup_private: tuple[str, ...] = ()  # what never comes, even if a setting names it. Nor does auth.json
    setup_moved: Mapping[str, str] = field(default_factory=dict)  # a host variable, and the folder it moves

    def __post_init__(self) -> None:
        if not _PACKAGE.fullmatch(self.package):
            raise ValueError('should have a package that is written like "npm:my-agent" or "pypi:my-agent"')
        in_home = (
            *self.login_files,
            *self.history,
            *self.transient,
            *self.secrets,
            *self.setup_private,
            *filter(None, [self.note, *(it.file for it in (self.keyring, self.mcp_keyring) if it)]),
        )
        for path in (*in_home, *self.files, *self.setup_files, *self.setup_settings, *self.setup_plugins):
            if path.startswith(("/", "~", "$")) or {"..", ".", ""} & {*path.rstrip("/").split("/")}:
                raise ValueError(f'should name {path!r} from the top of the home, as in ".my-agent/config"')
        if any(len(prefix.removeprefix("!")) < 2 for prefix in self.variables):
            raise ValueError('should have `variables` that are prefixes of names, such as "MY_AGENT_"')
        if len({PurePosixPath(path).name for path in self.login_files}) < len(self.login_files):
            raise ValueError("keeps its login_files in one folder, so their names should differ")
        object.__setattr__(self, "title", self.title or self.name)
        object.__setattr__(self, "folder", self.folder or self.name)

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Agent":
        """From TOML or JSON that is aibox's own. The types of its values are not checked."""
        values = _with_tuples(table)
        if api := values.get("api"):
            values["api"] = Api(**_with_tuples(api))
        values["clouds"] = {name: Api(**_with_tuples(api)) for name, api in values.get("clouds", {}).items()}
        if login := values.get("login"):
            values["login"] = Login.from_table(login)
        if keyring := values.get("keyring"):
            values["keyring"] = Keyring.from_table(keyring)
        if keyring := values.get("mcp_keyring"):
            values["mcp_keyring"] = McpKeyring(**keyring)
        return cls(**values)

    @property
    def apis(self) -> list[Api]:
        return [*filter(None, [self.api]), *self.clouds.values()]

    @property
    def registry(self) -> str:
        return self.package.partition(":")[0]

    @property
    def requirement(self) -> str:
        return self.package.partition(":")[2]

    @property
    def package_name(self) -> str:
        return re.split(r"(?!^)[@\[<>=!~ ]", self.requirement)[0]

    @property
    def mounts_login(self) -> bool:
        """A folder that all sandboxes can write is a way between them, so no other agent gets one."""
        return not self.login and bool(self.login_variable or self.login_files)

    @property
    def login_folder(self) -> str:
        return f"{inside.LOGINS}/{self.name}"

    @property
    def program(self) -> str:
        return f"{inside.AGENTS}/{self.folder}/current/bin/{self.name}"

    def variables_in(self, installed: str) -> dict[str, str]:
        """`env`, for the version in that folder."""
        return {name: value.replace("$INSTALLED", installed) for name, value in self.env.items()}


def _with_tuples(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}


def builtin_table(name: str) -> dict[str, Any]:
    import tomllib  # here, since the shim and most jobs never read these files

    return tomllib.loads(Path(record_file(name)).read_text("utf-8"))


@cache
def builtin_agents() -> Mapping[str, Agent]:
    return {name: Agent.from_table({"name": name, **builtin_table(name)}) for name in AGENT_NAMES}


def variable_prefixes(agents: Mapping[str, Agent]) -> tuple[str, ...]:
    return tuple(prefix for agent in agents.values() for prefix in agent.variables)


def records_text(agents: Iterable[Agent]) -> str:
    """The value of RECORDS in a plan. It is plain, so that a secret in it gets its placeholder."""
    return json.dumps({agent.name: asdict(agent) for agent in agents}, separators=(",", ":"))


def pack_records(text: str) -> str:
    """Its value in a run, where 20 kB would slow each exec by a tenth.

    The first line, a checksum and the names, is for aibox-enter.
    """
    body = b2a_base64(zlib.compress(text.encode()), newline=False)
    return f"{zlib.crc32(body):08x} {' '.join(json.loads(text))}\n{body.decode()}"


def unpack_records(packed: str) -> dict[str, Any]:
    """The table of each. Raises ValueError if they are damaged."""
    try:
        return dict(json.loads(zlib.decompress(a2b_base64(packed.partition("\n")[2]))))
    except zlib.error as error:
        raise ValueError(error) from error
