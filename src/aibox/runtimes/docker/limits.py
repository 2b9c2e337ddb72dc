"""Limits on a container's memory and CPU. An engine that lacks the cgroup for one drops it without a word."""

from aibox.core.errors import Unsupported
from aibox.core.plan import Limits
from aibox.runtimes.docker.engine import Json

_PERIOD = 100_000
_NO_MEMORY_LIMIT = 2**60  # an update reads 0 as "leave it"


def of(host_config: Json) -> Limits:
    memory, quota = host_config["Memory"], host_config["CpuQuota"]
    return Limits(memory if 0 < memory < _NO_MEMORY_LIMIT else None, quota / _PERIOD if quota > 0 else None)


def require(info: Json, limits: Limits) -> None:
    """`info` is what the engine says of itself."""
    asked = (("memory", limits.memory_bytes, "MemoryLimit"), ("cpus", limits.cpus, "CpuCfsQuota"))
    if lacking := [key for key, value, ability in asked if value and not info.get(ability)]:
        raise Unsupported(
            f"this Docker engine cannot limit {' or '.join(f'`{key}`' for key in lacking)}",
            f"Nothing was run. Run `aibox config unset {lacking[0]}`, or give the engine that cgroup. "
            "A rootless one needs cgroup v2, with its controllers delegated by systemd.",
        )


def resources(info: Json, limits: Limits) -> dict[str, int]:
    """Even to say "no limit" is an error where the cgroup is missing."""
    settings = {}
    if info.get("MemoryLimit"):
        settings["Memory"] = settings["MemorySwap"] = limits.memory_bytes or _NO_MEMORY_LIMIT
    if info.get("CpuCfsQuota"):
        settings |= {"CpuPeriod": _PERIOD, "CpuQuota": round(limits.cpus * _PERIOD) if limits.cpus else -1}
    return settings
