"""Find the dependency folders that the host made and that a sandbox cannot use. They become `private`.

Otherwise a package manager inside would take them for broken, and delete them.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from glob import iglob
from pathlib import Path

from aibox.config.folders import record_file
from aibox.context import Context
from aibox.core import inside
from aibox.core.files import beneath, open_beneath, write_whole
from aibox.core.plan import Plan
from aibox.core.text import listed

# On the project's file system, pnpm would make a store in the project, and uv would warn that it cannot link.
STORES = {"pnpm_config_store_dir": f"{inside.HOME}/.local/share/pnpm/store", "UV_LINK_MODE": "copy"}

MAX_DEPTH = 3
MAX_FOLDERS = 200

_VENVS = (".venv", "venv", "env")
_PYTHON_PROJECT = frozenset(("pyproject.toml", "setup.py", "requirements.txt", "Pipfile", *_VENVS))
_NODE_PROJECT = frozenset(("package.json", "node_modules"))
_PLATFORM_PACKAGE = re.compile(r"(.*\b)(darwin|win32|windows|linux)(?:musl)?-(?:x64|64|arm64|universal)\b")


@dataclass
class Unusable:
    folders: list[str] = field(default_factory=list)  # from the top of the project
    inputs: list[str] = field(default_factory=list)  # the paths whose change may change the answer


def find(project: str, is_inside: Callable[[str], bool]) -> Unusable:
    """`is_inside` tells whether the sandbox has a file or folder at an absolute path."""
    found, foreign = Unusable(), list[str]()
    for folder, names in _folders(project):
        if folder == project or names & _PYTHON_PROJECT:
            found.inputs += [f"{folder}/{name}/pyvenv.cfg" for name in _VENVS]
            venvs = (f"{folder}/{name}" for name in _VENVS if name in names)
            found.folders += [venv for venv in venvs if _lacks_its_python(project, venv, is_inside)]
        if folder == project or names & _NODE_PROJECT:
            found.inputs.append(modules := f"{folder}/node_modules")
            # The packages of a workspace link into the top's folder, and are installed with it.
            if _is_folder(modules) and (beneath(folder, foreign) or _is_foreign(project, modules, is_inside)):
                foreign.append(folder)
                found.folders.append(modules)
    found.folders = [os.path.relpath(folder, project) for folder in found.folders[:MAX_FOLDERS]]
    return found


def for_plan(context: Context, plan: Plan) -> Unusable:
    shown = [inside.HOME, *(mount.target for mount in plan.mounts if mount.mode != "hidden")]
    return find(
        plan.sandbox.project.path,
        lambda path: beneath(path, shown) or context.runtime.has_system_file(plan, path),
    )


def announce(context: Context, plan: Plan) -> None:
    """Name each folder once."""
    project = plan.sandbox.project.path
    record, told = record_file(context.folders, "dependencies", project), []
    with suppress(OSError, ValueError):
        told = json.loads(record.read_bytes())
    if new := [os.path.relpath(path, project) for path in plan.can_wait if path not in told]:
        names = listed(new, 3)
        context.ui.say(f"The sandbox cannot use your {names}, so it keeps its own, which starts empty.")
        write_whole(record, json.dumps([*told, *plan.can_wait]).encode())


def _folders(project: str) -> Iterator[tuple[str, set[str]]]:
    """The folders near the top, outermost first, with the names in each."""
    for folder, subfolders, files in os.walk(project):
        names = {*subfolders, *files}
        yield folder, names
        deepest = folder.count("/") - project.count("/") >= MAX_DEPTH
        own = (name for name in subfolders if name[0] != "." and name not in (*_VENVS, "node_modules"))
        subfolders[:] = [] if deepest else sorted(own)


def _lacks_its_python(project: str, venv: str, is_inside: Callable[[str], bool]) -> bool:
    lines = (line.partition("=") for line in _head(project, f"{venv}/pyvenv.cfg").splitlines())
    settings = {key.strip(): value.strip() for key, _, value in lines}
    if "home" not in settings:
        return False
    # By its version, since `python3` may be there and be another one.
    version = re.match(r"\d+\.\d+|", settings.get("version") or settings.get("version_info", ""))
    return not is_inside(f"{settings['home']}/python{version[0] if version else ''}")


def _is_foreign(project: str, modules: str, is_inside: Callable[[str], bool]) -> bool:
    def paths(*patterns: str) -> list[str]:
        return [path for pattern in patterns for path in iglob(pattern, root_dir=modules)]

    # pnpm refuses, or deletes, what was installed from another store.
    store = re.search(
        r'^\s*"?storeDir"?: [\'"]?(.+?)[\'",]*$', _head(project, f"{modules}/.modules.yaml"), re.M
    )
    if store and not is_inside(store[1]):
        return True
    packages = paths("*", "@*/*", ".pnpm/*")
    builds = [match.groups() for name in packages if (match := _PLATFORM_PACKAGE.match(name))]
    if "fsevents" in packages or any((package, "linux") not in builds for package, _ in builds):
        return True
    addons = (_head(project, f"{modules}/{path}", 4) for path in paths("*/build/Release/*.node"))
    return any(magic not in ("", "\x7fELF") for magic in addons)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _head(project: str, path: str, size: int = 2**22) -> str:
    """Nothing, for what is no plain file: a sandbox may have put it there."""
    try:
        with open_beneath(Path(project), os.path.relpath(path, project)) as file:
            return file.read(size).decode("utf-8-sig", "replace")
    except OSError:
        return ""
