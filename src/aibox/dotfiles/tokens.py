"""The registries' tokens in the user's files, as `secrets`. Their values go to the gateway alone."""

from collections.abc import Iterator
from functools import partial

from aibox.config.change import set_value
from aibox.context import Context
from aibox.core.ui import Offer
from aibox.dotfiles.bundle import short
from aibox.dotfiles.planning import users_packages


def offers(context: Context) -> Iterator[Offer]:
    for token in users_packages(context).tokens.values():
        if token.is_offered and token.variable not in context.settings.secrets:
            source = short(token.file) if token.value else f"${token.variable}"
            yield Offer(
                f"token {token.variable} {token.host}",
                [f"Your token for {token.host}, from {source}. Sandboxes can use it there, but not read it"],
                partial(set_value, context.folders, f"secrets.{token.variable}", [token.host], None),
            )


def values(context: Context) -> dict[str, str]:
    """By variable, for those that `secrets` sends to their own registry."""
    secrets = context.settings.secrets
    tokens = users_packages(context).tokens.values() if secrets else ()
    return {
        one.variable: one.value for one in tokens if one.value and one.host in secrets.get(one.variable, ())
    }
