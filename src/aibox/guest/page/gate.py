"""Keep web pages and other sandboxes out."""

import hmac
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from wsgiref.types import WSGIEnvironment

from aibox.core.errors import Refused


@dataclass(frozen=True)
class Gate:
    """The secret travels in the address. A cookie would also go to every other port of the same host."""

    hosts: Collection[str]
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))

    def address(self, base: str) -> str:
        return f"{base}/?token={self.token}"

    def check_sender(self, request: WSGIEnvironment) -> None:
        """A foreign Host is a name that was pointed at this machine, and a foreign Origin is another page."""
        origins = {None, *(f"http://{host}" for host in self.hosts)}
        if request.get("HTTP_HOST") not in self.hosts or request.get("HTTP_ORIGIN") not in origins:
            raise Refused(
                "this request is not from the page", "Open the address that aibox printed.", "denied"
            )

    def check_token(self, given: str) -> None:
        if not hmac.compare_digest(given.encode(errors="replace"), self.token.encode()):
            raise Refused(
                "this address lacks the page's secret",
                "Open the whole address that aibox printed. It changes at each start.",
                "denied",
            )
