from types import SimpleNamespace

import pytest

from aibox.core.errors import Unsupported
from aibox.core.plan import Limits, Mount, Nested
from aibox.runtimes.docker import limits

# What `docker info` says of an engine.
WHOLE = {"MemoryLimit": True, "CpuCfsQuota": True, "PidsLimit": True, "MemTotal": 2**33}
MEMORY_ALONE = {"MemoryLimit": True, "CpuCfsQuota": False}
NO_CGROUPS = {"MemoryLimit": False, "CpuCfsQuota": False}


@pytest.mark.parametrize(
    ("info", "wanted", "named"),
    [
        (NO_CGROUPS, Limits(2**30, None), "limit `memory`$"),
        (NO_CGROUPS, Limits(2**30, 1.5), "limit `memory` or `cpus`$"),
        (MEMORY_ALONE, Limits(2**30, 1.5), "limit `cpus`$"),
        (MEMORY_ALONE, Limits(pids=100), "limit `pids`$"),
    ],
)
def test_a_limit_that_the_engine_would_drop_is_refused_by_name(info, wanted, named):
    with pytest.raises(Unsupported, match=named):
        limits.require(info, wanted)


def test_an_engine_hears_only_of_the_cgroups_that_it_has():
    assert limits.host_config(MEMORY_ALONE, Limits(2**30, None)) == {"Memory": 2**30, "MemorySwap": 2**30}
    assert limits.host_config(NO_CGROUPS, Limits()) == {}


@pytest.mark.parametrize(
    ("wanted", "held"),
    [
        (Limits(), Limits(6 * 2**30, None, 8192)),
        (Limits(None, 0.25), Limits(6 * 2**30, 0.25, 8192)),
        (Limits(2**29, 1.5, 100), Limits(2**29, 1.5, 100)),
    ],
)
def test_limits_read_back_as_they_were_set_or_as_their_defaults(wanted, held):
    limits.require(WHOLE, wanted)
    assert limits.of(limits.host_config(WHOLE, wanted)) == held


@pytest.mark.parametrize(
    ("wanted", "half"),
    [(Limits(), Limits(3 * 2**30, None, 4096)), (Limits(2**30, 1.5, 100), Limits(2**29, 0.75, 50))],
)
def test_a_sandbox_and_its_engine_keep_to_its_limits_together(wanted, half):
    link = Mount("link", "/link", "rw")
    plan = SimpleNamespace(limits=wanted, sidecars=[SimpleNamespace(nested=Nested(None, link))])
    assert limits.for_each(WHOLE, plan, [link]) == half
    assert limits.for_each(WHOLE, plan, []) == wanted, "live programs keep it as it was without one"
