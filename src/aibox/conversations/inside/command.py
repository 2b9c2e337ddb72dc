"""`aibox-sessions`: what an agent uses to find and revive its sandbox's past conversations."""

import argparse
import os
import signal
from contextlib import suppress

from aibox.conversations.inside import corpus, export, phone
from aibox.conversations.inside.model import Listing, iso_time
from aibox.core.errors import AiboxError
from aibox.core.text import harmless


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("aibox-sessions", description="This sandbox's conversations.")
    commands = parser.add_subparsers(dest="command", required=True)
    listing = commands.add_parser("list", help="the latest first")
    finding = commands.add_parser("search", help="those in which TEXT was said, literally, in any case")
    finding.add_argument("text", nargs="+", metavar="TEXT")
    for each in (listing, finding):
        each.add_argument("--limit", type=int, default=30, help="0 shows all (default: 30)")
    commands.add_parser("export", help="print one as Markdown").add_argument("id")
    commands.add_parser("resume", help="revive one for the phone, and print its link").add_argument("id")
    commands.add_parser("new", help="start one for the phone, and print its link")
    return parser


def main(args: list[str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # it is often piped to `head`
    given = _parser().parse_args(args)
    if given.command == "new":
        return _start_for_phone(None)
    listing = corpus.own_listing(
        corpus.valid_query(" ".join(given.text)) if given.command == "search" else None
    )
    if given.command in ("list", "search"):
        _show(listing, given.limit)
        return 0
    conversation = listing.find(given.id)
    if given.command == "export":
        for paragraph in export.markdown(conversation, corpus.own_messages(conversation), images=False):
            print(harmless(paragraph), end="")
        return 0
    phone.require_supported(conversation)
    return _start_for_phone(conversation.id)


def _show(listing: Listing, limit: int) -> None:
    shown = listing.conversations[: limit if limit > 0 else None]
    for each in shown:
        print(harmless(f"{each.id}  {iso_time(each.updated)}  {each.agent}  {each.state}  {each.title}"))
        if match := each.match:
            print(harmless(f"    {match.role}: {match.before}{match.text}{match.after}"))
    count = f"({len(shown)} of {len(listing.conversations)})" if shown else "No conversation was found."
    print(harmless("\n".join([count, *listing.warnings])))


def _start_for_phone(conversation: str | None) -> int:
    with suppress(OSError):
        os.chdir(corpus.own_project())
    session = phone.await_link(phone.start(conversation)[0])
    if not session.link:
        raise AiboxError(*phone.explain_no_link(session))
    print(session.link)
    return 0
