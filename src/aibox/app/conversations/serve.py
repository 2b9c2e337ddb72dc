"""A project's own page, which its sandbox serves."""

from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from aibox.app.conversations import errands
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.detached import client
from aibox.guest.conversations import phone
from aibox.guest.page import serve
from aibox.launch.cold import ready

_MODULE = "page.serve"


class _Serving(BaseModel):
    port: Annotated[int, Field(ge=1, le=65535)]
    token: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]


_FOUND: TypeAdapter[_Serving | None] = TypeAdapter(_Serving | None)


def start(context: Context) -> str:
    """Start it unless it runs, and return its address."""
    with ready(context, phone.AGENT.name) as ticket:
        # Without dev URLs, only a sandbox that shares this machine's network can be reached.
        base, net = ticket.env.get("AIBOX_URL_BASE"), context.settings.net
        if net == "none" or not (base or net == "open"):
            raise AiboxError(
                f'with net = "{net}", no browser can reach this sandbox',
                "`aibox sessions` shows its conversations from outside.",
            )
        env = errands.variables(ticket, context.options)
        with context.folders.lock(f"{context.sandbox.id}.serve"):
            page = errands.ask(ticket.entrance, [_MODULE, "find"], _FOUND, env)
            if page is None:
                program = client.start(context, serve.COMMAND, serve.TAG)
                page = errands.ask(ticket.entrance, [_MODULE, "await", program], TypeAdapter(_Serving))
    return f"http://{f'{page.port}.{base}' if base else f'127.0.0.1:{page.port}'}/?token={page.token}"


def stop(context: Context) -> tuple[int, int]:
    """End it and the agents that it started. Returns how many servers and agents that were."""
    entrance = context.runtime.entrance(context.sandbox)
    return errands.ask(entrance, [_MODULE, "stop"], TypeAdapter(tuple[int, int])) if entrance else (0, 0)
