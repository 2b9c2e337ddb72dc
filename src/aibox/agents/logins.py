"""The host's part in logins: which of them the gateway holds, and the user's say over the shared ones."""

from dataclasses import asdict, replace
from functools import partial

from aibox.agents.inside import vault
from aibox.console.terminal import Terminal
from aibox.context import Context
from aibox.core import inside
from aibox.core.agent import Agent
from aibox.core.errors import AiboxError
from aibox.core.text import one_line
from aibox.core.ui import Silent
from aibox.runtimes import entry
from aibox.runtimes.entry import Run


def records(context: Context) -> dict[str, Agent]:
    """The records as a sandbox gets them. One keeps its `login` only if the gateway holds that."""
    settings, planned = context.settings, {}
    for name, agent in context.agents.items():
        if agent.login and not settings.connectors:
            env, flags = agent.login.no_connectors_env, agent.login.no_connectors_flags
            agent = replace(agent, env={**agent.env, **env}, flags=(*agent.flags, *flags))
        planned[name] = agent if settings.inject_keys else replace(agent, login=None, keyring=None)
    return planned


def variables(planned: dict[str, Agent]) -> dict[str, str]:
    """For aibox-enter, which brings the placeholders into the home as the sandbox starts."""
    return {"AIBOX_LOGINS": " ".join(name for name, agent in planned.items() if agent.login or agent.keyring)}


def on_request(run: Run, name: str, signed_out: bool, signed_in: bool) -> None:
    """For the channel. The program has the terminal, so the question waits for its end."""
    if name in Context(run.options, Silent()).logins:
        run.afterwards[f"login {name}"] = partial(_ask, run, name, signed_out, signed_in)


def _ask(run: Run, name: str, signed_out: bool, signed_in: bool) -> None:
    """A sandbox can only bring the question up. What it is about comes from the store."""
    context = Context(run.options, ui := Terminal())
    agent, store = context.agents[name], context.runtime.store
    if not (login := agent.login):
        return
    place, title = (asdict(agent), context.sandbox.id), agent.title
    typed = tuple(run.argv[1:]) if run.argv[0] == name else ()  # a command of the user's is their say
    try:
        choice = store.call(vault.choice, *place)
        shared, own = one_line(choice.shared or "nobody"), one_line(choice.own or "")
        if signed_out and choice.shared:
            if (typed and typed == login.sign_out) or ui.ask(
                f"Sign {shared} out of {title} in all projects?"
            ):
                store.call(vault.sign_out, *place)
                entry.call(run.entrance, [inside.GUEST, "agents.logins", name])
                ui.say(f"{title} is signed out in all projects.")
            else:
                ui.say(f"{title} stays signed in as {shared}, in this project too.")
        elif own:
            # On a terminal it always asks: another program may have slipped its own login in meanwhile.
            share = ui.ask(f"Use {own} for {title} in all projects, in place of {shared}?")
            if share is None and signed_in and login.sign_in and typed[: len(login.sign_in)] == login.sign_in:
                share = True
            if share is not None:
                store.call(vault.decide, *place, choice.name, share)
            ui.say(f"{title} uses {own} in {'all projects' if share else 'this project alone'}.")
    except AiboxError as error:  # the program's exit code stands
        ui.warn(f"the shared login of {title} is as it was: {error.message}")
