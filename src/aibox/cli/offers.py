"""Show what could come along into a sandbox, and ask once: at a project's first launch, or in `init`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from aibox.agents import follow
from aibox.config.folders import offered_file, record_file
from aibox.config.writable import note_accepted
from aibox.context import Context
from aibox.core.errors import Declined
from aibox.core.files import write_whole
from aibox.core.text import one_line
from aibox.core.ui import Offer
from aibox.dotfiles import tokens
from aibox.dotfiles.bundle import short
from aibox.dotfiles.planning import read_all
from aibox.environment import kits
from aibox.environment.devcontainer import planning as devcontainer
from aibox.host.terminal import can_ask
from aibox.toolchains import provide as toolchains

Finder = Callable[[Context], Iterable[Offer]]


def _finders() -> list[Finder]:
    """Each yields what is not in effect yet. It changes nothing, and needs no runtime."""
    from aibox.conversations import from_host  # every cold launch imports this module, and few come here

    return [follow.offers, tokens.offers, from_host.offers, devcontainer.offers, kits.offers]


def first_launch(context: Context) -> Context:
    """Returns the context to continue with."""
    folders = context.folders
    offered = offered_file(folders, context.project.path)
    pointed = offered.with_suffix(".pointed")
    if offered.exists() or (pointed.exists() and not can_ask()):
        return context
    context.require_project()
    offers = [offer for offer in _offers(context) if not _declined(context, offer).exists()]
    if offers and not can_ask():
        context.ui.say("`aibox init` offers to bring your own set-up into the sandbox.")
        write_whole(pointed, b"")
        return context
    if offers and context.ui.ask(_question(offers)):
        _accept(offers)
    elif offers:
        for offer in offers:
            write_whole(_declined(context, offer), b"")
        context.ui.say("`aibox init` offers it again at any time.")
    write_whole(offered, b"")
    return context.with_options() if offers else context  # the settings may have changed


def offer_again(context: Context) -> None:
    context.require_project()
    if changed := _offer_changes(context):
        context = context.with_options()  # they may hold more to offer
    if offers := list(_offers(context)):
        context.ui.confirm(_question(offers))
        _accept(offers)
    write_whole(offered_file(context.folders, context.project.path), b"")
    if pinned := toolchains.pinned(context):
        context.ui.say(f"Launches here use {toolchains.describe(pinned)}.")
    brought = changed or offers
    context.ui.say(
        "It is in place from the next launch on." if brought else "There is nothing more to bring."
    )


def _offer_changes(context: Context) -> bool:
    """A sandbox may have made these, so they get a question of their own, and none at a first launch."""
    trusted = context.trusted(preview=True)
    read_all(context, trusted)
    follow.read(context, trusted=trusted)
    follow.read(context, [context.project.path], trusted)
    if not trusted.changes:
        return False
    lines = (one_line(f"{short(path)} ({trusted.describe(path)})") for path in sorted(trusted.changes))
    heading = "These have changed where a sandbox can write. Check that the changes are yours:"
    with suppress(Declined) if can_ask() else nullcontext():  # after a no, the rest is still offered
        context.ui.confirm(
            "\n".join([heading, *(f"  {line}" for line in lines), "Give them to every sandbox?"])
        )
        trusted.accept()
        note_accepted(context.folders, trusted.changes)
        return True
    return False


def _offers(context: Context) -> Iterator[Offer]:
    for find in _finders():
        yield from find(context)


def _question(offers: list[Offer]) -> str:
    lines = (f"  {one_line(line)}" for offer in offers for line in offer.lines)
    return "\n".join(["Found on this machine:", *lines, "Bring it along?"])


def _accept(offers: list[Offer]) -> None:
    for offer in offers:
        offer.accept()


def _declined(context: Context, offer: Offer) -> Path:
    return record_file(context.folders, "declined", offer.key)
