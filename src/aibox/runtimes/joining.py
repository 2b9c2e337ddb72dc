"""When a new program may not join the live ones: they can reach into it, and it into them."""

from collections.abc import Iterable, Sequence

from aibox.core.errors import AiboxError
from aibox.core.plan import NETS, Mount, Net, Plan, grants_more

# A run that has only just begun holds the `using` lock before it shows as a process.
STARTING = ("a program that is just starting",)


def objections(mounts: Iterable[Mount], net: Net, replaced: Iterable[str], plan: Plan) -> list[str]:
    """What a running sandbox has and its plan does not. The host put others at the `replaced` paths."""
    found = [f"it still has {target}" for target in grants_more(mounts, plan.mounts)]
    if NETS.index(net) > NETS.index(plan.net):
        found.append(f"its network is still {net}")
    return found + [f"{path} was replaced on the host" for path in replaced]


def refusal(objections: Sequence[str], programs: Sequence[str]) -> AiboxError:
    return AiboxError(
        f"the sandbox must restart ({'; '.join(objections)}), but these run in it: {', '.join(programs)}",
        "Nothing was run. End them, or run `aibox stop`, then try again.",
    )
