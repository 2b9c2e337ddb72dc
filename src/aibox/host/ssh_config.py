"""aibox's keys and its SSH config, and the one line of the user's that includes it."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.host.ssh_book import DOMAIN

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


def write_own(folder: Path) -> None:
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


def include(config: Path, folder: Path) -> bool:
    """Returns whether it was missing. It goes first, since below a Host line it would be that host's."""
    lines, line = _lines(config), include_line(folder)
    if is_included(config, folder):
        return False
    _save(config, [line + b"\n", *lines], f"Put this line at its top yourself: {os.fsdecode(line)}")
    return True


def exclude(config: Path, folder: Path) -> bool:
    """Returns whether it was there."""
    lines, line = _lines(config), include_line(folder)
    if (rest := [other for other in lines if _bare(other) != _bare(line)]) == lines:
        return False
    _save(config, rest, f"Take this line out yourself: {os.fsdecode(line)}")
    return True


def is_included(config: Path, folder: Path) -> bool:
    try:
        return _bare(include_line(folder)) in map(_bare, _lines(config))
    except OSError:
        return False


def include_line(folder: Path) -> bytes:
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", str(folder / "config"))  # ssh reads it as a glob
    return os.fsencode(f"Include {_quoted(pattern)}")


def _bare(line: bytes) -> bytes:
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
        # The public half goes last, so that a pair which is there matches.
        Path(f"{key}.pub").unlink(missing_ok=True)
        os.replace(f"{draft}/key", key)
        os.replace(f"{draft}/key.pub", f"{key}.pub")
