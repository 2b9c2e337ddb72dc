"""Make a sandbox's git config from the user's.

It is the system's config there, so that the home's and the repository's own settings still win. Conditional
includes stay conditional, and git decides them inside. So nothing here reads the repository.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aibox.core import git, redact
from aibox.core.files import beneath
from aibox.dotfiles.bundle import Bundle, Unfit, config_home, contents, short

Setting = tuple[str, str]

_MAX_DEPTH = 10  # of includes, as in git
_OURS = [
    ("include.path", "/etc/gitconfig"),
    # Git refuses a repository with another owner, which macOS mounts show now and then.
    ("safe.directory", "*"),
]
# The user's other worktrees look deleted from inside. This holds even for a git that skips our wrapper.
_OURS_LAST = [("gc.worktreepruneexpire", "never")]


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()), re.DOTALL)


# Only what is listed enters, since any tool may keep a token in a section of its own.
_HABITS = _any_of(r"""
    (add|advice|alias|am|apply|author|blame|branch|checkout|clean|clone|color|column|commit|committer)\..+
    (diff|feature|fetch|format|grep|i18n|index|init|log|merge|notes|pack|pretty|pull|push|rebase)\..+
    (rerere|revert|stash|status|submodule|tag|trailer|transfer|versionsort|worktree)\..+
    core\.(abbrev|autocrlf|checkroundtripencoding|commentchar|commentstring|eol|quotepath|safecrlf|whitespace)
    user\.(name|email|useconfigonly)  help\.autocorrect  filter\..+\.required
    remote\.pushdefault  remote\..+\.(prune|prunetags|tagopt)
    protocol\.(version|file\.allow)  lfs\.(fetchinclude|fetchexclude|skipdownloaderrors)
""")
# Within those: what names a program or a file of the host, or needs its keys.
_OF_THE_HOST = _any_of(r"""
    .+\.(command|cmd|textconv|external|tool|guitool|orderfile|signaturefile)  merge\..+\..+
    submodule\..+\.update  push\.gpgsign  log\.showsignature  merge\.verifysignatures  blame\.ignorerevsfile
""")
# Without these git stores or merges a file in another way. Editors, pagers and the like are not missed.
_CHANGES_CONTENT = _any_of(r"filter\..+  merge\..+\.driver")
_IDENTITY = ("user.name", "user.email")
_SIGNING = _any_of(r"(commit|tag)\.gpgsign  tag\.forcesignannotated  user\.signingkey  gpg\..+")
_COPIED = (
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "core.hookspath",
    "init.templatedir",
)
_HOST_PROGRAM = re.compile(r"""!\s*["']?(~|\$\{?HOME\b|/(?!bin/|usr/bin/))""")
_PUBLIC_KEY = re.compile(r"(?:sk-)?(?:ssh|ecdsa)-[\w@.-]+ AAAA[\w+/=]+")


@dataclass(frozen=True)
class Include:
    key: str
    settings: "list[Setting | Include]"


def add_config(bundle: Bundle, folders: list[str], *, ssh: bool, can_share: bool = True) -> str:
    """Returns its path inside. `folders` are the host's that the sandbox sees, and `ssh` is the share."""
    reader = _Reader(bundle, folders)
    system = [one for path in _system_files() for one in reader.read(path)]
    own = [one for path in _global_files() for one in reader.read(path)]
    defaults: list[Setting | Include] = [
        (key, str(config_home() / "git" / name))
        for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes"))
    ]
    settings = [*defaults, *system, *own]
    last = dict(_flat(settings))
    signs = ssh and last.get("gpg.format") == "ssh"
    writer = _Writer(bundle, ssh=ssh, signs=signs)
    text = _text([*_OURS, *writer.translate(settings), *_OURS_LAST])

    if not signs and last.get("commit.gpgsign", "").lower() in ("true", "yes", "on", "1"):
        by_ssh = "With `--share ssh` they are signed." if can_share else "Your SSH agent stays outside."
        how = by_ssh if last.get("gpg.format") == "ssh" else "GPG stays outside."
        bundle.notes.append(f"Commits in the sandbox are unsigned. {how}")
    named = {re.sub(r"(?s)\..*\.", ".*.", key) for key, _ in _flat(own) if key in writer.left_out}
    missed = set(filter(_CHANGES_CONTENT.fullmatch, named))
    for keys, lines in ((missed, bundle.notes), (named - missed, bundle.details)):
        if keys:
            lines.append(f"Git in the sandbox goes without your {', '.join(sorted(keys))}.")
    return bundle.add("git/config", text)


class _Reader:
    def __init__(self, bundle: Bundle, folders: list[str]) -> None:
        self._bundle, self._folders = bundle, folders

    def read(self, path: Path, above: tuple[str, ...] = ()) -> list[Setting | Include]:
        if (real := os.path.realpath(path)) in above or len(above) > _MAX_DEPTH:
            return []
        data = self._bundle.read(path)
        try:
            if data is None:
                # A name and an address lead to nothing else, and git cannot commit without them.
                return [one for one in _parse(contents(path)) if one[0] in _IDENTITY]
            settings = _parse(data)
        except Unfit:
            return []
        except git.GitFailed as error:
            line = re.search(r"line \d+", error.message)
            self._bundle.leave_out(path, f"git cannot read {line[0] if line else 'it'}")
            return []
        found: list[Setting | Include] = []
        for key, value in settings:
            if not re.fullmatch(r"include\.path|includeif\..+\.path", key):
                found.append((key, value))
                continue
            # One for another folder is read too, so that a trusted copy of it is kept.
            included = self.read(path.parent / os.path.expanduser(value), (*above, real))
            if condition := self._condition(key, path.parent):
                found += included if key == "include.path" else [Include(condition, included)]
        return found

    def _condition(self, key: str, folder: Path) -> str | None:
        """With paths as they are inside. None if it is about other folders, whose settings stay private."""
        if not (match := re.fullmatch(r"includeif\.(gitdir(/i)?):([~/].*|\./.*)\.path", key)):
            return key
        kind, any_case, pattern = match.groups()
        pattern = os.path.join(folder, os.path.expanduser(pattern.removeprefix("./")))
        fixed = re.split(r"/[^/]*[*?[\\]", pattern)[0].rstrip("/")
        real = os.path.realpath(fixed or "/").rstrip("/")
        start, *seen = (path.casefold() if any_case else path for path in (real or "/", *self._folders))
        if beneath(start, seen) or any(beneath(path, [start]) for path in seen):
            escaped = re.sub(r"[*?[\\]", r"\\\g<0>", real)
            return f"includeif.{kind}:{escaped}{pattern.removeprefix(fixed)}.path"
        return None


class _Writer:
    def __init__(self, bundle: Bundle, *, ssh: bool, signs: bool) -> None:
        self._bundle, self._ssh, self._signs = bundle, ssh, signs
        self._count = 0
        self.left_out: set[str] = set()

    def translate(self, settings: list[Setting | Include]) -> Iterator[Setting]:
        for one in settings:
            if isinstance(one, Include):
                text = _text(self.translate(one.settings))
                yield one.key, self._bundle.add(self._place("include"), text)
            elif one[0] in _COPIED:
                yield from self._copied(*one)
            elif _SIGNING.fullmatch(one[0]):
                yield from self._signing(*one) if self._signs else ()
            elif carried := self._carried(*one):
                yield carried
            elif not one[0].startswith("safe."):
                self.left_out.add(one[0])

    def _carried(self, key: str, value: str) -> Setting | None:
        if match := re.fullmatch(r"url\.(.*)\.((?:push)?insteadof)", key):
            base = _without_login(match[1])
            # With no agent, a rewrite to SSH would only break what works over HTTPS.
            if base.startswith(("https://", "http://")) or (self._ssh and _is_clean(base)):
                return f"url.{base}.{match[2]}", _without_login(value)
            return None
        if key.startswith("filter.lfs.") and (match := re.fullmatch(r"(?:\S*/)?(git[- ]lfs .*)", value)):
            return key, match[1]
        if re.fullmatch(r"merge\..+\.driver", key) and value == "true":  # the usual way to keep our side
            return key, value
        if key == "blame.ignorerevsfile" and not value.startswith(("/", "~")):
            return key, value
        fits = _HABITS.fullmatch(key) and not _OF_THE_HOST.fullmatch(key) and not _HOST_PROGRAM.match(value)
        return (key, value) if fits and _is_clean(f"{key} {value}") else None

    def _copied(self, key: str, value: str) -> Iterator[Setting]:
        path = Path(os.path.expanduser(value))
        if not path.is_absolute() or str(path) == os.devnull:  # in each repository, or turned off
            yield key, value
            return
        place = self._place(key.partition(".")[2])
        try:
            if key == "init.templatedir":  # not its `config`, which is not filtered
                self._bundle.copy(path / "hooks", f"{place}/hooks")
                inside = os.path.dirname(self._bundle.copy(path / "info", f"{place}/info"))
            else:
                inside = self._bundle.copy(path, place)
        except Unfit as reason:
            self._bundle.leave_out(path, reason)
            return
        if any(beneath(name, [place]) for name in self._bundle.files):
            yield key, inside
        elif path.parent != config_home() / "git":  # a default file may yet be made in the sandbox's home
            yield key, "" if key == "init.templatedir" else os.devnull

    def _signing(self, key: str, value: str) -> Iterator[Setting]:
        """Only public keys enter. The agent signs, also for a program such as 1Password's."""
        path = Path(os.path.expanduser(value))
        if key == "user.signingkey":
            public = path if path.suffix == ".pub" else Path(f"{path}.pub")
            if found := _PUBLIC_KEY.search(value) or _PUBLIC_KEY.search(self._text_of(public)):
                yield key, f"key::{found[0]}"
            elif value.startswith(("/", "~")):
                self._bundle.notes.append(
                    f"Git cannot sign in the sandbox: {short(public)} has no public key."
                )
        elif key == "gpg.ssh.allowedsignersfile":
            lines = filter(_PUBLIC_KEY.search, self._text_of(path).splitlines(keepends=True))
            yield key, self._bundle.add(self._place("signers"), "".join(lines).encode())
        elif key == "gpg.ssh.defaultkeycommand":
            yield key, value if value.startswith("ssh-add ") else "ssh-add -L"
        elif key == "gpg.format" or not key.startswith("gpg."):
            yield key, value

    def _text_of(self, path: Path) -> str:
        data = self._bundle.read(path) if path.is_absolute() else None
        return (data or b"").decode(errors="replace")

    def _place(self, name: str) -> str:
        self._count += 1
        return f"git/{name}-{self._count}"


def _global_files() -> list[Path]:
    if (chosen := os.environ.get("GIT_CONFIG_GLOBAL")) is not None:
        return [Path(chosen).absolute()]
    return [config_home() / "git/config", Path.home() / ".gitconfig"]


def _system_files() -> list[Path]:
    """Git alone knows where they are. Apple's has one more, which sets the default branch."""
    asked = ["git", "config", "--list", "--no-includes", "--show-origin", "--name-only", "-z"]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_DIR": os.devnull}
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(asked, cwd="/", env=env, capture_output=True, timeout=5).stdout
        origins = dict.fromkeys(git.split(said)[::2])
        return [Path(origin.removeprefix("file:")) for origin in origins if origin.startswith("file:/")]
    return []


def _parse(data: bytes | None) -> list[Setting]:
    return git.settings(data) if data else []


def _flat(settings: list[Setting | Include]) -> Iterator[Setting]:
    for one in settings:
        yield from _flat(one.settings) if isinstance(one, Include) else [one]


def _is_clean(text: str) -> bool:
    return redact.from_script(text) == text


def _without_login(url: str) -> str:
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def _text(settings: Iterable[Setting]) -> bytes:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        header = f"{section} {quoted(subsection)}" if dot else section
        lines.append(f"[{header}]\n\t{name} = {quoted(value)}\n")
    return os.fsencode("".join(lines))
