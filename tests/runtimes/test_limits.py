import pytest

from aibox.core.errors import Unsupported
from aibox.core.plan import Limits
from aibox.runtimes.docker import container

# What `docker info` says of an engine.
WHOLE = {"MemoryLimit": True, "CpuCfsQuota": True}
MEMORY_ALONE = {"MemoryLimit": True, "CpuCfsQuota": False}
NO_CGROUPS = {"MemoryLimit": False, "CpuCfsQuota": False}


@pytest.mark.parametrize(
    ("info", "wanted", "named"),
    [
        (NO_CGROUPS, Limits(2**30, None), "limit `memory`$"),
        (NO_CGROUPS, Limits(2**30, 1.5), "limit `memory` or `cpus`$"),
        (MEMORY_ALONE, Limits(2**30, 1.5), "limit `cpus`$"),
    ],
)
def test_a_limit_that_the_engine_would_drop_is_refused_by_name(info, wanted, named):
    with pytest.raises(Unsupported, match=named):
        container.require_limits(info, wanted)


def test_an_engine_hears_only_of_the_cgroups_that_it_has():
    assert container.resources(MEMORY_ALONE, Limits(2**30, None)) == {"Memory": 2**30, "MemorySwap": 2**30}
    assert container.resources(NO_CGROUPS, Limits()) == {}


@pytest.mark.parametrize("wanted", [Limits(), Limits(2**30, None), Limits(None, 0.25), Limits(2**29, 1.5)])
def test_limits_read_back_as_they_were_set(wanted):
    container.require_limits(WHOLE, wanted)
    assert container.limits_of(container.resources(WHOLE, wanted)) == wanted
