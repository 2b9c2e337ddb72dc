"""Update aibox, the agents and the image."""

import shutil

from aibox.agents import install
from aibox.agents.inside.install import installed
from aibox.agents.inside.records import AGENTS
from aibox.context import Context
from aibox.environment import authorities
from aibox.host import installation, launch_cache
from aibox.launch.planning import plan_for


def update_aibox(context: Context) -> bool:
    """Returns whether aibox's files were replaced."""
    source = installation.origin()
    if source is None or (source.path and not source.path.exists()):
        context.ui.say("aibox's source is not known, or is gone. To update aibox itself, install it again.")
    elif source.editable:
        context.ui.say(f"aibox runs from the checkout {source.path}. To update it, run `git pull` there.")
    else:
        with context.ui.step("Updating aibox"):
            installation.reinstall(source)
        context.ui.say(f"Installed aibox again from {source.url}")
        return True
    return False


def update_sandboxes(context: Context) -> None:
    runtime, plan = context.runtime, plan_for(context, context.sandbox)
    authorities.approve(context, plan)
    try:
        runtime.update(plan)
    finally:
        shutil.rmtree(
            launch_cache.folder(), ignore_errors=True
        )  # so that each sandbox looks at its image again
    for name, old in runtime.store.call(installed).items():
        new = install.install(context, name, renew=True)
        title = AGENTS[name].title
        context.ui.say(
            f"{title} {old} is the newest." if new == old else f"Updated {title} from {old} to {new}."
        )
