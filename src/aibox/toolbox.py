"""`aibox-guest NAME [ARGS]`: the commands that aibox runs in sandboxes, helpers and sidecars."""

import gc
import sys
from importlib import import_module

from aibox.core.errors import AiboxError

# A name never changes: running sandboxes and the agents' settings hold it across an upgrade.
COMMANDS = {
    "agents.claude_worktrees": "aibox.agents.inside.claude.hooks:worktree_hook",
    "agents.event": "aibox.agents.inside.events:main",
    "agents.logins": "aibox.agents.inside.start:sync_logins",
    "agents.start": "aibox.agents.inside.start:main",
    "agents.turn": "aibox.agents.inside.checkpoint:before_turn",
    "background.attach": "aibox.detached.inside.attach:main",
    "background.control": "aibox.agents.inside.ready:main",
    "background.job": "aibox.runtimes.inside.background_job:main",
    "background.keeper": "aibox.detached.inside.pty_host:main",
    "channel": "aibox.runtimes.inside.channel:main",
    "conversations.command": "aibox.conversations.inside.command:main",
    "conversations.phone": "aibox.conversations.inside.phone:main",
    "cover": "aibox.runtimes.inside.cover:main",
    "cover.nested": "aibox.runtimes.inside.cover:nested",
    "cover.shift": "aibox.runtimes.inside.cover:shift",
    "desktop.look": "aibox.desktop.inside.attachments:look",
    "desktop.notify": "aibox.desktop.inside.commands:notify",
    "desktop.open": "aibox.desktop.inside.commands:open_link",
    "desktop.receive": "aibox.desktop.inside.attachments:receive",
    "devcontainer": "aibox.environment.devcontainer.inside.start:main",
    "disown": "aibox.runtimes.inside.disown:main",
    "docker.daemon": "aibox.environment.inside.engine.daemon:main",
    "docker.ended": "aibox.environment.inside.engine.hook:ended",
    "docker.entering": "aibox.environment.inside.engine.hook:entering",
    "docker.listen": "aibox.environment.inside.engine.supervisor:listen",
    "docker.starting": "aibox.environment.inside.engine.hook:starting",
    "docker.wake": "aibox.environment.inside.engine.supervisor:wake",
    "dotfiles.home": "aibox.dotfiles.inside.home:main",
    "firewall": "aibox.runtimes.inside.firewall:main",
    "gateway.control": "aibox.network.inside.control:main",
    "gateway.server": "aibox.network.inside.server:main",
    "git_check.main": "aibox.access.inside.git_check:main",
    "git_settings": "aibox.access.inside.git_settings:main",
    "helper": "aibox.runtimes.inside.helper:main",
    "hold": "aibox.runtimes.inside.pause:main",
    "job": "aibox.store.inside.job:main",
    "page.serve": "aibox.conversations.inside.server:main",
    "pod.bridge": "aibox.runtimes.kubernetes.inside.bridge:main",
    "pod.init": "aibox.runtimes.kubernetes.inside.init:main",
    "pod.network": "aibox.runtimes.kubernetes.inside.network:main",
    "pod.offline": "aibox.runtimes.kubernetes.inside.offline:main",
    "pod.programs": "aibox.runtimes.kubernetes.inside.report:print_programs",
    "ports.imported": "aibox.ports.inside.imported:main",
    "ports.listing": "aibox.ports.inside.listing:main",
    "ports.relay": "aibox.network.inside.relay:main",
    "ports.tunnel": "aibox.ports.inside.sockets:tunnel",
    "ps": "aibox.runtimes.inside.ps:main",
    "registries": "aibox.network.inside.registries:main",
    "relay": "aibox.network.inside.relay:main",
    "services": "aibox.environment.inside.services:main",
    "stdin": "aibox.runtimes.inside.stdin:main",
    "stdin.report": "aibox.runtimes.inside.stdin:report",
    "sudo": "aibox.runtimes.inside.sudo:main",
    "sudo.serve": "aibox.runtimes.inside.sudo:serve",
    "toolchains.fetch": "aibox.toolchains.inside.activate:fetch",
    "toolchains.renew": "aibox.toolchains.inside.activate:renew",
    "toolchains.survey": "aibox.toolchains.inside.activate:survey",
    "transfer": "aibox.runtimes.inside.transfer:main",
    "tunnel": "aibox.network.inside.tunnel:main",
    "unhex": "aibox.runtimes.inside.unhex:main",
    "worktrees": "aibox.access.inside.worktrees:main",
}


def main() -> int:
    module, _, function = COMMANDS[sys.argv[1]].partition(":")
    gc.disable()  # imports make no garbage
    command = getattr(import_module(module), function)
    gc.freeze()
    gc.enable()
    try:
        return int(command(sys.argv[2:]))
    except AiboxError as error:
        print(f"error: {error.message}\n{error.hint}".rstrip(), file=sys.stderr)
        return 125
    finally:
        gc.freeze()  # nor is it worth collecting at exit


if __name__ == "__main__":
    sys.exit(main())
