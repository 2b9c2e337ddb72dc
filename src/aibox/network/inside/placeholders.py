"""Put secrets in place of their placeholders, and keep replies from bringing them back."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping

from aibox.network.inside.exchange import Body, Headers, Reply
from aibox.network.inside.messages import SHORTEST_SECRET

_SHORTEST_HELD = 4  # a stream is not held up for less than this of a secret's start


def swap(headers: Headers, secrets: Mapping[str, str]) -> tuple[Headers, dict[str, str]]:
    """The headers to send. Also each encoded login that now has a secret, by what the sandbox sent."""

    def swapped(text: str) -> str:
        for placeholder, secret in secrets.items():
            text = text.replace(placeholder, secret)
        return text

    result, logins = Headers((name, swapped(value)) for name, value in headers.fields), {}
    scheme, _, sent = headers.get("authorization").partition(" ")
    if scheme.lower() == "basic" and (login := _decoded(sent)) != swapped(login):
        logins[sent] = b64encode(swapped(login).encode("latin-1")).decode()
        result.set("Authorization", f"{scheme} {logins[sent]}")
    return result, logins


def basic_password(headers: Headers) -> str:
    scheme, _, sent = headers.get("authorization").partition(" ")
    return _decoded(sent).partition(":")[2] if scheme.lower() == "basic" else ""


def _decoded(text: str) -> str:
    try:
        return b64decode(text).decode("latin-1")
    except ValueError:
        return ""


class Scrubber:
    """Masks secrets in a stream. A mask is as long as its secret, so lengths and frames stay right."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` has each one by the text that its mask starts with."""
        self._masks = {
            secret.encode(): shown.encode()[: len(secret.encode())].ljust(len(secret.encode()), b"*")
            for shown, secret in sorted(secrets.items(), key=lambda pair: -len(pair[1]))
            if len(secret) >= SHORTEST_SECRET
        }
        self._tail = b""  # the stream's end, as far as it may be the start of a secret
        self._passed = 0  # how much of that has gone on already

    def __call__(self, piece: bytes) -> bytes:
        """What can go on now. An empty piece ends the stream."""
        data = self._masked(self._tail + piece)
        open_end = max((_overlap(data, secret) for secret in self._masks), default=0) if piece else 0
        end = max(len(data) - open_end * (open_end >= _SHORTEST_HELD), self._passed)
        ready, start = data[self._passed : end], len(data) - open_end
        self._tail, self._passed = data[start:], end - start
        return ready

    def scrub(self, reply: Reply) -> Reply:
        if not self._masks:
            return reply
        fields = ((self._text(name), self._text(value)) for name, value in reply.headers.fields)
        whole = reply.body.whole
        body = Body(self._stream(reply.body) if whole is None else self._masked(whole))
        return Reply(reply.status, Headers(fields), body, self._text(reply.reason))

    def _stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        yield from map(self, filter(None, pieces))
        yield self(b"")

    def _text(self, text: str) -> str:
        return self._masked(text.encode("latin-1")).decode("latin-1")

    def _masked(self, data: bytes) -> bytes:
        for secret, mask in self._masks.items():
            data = data.replace(secret, mask)
        return data


def _overlap(data: bytes, secret: bytes) -> int:
    """The length of the longest end of `data` that starts the secret."""
    at = max(len(data) - len(secret), -1)
    while (at := data.find(secret[0], at + 1)) >= 0:
        if secret.startswith(data[at:]):
            return len(data) - at
    return 0
