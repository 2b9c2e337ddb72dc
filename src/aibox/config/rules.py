"""What each setting's value must be. pydantic is slow to import, so this is loaded only to check one."""

import re
import sys
from binascii import crc32
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from pathlib import PurePosixPath
from typing import Annotated, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    create_model,
)

from aibox.config.model import DEFAULTS, INHERITED, InvalidValue, Settings, Values, parse_bytes
from aibox.core import host_rules, tool
from aibox.core.agent import Agent, builtin_table
from aibox.core.arguments import AGENT_NAMES
from aibox.core.text import did_you_mean

SOURCES = (__file__, host_rules.__file__, tool.__file__)  # a change to one may make a good value bad
_AGENT_KEYS = [key.name for key in fields(Agent) if key.name not in ("name", "folder")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def check(values: Mapping[str, object]) -> Values:
    """The values as `Settings` holds them."""
    try:
        model = _model().model_validate(values)
    except ValidationError as error:
        raise InvalidValue(*explain(error)) from error
    return {key: getattr(model, key) for key in values}


def as_json(settings: Settings) -> Values:
    return _model().model_construct(**vars(settings)).model_dump(mode="json")


def meanings() -> dict[str, str]:
    return {key: annotation.__metadata__[-1] for key, annotation in _annotations().items()}


def _annotations() -> Values:
    return get_type_hints(Settings, localns={"rules": sys.modules[__name__]}, include_extras=True)


@cache
def _model() -> type[Table]:
    keys: Values = {key: (annotation, DEFAULTS[key]) for key, annotation in _annotations().items()}
    return create_model("Settings", __base__=Table, **keys)


def explain(error: ValidationError) -> tuple[list[str], str]:
    """The keys that lead to the first problem, and the problem in words."""
    problem = error.errors()[0]
    keys = [part for part in problem["loc"] if isinstance(part, str) and "[" not in part]
    name, given = ".".join(keys), problem["input"]
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        nearest = did_you_mean(keys[-1], [*DEFAULTS, "projects"]) if len(keys) == 1 else ""
        return keys, f"there is no setting {name}. {nearest}".strip()
    example = '["example.com"]' if keys[-1:] == ["secrets"] else '"value"'  # no secret belongs in the file
    wording = {
        "tuple_type": "should be a list, in square brackets",
        "dict_type": f"should be a table, such as {{ NAME = {example} }}",
        "dataclass_type": "should be a table",
        "missing": "is missing",
        **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "should be a whole number"),
        **dict.fromkeys(("float_parsing", "float_type"), "should be a number"),
        **dict.fromkeys(("bool_parsing", "bool_type"), "should be true or false"),
        "string_type": "should be one piece of text, in quotes",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, ").removeprefix("Input "))
    if "env" in keys or isinstance(given, dict):  # a value there may be a secret
        return keys, f"{name} {wording}"
    return keys, f"{name} {wording} (got {repr(given)[:60]})"


def _full_path(path: str) -> str:
    if not path.startswith(("/", "~")) or "\0" in path:
        raise ValueError("should be a full path, which starts with / or ~")
    return path


def _in_project(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or text.startswith("~/") or ".." in path.parts or "\0" in text:
        raise ValueError('should be a path from the top of the project, such as "docs/legal"')
    if "*" in text:
        raise ValueError("should be one path, since only `hide` takes patterns")
    return str(path)


def _in_home(text: str) -> str:
    path = PurePosixPath(_expand_home(text))
    if path.parts[:1] != ("~",) or len(path.parts) < 2 or ".." in path.parts or "\0" in text:
        raise ValueError('should be a path in your home, such as "~/.zshrc"')
    return str(path)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be empty")
    return text


def _private_folder(path: str) -> str:
    if path == "." or PurePosixPath(path).parts[0] == ".git":
        raise ValueError('should be a folder of dependencies or builds, such as "node_modules"')
    return path


def _pattern(text: str) -> str:
    from pathspec import GitIgnoreSpec

    if text.lstrip("!").startswith(("~/", "./", "../")):
        raise ValueError('should be a pattern from the top of the project, such as "/config/keys" or "*.pem"')
    try:
        [pattern] = GitIgnoreSpec.from_lines([text]).patterns
    except ValueError:
        pattern = None
    # As in .gitignore, a comment or a broken pattern would match nothing, and nobody would know.
    if pattern is None or pattern.include is None or "\n" in text or "\0" in text:
        raise ValueError('should be one gitignore pattern, such as ".env*"')
    return text


class Extra(Table):
    path: Annotated[str, AfterValidator(_full_path)]
    write: StrictBool = False


def _mount_table(value: object) -> object:
    if not isinstance(value, str | dict | Extra):
        raise ValueError('should be a path, or a table such as { path = "~/out", write = true }')
    return {"path": value} if isinstance(value, str) else value


def _allowed_host(text: str) -> str:
    return text if text == INHERITED else host_rules.entry(text)


def _secret_host(text: str) -> str:
    if text.strip().lower() in host_rules.PRESETS:
        raise ValueError("should be a host, and not a preset")
    return str(host_rules.Rule.parse(text))


def _memory(text: str) -> str:
    if not 16 * 2**20 <= parse_bytes(text) < 2**50:
        raise ValueError('should be at least "16m", with its unit, as in "8g"')
    return text


def _package(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+(:\w+)?([=/][\w.+:~-]+)?", name):
        raise ValueError("should be the name of one apt package")
    return name


def _devcontainer(value: object) -> object:
    if isinstance(value, str) and value.endswith(".json"):
        return _in_project(value)
    if not isinstance(value, bool):
        raise ValueError("should be true, false, or the path of a devcontainer.json")
    return value


def _image(name: str) -> str:
    host = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?/)?"
    path = r"[a-z0-9]+(?:[._/-]+[a-z0-9]+)*"
    if name and not re.fullmatch(rf"{host}{path}(?::\w[\w.-]*)?(?:@sha256:[0-9a-f]{{64}})?", name, re.ASCII):
        raise ValueError('should be the name of an image, as `docker pull` takes it, such as "python:3.13"')
    return name


def _oci_runtime(name: str) -> str:
    if not re.fullmatch(r"(\w[\w.-]*)?", name, re.ASCII):
        raise ValueError('should be the name that the engine knows it by, such as "runsc"')
    return name


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("should be a variable's name")
    return name


def _repository(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+(:\d+)?(/[a-z0-9][a-z0-9._-]*)+", name):
        raise ValueError("should be a host and a name with no tag, such as registry.example.com/me/aibox")
    return name


def _expand_home(path: str) -> str:
    """People write $HOME as they would in a shell."""
    return re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", path)


def _as_text(value: object) -> object:
    """People write PORT = 3000 and CI = true."""
    return str(value).lower() if isinstance(value, int | float) else value


def _version_text(value: object) -> object:
    if isinstance(value, float):  # TOML reads 1.20 as 1.2
        raise ValueError('should be in quotes, such as "1.20"')
    return str(value) if type(value) is int else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _not_a_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _agent_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", name):
        raise ValueError('should be a command\'s name in lower case, such as "my-agent"')
    return name


def _with_defaults(tables: object) -> object:
    if not isinstance(tables, dict):
        raise ValueError("should hold a table for each agent, such as [agents.mine]")
    return {
        name: _agent_record(name, table) if isinstance(table, dict) else table
        for name, table in tables.items()
    }


def _agent_record(name: str, table: dict[str, object]) -> dict[str, object]:
    if unknown := next((key for key in table if key not in _AGENT_KEYS), None):
        raise ValueError(f"has no key {name}.{unknown}. {did_you_mean(unknown, _AGENT_KEYS)}".strip(". "))
    shipped = builtin_table(name) if name in AGENT_NAMES else {}
    record = {**shipped, **table, "name": name}
    # Another package is installed beside the old one, which running agents still use.
    program = [record.get(key) for key in ("package", "command")]
    if program != [shipped.get(key) for key in ("package", "command")]:
        record["folder"] = f"{name}.{crc32(ascii(program).encode()):08x}"
    return record


Number = BeforeValidator(_not_a_bool)
Dollars = Annotated[float, Number, Field(ge=0, le=1e6)]


class Price(Table):
    """For a million tokens. Cached ones cost as input does, unless they have a price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


def _price_table(value: object) -> object:
    if not isinstance(value, dict | Price):
        raise ValueError("should be a table such as { input = 3, output = 15 }")
    if isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values()):
        raise ValueError('is only a part of the name: one with a dot needs quotes, as in "gpt-5.5"')
    return value


NodeVersion = Annotated[int, Number, Field(ge=18, le=99)]
Cpus = Annotated[float, Number, Field(ge=0.01, le=4096)]
Pids = Annotated[int, Number, Field(ge=64, le=2**22)]
HostPort = Annotated[int, Number, Field(ge=2, le=65535)]
Port = Annotated[int, Number, Field(ge=1, le=65535)]

Text = Annotated[str, BeforeValidator(_as_text), Field(pattern=r"^[^\x00]*$")]
Line = Annotated[str, Field(pattern=r"^[^\x00]+$")]
Memory = Annotated[Text, AfterValidator(_memory)]
Variable = Annotated[str, AfterValidator(_variable)]

OciRuntime = Annotated[str, AfterValidator(_oci_runtime)]
Image = Annotated[str, AfterValidator(_image)]
DevContainer = Annotated[bool | str, BeforeValidator(_devcontainer)]
Package = Annotated[str, AfterValidator(_package)]
ToolName = Annotated[str, AfterValidator(tool.tool_name)]
ToolVersion = Annotated[str, BeforeValidator(_version_text), AfterValidator(tool.tool_version)]
StorageClass = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]*$")]
Repository = Annotated[str, AfterValidator(_repository)]

AgentName = Annotated[str, AfterValidator(_agent_name)]
Agents = Annotated[dict[AgentName, Agent], BeforeValidator(_with_defaults)]
ModelPrice = Annotated[Price, BeforeValidator(_price_table)]

Folder = Annotated[Text, Field(min_length=1), AfterValidator(_expand_home)]
FullPath = Annotated[Text, AfterValidator(_full_path)]
HomePath = Annotated[str, AfterValidator(_in_home)]
ProjectPath = Annotated[str, AfterValidator(_not_blank), AfterValidator(_in_project)]
PrivatePath = Annotated[ProjectPath, AfterValidator(_private_folder)]
HidePattern = Annotated[str, AfterValidator(_pattern)]
ExtraMount = Annotated[Extra, BeforeValidator(_mount_table)]

AllowedHost = Annotated[str, AfterValidator(_allowed_host)]
DeniedHost = Annotated[str, AfterValidator(host_rules.entry)]
SecretHosts = Annotated[
    tuple[Annotated[str, AfterValidator(_secret_host)], ...], Field(min_length=1), BeforeValidator(_as_list)
]
