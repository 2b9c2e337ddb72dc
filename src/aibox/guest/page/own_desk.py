"""What a sandbox's own page reads and does."""

from collections.abc import Iterable, Sequence

from aibox.core.errors import Refused
from aibox.guest.conversations import own, phone
from aibox.guest.conversations.model import Conversation, Listing, Message
from aibox.guest.conversations.usage import Row, by_day
from aibox.guest.page.desk import Action, Outcome, Place

TAG = "serve"  # on the agents that it starts


class OwnDesk:
    options: Sequence[str] = ()
    starts: Sequence[Action] = ("phone",)

    @property
    def project(self) -> str:
        return own.project()

    def listing(self, query: str | None) -> Listing:
        return own.listing(query)

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        return own.messages(conversation)

    def usage(self) -> list[Row]:
        return by_day(own.library().spending().accounts)

    def places(self) -> list[Place]:
        return [Place(own.project(), own.workspace())]

    def actions(self, conversation: Conversation) -> list[Action]:
        return ["stop"] if conversation.live else ["resume"] if phone.suits(conversation) else []

    def act(self, action: Action, conversation: Conversation) -> Outcome:
        if action != "stop":
            return _started(conversation.id)
        phone.stop(conversation.id)
        return Outcome("Stopped", conversation.id)

    def start(self, action: Action, place: Place) -> Outcome:
        return _started(None)


def _started(conversation: str | None) -> Outcome:
    call, started = phone.start(conversation, TAG)
    if not started:
        raise Refused("that conversation is active", kind="live")
    if call.obstacle:
        return Outcome(f"Started, but it will not connect. {call.obstacle}", call.id)
    return Outcome("Started. Its row gets a link as soon as it connects.", call.id)
