"""The ProxyCommand behind `ssh NAME.aibox`. usage: FOLDER HOST USER

A connection is an ordinary launch of aibox-sshd, warm path and all. So it starts a stopped sandbox, has the
variables of any other program, and counts as a live one.
"""

import os
import signal
import sys

from aibox.__main__ import main as aibox
from aibox.core import arguments, inside
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.host import launch_cache
from aibox.ssh.registry import DEFAULT, DOMAIN, HostRegistry, SshHost


def main(folder: str, host: str, user: str) -> int:
    # ssh hangs up on its proxy as it exits. The end of our input says the same, and lets sshd clear up.
    signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        variables = {
            "AIBOX_SSH_USER": user,
            "AIBOX_SSH_HOST_KEY": _read(f"{folder}/host_key"),
            "AIBOX_SSH_CLIENT_KEY": _read(f"{folder}/client_key.pub"),
        }
        options = _locate(HostRegistry(folder), host.lower().removesuffix(DOMAIN))
    except (Exception, KeyboardInterrupt) as error:
        from aibox.console.terminal import report

        return report(error, launching=True)
    # This list is no process's command line, so the key does not show in `ps`.
    settings = [word for name, value in variables.items() for word in ("-e", f"{name}={value}")]
    sys.argv[1:] = [*options, *settings, "run", f"{inside.BIN}/aibox-sshd"]
    return aibox()


def _locate(registry: HostRegistry, name: str) -> list[str]:
    """Restore the environment of the sandbox's last launch, and return the options that lead to it."""
    entry = registry.get(name)
    if (
        entry
        and (cache := launch_cache.load(entry.path, _restore_environment(entry)))
        and [*cache.entrance] == entry.entrance
    ):
        return entry.arguments

    from aibox.console.terminal import Terminal
    from aibox.ssh import search

    if entry and (confirmed := search.confirm(name, entry, Terminal())):
        return confirmed
    # Never make a sandbox that is not there: the name may be a typo, or that of a dropped workspace.
    if not (default := registry.get(DEFAULT)):
        raise _not_set_up()
    entry = search.search(name, _restore_environment(default), Terminal())
    _restore_environment(entry)
    return entry.arguments


def _restore_environment(entry: SshHost) -> Options:
    """The SSH agent stays that of this login, since the one on record may be gone."""
    agent = os.environ.get("SSH_AUTH_SOCK")
    for name in launch_cache.steering():
        del os.environ[name]
    os.environ.update(entry.env | ({"SSH_AUTH_SOCK": agent} if agent else {}))
    return arguments.parse(entry.arguments).options


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError as error:
        raise _not_set_up() from error


def _not_set_up() -> AiboxError:
    return AiboxError("aibox's SSH keys or settings are missing", "Run `aibox setup ssh` again.")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
