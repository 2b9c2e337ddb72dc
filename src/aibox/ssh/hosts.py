"""Give each sandbox an SSH host name, and write the SSH config and keys that lead to it."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aibox.config.folders import Folders
from aibox.context import Context
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.files import write_whole
from aibox.core.names import Project, Sandbox
from aibox.host import launch_cache
from aibox.runtimes.entry import Entrance
from aibox.runtimes.protocol import Machine, Started
from aibox.ssh.registry import DEFAULT, DOMAIN, HostRegistry, SshHost
from aibox.store.inside import projects

_CONFIG = """\
# Written by `aibox setup ssh`, which replaces any change.
Host *{domain}
  ProxyCommand {proxy} '%h' '%r'
  HostName %h
  CanonicalizeHostname no
  User aibox
  IdentityFile {key}
  IdentitiesOnly yes
  IdentityAgent none
  PubkeyAuthentication yes
  PreferredAuthentications publickey
  UserKnownHostsFile {known_hosts}
  StrictHostKeyChecking yes
  HostKeyAlgorithms ssh-ed25519
  UpdateHostKeys no
  ForwardAgent no
  ForwardX11 no
  RemoteCommand none
  # A lingering master would count as a live program, and keep the first connection's variables.
  ControlPath none
  # The engine's own connection carries this one, and the default exchange takes as long as all the rest.
  KexAlgorithms curve25519-sha256
"""


def user_config() -> Path:
    return Path.home() / ".ssh/config"


def set_up(context: Context) -> bool:
    """Returns whether the user's config was changed."""
    folder, runtime = context.folders.ssh, context.runtime
    if runtime.machine is None:
        raise Unsupported(f"the {runtime.name} runtime has no SSH hosts", "They need `--runtime docker`.")
    with context.folders.lock("ssh"):
        write_own_config(folder)
        HostRegistry(folder).put(
            DEFAULT, _entry(runtime.machine, Sandbox(Project("/")), _saved_options(context.options))
        )
        return add_include(user_config(), folder)


def is_set_up(context: Context) -> bool:
    return is_included(user_config(), context.folders.ssh)


def tear_down(context: Context) -> bool:
    """Keys and names stay, so that setting up again changes nothing for an editor."""
    with context.folders.lock("ssh"):
        return remove_include(user_config(), context.folders.ssh)


def note_launch(context: Context, sandbox: Sandbox, started: Started) -> None:
    """Record this launch's options, which later SSH connections repeat."""
    if machine := context.runtime.machine:
        registry = HostRegistry(context.folders.ssh)
        with context.folders.lock("ssh"):
            name = _host_name(registry.entries(), machine, sandbox)
            registry.put(name, _entry(machine, sandbox, _saved_options(context.options), started.entrance))


def host_names(folders: Folders, machine: Machine | None, sandboxes: Iterable[Sandbox]) -> dict[Sandbox, str]:
    """A sandbox with no name yet, such as one that was launched from another machine, gets one now."""
    if machine is None:
        return {}
    registry, names = HostRegistry(folders.ssh), {}
    options = ["--runtime", machine.runtime, *(["--context", machine.context] if machine.context else [])]
    with suppress(OSError), folders.lock("ssh"):  # a full disk must not hide the list
        entries = registry.entries()
        for sandbox in sandboxes:
            if (name := _host_name(entries, machine, sandbox)) not in entries:
                entries[name] = _entry(machine, sandbox, options)
                registry.put(name, entries[name])
            names[sandbox] = name + DOMAIN
    return names


def forget(context: Context, sandbox: Sandbox) -> None:
    if machine := context.runtime.machine:
        registry = HostRegistry(context.folders.ssh)
        with context.folders.lock("ssh"):
            registry.remove(_host_name(registry.entries(), machine, sandbox))


def sandbox_of(entry: SshHost) -> Sandbox:
    return Sandbox(Project(entry.path), entry.workspace)


def _host_name(entries: dict[str, SshHost], machine: Machine, sandbox: Sandbox) -> str:
    """The sandbox's name, or else the best free one. Whichever sandbox takes a short name first keeps it."""
    for name, entry in entries.items():
        if (entry.address, sandbox_of(entry)) == (machine.address, sandbox):
            return name
    return next(name for name in _name_candidates(entries, machine, sandbox) if name not in entries)


def _name_candidates(entries: dict[str, SshHost], machine: Machine, sandbox: Sandbox) -> Iterator[str]:
    project, suffix = sandbox.project, f"-{sandbox.workspace}" if sandbox.workspace else ""
    for label in projects.label_candidates(Path(project.path).name, project.hash6):
        yield (name := label + suffix)
        if sandbox_of(entries[name]) == sandbox:  # the same project and workspace, on another machine
            yield "-".join([name, *re.findall("[a-z0-9]+", machine.name.lower().rpartition("@")[2])])


def _entry(machine: Machine, sandbox: Sandbox, options: list[str], entrance: Entrance = ()) -> SshHost:
    place = sandbox.project.path, sandbox.workspace
    return SshHost(
        machine.address, machine.context, *place, options, _saved_variables(), list(entrance), machine.runtime
    )


def _saved_variables() -> dict[str, str]:
    """Not AIBOX_ENV, which may hold a key, nor AIBOX_NET, which could reopen a network closed since."""
    return {
        name: value
        for name, value in launch_cache.steering().items()
        if name not in ("AIBOX_ENV", "AIBOX_NET")
    }


def _saved_options(options: Options) -> list[str]:
    """Kits and the network are left out, since the sandbox remembers those itself."""
    given = [("--runtime", options.runtime), ("--context", options.context)]
    return [f"{name}={value}" for name, value in (*given, *(("--share", s) for s in options.share)) if value]


def write_own_config(folder: Path) -> None:
    """Keys that exist stay. One host key serves all sandboxes, since only the proxy leads to any."""
    for name in ("client_key", "host_key"):
        if not all((folder / file).exists() for file in (name, f"{name}.pub")):
            _make_key(folder / name)
    write_whole(folder / "known_hosts", f"*{DOMAIN} ".encode() + (folder / "host_key.pub").read_bytes())
    # -E and -P keep what a sandbox may have written, the current folder above all, off Python's path.
    proxy = shlex.join([sys.executable, "-E", "-P", "-m", "aibox.ssh", str(folder)])
    text = _CONFIG.format(
        domain=DOMAIN,
        proxy=proxy.replace("%", "%%"),
        key=_quoted(str(folder / "client_key").replace("%", "%%")),
        known_hosts=_quoted(str(folder / "known_hosts").replace("%", "%%")),
    )
    write_whole(folder / "config", os.fsencode(text), 0o600)


def add_include(config: Path, folder: Path) -> bool:
    """Returns whether it was missing. It goes first, since below a Host line it would be that host's."""
    lines, line = _lines(config), include_line(folder)
    if is_included(config, folder):
        return False
    _save(config, [line + b"\n", *lines], f"Put this line at its top yourself: {os.fsdecode(line)}")
    return True


def remove_include(config: Path, folder: Path) -> bool:
    """Returns whether it was there."""
    lines, line = _lines(config), include_line(folder)
    if (rest := [other for other in lines if _unquoted(other) != _unquoted(line)]) == lines:
        return False
    _save(config, rest, f"Take this line out yourself: {os.fsdecode(line)}")
    return True


def is_included(config: Path, folder: Path) -> bool:
    try:
        return _unquoted(include_line(folder)) in map(_unquoted, _lines(config))
    except OSError:
        return False


def include_line(folder: Path) -> bytes:
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(folder / "config"))  # ssh reads it as a glob
    return os.fsencode(f"Include {_quoted(pattern)}")


def _unquoted(line: bytes) -> bytes:
    """A formatter may have taken the quotes."""
    return line.strip().replace(b'"', b"")


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _lines(config: Path) -> list[bytes]:
    try:
        return config.read_bytes().splitlines(keepends=True)
    except FileNotFoundError:
        return []


def _save(config: Path, lines: list[bytes], hint: str) -> None:
    """A link into the user's dotfiles stays a link, and the file keeps its mode."""
    real = config.resolve()
    try:
        config.parent.mkdir(mode=0o700, exist_ok=True)
        mode = real.stat().st_mode & 0o777 if real.exists() else 0o600
        if not mode & 0o200:
            raise AiboxError(f"{config} is read-only", hint)
        write_whole(real, b"".join(lines), mode)
        real.chmod(mode)  # whatever the umask
    except OSError as error:
        raise AiboxError(f"cannot change {config}: {error.strerror}", hint) from error


def _make_key(key: Path) -> None:
    key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=key.parent) as draft:
        argv = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "aibox", "-f", f"{draft}/key"]
        try:
            made = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        except FileNotFoundError as error:
            raise AiboxError(
                "ssh-keygen is not installed", "Install OpenSSH's client (openssh-client), then try again."
            ) from error
        if made.returncode:
            raise AiboxError("ssh-keygen could not make a key", "Nothing was changed.", log=made.stderr)
        # The public half goes last, so that if both exist, they match.
        Path(f"{key}.pub").unlink(missing_ok=True)
        os.replace(f"{draft}/key", key)
        os.replace(f"{draft}/key.pub", f"{key}.pub")
