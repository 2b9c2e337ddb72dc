"""Find the sandbox behind an SSH host name by asking its engine, which alone knows what exists."""

from aibox.context import Context
from aibox.core import arguments
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.core.text import did_you_mean
from aibox.core.ui import Ui
from aibox.sandboxes import survey
from aibox.ssh import hosts
from aibox.ssh.registry import DOMAIN, HostRegistry, SshHost


def confirm(name: str, entry: SshHost, ui: Ui) -> list[str] | None:
    """The options that lead to an entry's sandbox, if it still exists. If not, its name is free again."""
    words = entry.arguments
    context = Context(arguments.parse(words).options, ui)
    if not _is_at(context, entry):  # as after `docker context use`
        words = [
            *words,
            f"--runtime={entry.runtime}",
            *([f"--context={entry.context}"] if entry.context else []),
        ]
        context = Context(arguments.parse(words).options, ui)
    runtime, sandbox = context.runtime, hosts.sandbox_of(entry)
    if any(found.sandbox == sandbox for found in runtime.find()) or sandbox in survey.stored(runtime):
        return words
    HostRegistry(context.folders.ssh).remove(name)
    return None


def search(name: str, options: Options, ui: Ui) -> SshHost:
    """Listing the sandboxes assigns their host names. A sandbox's plain name works too, if it is unique."""
    context = Context(options, ui)
    listed = survey.sandboxes(context.runtime)
    entries = HostRegistry(context.folders.ssh).entries()
    same_name = [str(item.ssh_host) for item in listed if name in (item.name, *item.found.sandbox.aliases)]
    if entry := entries.get(name) or (len(same_name) == 1 and entries.get(same_name[0].removesuffix(DOMAIN))):
        return entry
    nearest = did_you_mean(name, entries).replace("?", f"{DOMAIN}?")
    raise AiboxError(
        f"there is no sandbox {name}{DOMAIN}",
        f"{nearest}`aibox status` lists them, and `aibox create` makes one.",
    )


def _is_at(context: Context, entry: SshHost) -> bool:
    machine = context.runtime.machine
    return machine is not None and machine.address == entry.address
