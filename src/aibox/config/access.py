"""The types of the settings that let things into a sandbox, and keep things out."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, StrictBool


def full_path(path: str) -> str:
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


def _some(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be empty")
    return text


def _part(path: str) -> str:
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


class Extra(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    path: Annotated[str, AfterValidator(full_path)]
    write: StrictBool = False


def _table(value: object) -> object:
    if not isinstance(value, str | dict | Extra):
        raise ValueError('should be a path, or a table such as { path = "~/out", write = true }')
    return {"path": value} if isinstance(value, str) else value


ExtraMount = Annotated[Extra, BeforeValidator(_table)]
HidePattern = Annotated[str, AfterValidator(_pattern)]
ProjectPath = Annotated[str, AfterValidator(_some), AfterValidator(_in_project)]
PrivatePath = Annotated[ProjectPath, AfterValidator(_part)]
Share = Literal["gh", "ssh"]
