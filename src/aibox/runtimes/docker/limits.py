"""A sandbox's limits on memory, CPU and processes. `info` is the engine's `/info`."""

from collections.abc import Collection

from aibox.core.errors import Unsupported
from aibox.core.plan import Limits, Mount, Plan
from aibox.runtimes.docker.engine import Engine, Json

# Far above real work, and low enough that a runaway program leaves the machine usable.
DEFAULT_MEMORY_SHARE = 0.75
DEFAULT_PIDS = 8192

_PERIOD = 100_000


def require(info: Json, limits: Limits) -> None:
    """A limit that the user set must hold. A default holds where the engine has its cgroup."""
    asked = (
        ("memory", limits.memory_bytes, "MemoryLimit"),
        ("cpus", limits.cpus, "CpuCfsQuota"),
        ("pids", limits.pids, "PidsLimit"),
    )
    if lacking := [key for key, value, ability in asked if value and not info.get(ability)]:
        raise Unsupported(
            f"this Docker engine cannot limit {' or '.join(f'`{key}`' for key in lacking)}",
            f"Nothing was run. Run `aibox config unset {lacking[0]}`, or give the engine that cgroup. "
            "A rootless one needs cgroup v2, with its controllers delegated by systemd.",
        )


def for_each(info: Json, plan: Plan, mounts: Collection[Mount]) -> Limits:
    """Half, if a sandbox with these mounts has a nested sidecar. Docker has no limit over two containers."""
    if not any(one.nested and one.nested.link in mounts for one in plan.sidecars):
        return plan.limits
    whole = of(host_config(info, plan.limits))
    memory, cpus, pids = whole.memory_bytes, whole.cpus, whole.pids
    return Limits(memory and memory // 2, cpus and max(cpus / 2, 0.01), pids and max(pids // 2, 1))


def host_config(info: Json, limits: Limits) -> dict[str, int]:
    """Even to say "no limit" is an error where the cgroup is missing."""
    settings: dict[str, int] = {}
    if info.get("MemoryLimit"):
        memory = limits.memory_bytes or int(info["MemTotal"] * DEFAULT_MEMORY_SHARE)
        settings |= {"Memory": memory, "MemorySwap": memory}
    if info.get("CpuCfsQuota"):
        settings |= {"CpuPeriod": _PERIOD, "CpuQuota": round(limits.cpus * _PERIOD) if limits.cpus else -1}
    if info.get("PidsLimit"):
        settings["PidsLimit"] = limits.pids or DEFAULT_PIDS
    return settings


def of(config: Json) -> Limits:
    """The limits in a container's HostConfig."""
    memory, quota, pids = (max(config.get(key) or 0, 0) for key in ("Memory", "CpuQuota", "PidsLimit"))
    return Limits(memory or None, quota / _PERIOD or None, pids or None)


def differ(info: Json, present: Limits, wanted: Limits) -> bool:
    return present != of(host_config(info, wanted))


def update(engine: Engine, container: str, present: Limits, wanted: Limits) -> None:
    if differ(engine.info, present, wanted):
        engine.post(f"/containers/{container}/update", host_config(engine.info, wanted))
