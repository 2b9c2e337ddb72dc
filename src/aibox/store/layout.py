"""Layout 3: the names of things in the store, relative to its root."""

from aibox.core.names import Sandbox, hash6

VERSION = 3
MARKER = ".aibox-layout"
PATH_FILE = ".aibox-path"

PROJECTS = "projects"
PROFILE = "shared/profile"
AGENTS = "shared/agents"
TOOLS = "shared/tools"
CACHE = "cache"
SPARES = f"{CACHE}/work/spares"
SECRETS = "shared/secrets"  # no sandbox mounts it

# The gateway's working state. It belongs to this installation, and so to no backup.
GATEWAY = "gateway"
GATEWAY_PRIVATE = f"{GATEWAY}/private"
GATEWAY_GRANT, GATEWAY_LOGS = "grant", ("log.old.jsonl", "log.jsonl")  # among a sandbox's records
FOR_GATEWAY = (GATEWAY, "shared")  # all of `shared`, since a restore replaces the folders in it

# Listed one by one, because `~/.cache` also holds tokens, and results that cannot be downloaded again.
HOME_CACHES = (
    ".bun/install/cache",
    ".cache/Cypress",
    ".cache/composer",
    ".cache/deno",
    ".cache/electron",
    ".cache/go-build",
    ".cache/ms-playwright",
    ".cache/node-gyp",
    ".cache/node/corepack",
    ".cache/pip",
    ".cache/pnpm",
    ".cache/puppeteer",
    ".cache/uv",
    ".cache/yarn",
    ".cargo/registry",
    ".gradle/caches",
    ".local/share/claude/versions",
    ".npm/_cacache",
    ".npm/_npx",
    "go/pkg/mod",
)
# A workspace's own /tmp, /var/tmp, and folder around the project. They lie beside its `home` and `tree`.
SCRATCH = TMP, VAR_TMP, AROUND = "tmp", "var-tmp", "around"
DOCKER = "docker"


def login(agent: str) -> str:
    return f"shared/{agent}-login"


def gateway_slice(sandbox_id: str) -> str:
    """With the socket by which the gateway knows that sandbox."""
    return f"{GATEWAY}/sandboxes/{sandbox_id}"


def gateway_records(sandbox_id: str) -> str:
    return f"{GATEWAY_PRIVATE}/{sandbox_id}"


def project(path: str) -> str:
    return f"{PROJECTS}/{hash6(path)}"


def sandbox(path: str, workspace: str | None) -> str:
    """The folder that holds a sandbox's `home`, and a workspace's `tree`."""
    return f"{project(path)}/workspaces/{workspace}" if workspace else project(path)


def home(path: str, workspace: str | None = None) -> str:
    return f"{sandbox(path, workspace)}/home"


def home_of(place: Sandbox) -> str:
    return home(place.project.path, place.workspace)


def tree(path: str, workspace: str) -> str:
    return f"{sandbox(path, workspace)}/tree"


def spare(path: str) -> str:
    """The files of a project's last large copy, from which the next one starts."""
    return f"{SPARES}/{hash6(path)}"


def is_scratch(part: str) -> bool:
    return part.split("/")[2::2] in (["workspaces", name] for name in SCRATCH)


def private(path: str) -> str:
    return f"{project(path)}/private"


def docker(path: str, workspace: str | None) -> str:
    """It holds the slice of a sandbox's own `engine`, and `link` and `tmp`, which both of them mount."""
    return f"{sandbox(path, workspace)}/{DOCKER}"


def state(path: str, workspace: str | None = None) -> str:
    """aibox's own records of a sandbox. No sandbox mounts them."""
    records = f"{project(path)}/state"
    return f"{records}/workspaces/{workspace}" if workspace else records
