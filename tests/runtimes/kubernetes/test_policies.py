"""`net` by NetworkPolicy, where a pod cannot have nftables."""

from ipaddress import ip_address, ip_network

import pytest

from aibox.core.firewall import Firewall
from aibox.runtimes.kubernetes.inside.policy import egress
from aibox.runtimes.kubernetes.policies import selects
from tests.conformance.test_background import detach
from tests.network.outside import Site
from tests.support import cluster
from tests.support.enforcer import enforcing
from tests.support.waiting import until

FIREWALL = Firewall(
    own=("198.51.100.4",),
    allow=("10.1.0.0/16", "10.2.0.5:5432", "10.3.0.5:80", "wiki.test", "fd00::5"),
    deny=("10.1.2.0/24", "10.3.0.0/16", "10.2.0.5:22", "203.0.113.9"),
)


@pytest.mark.parametrize("port", [22, 80, 5432])
@pytest.mark.parametrize(
    "address",
    [
        *("203.0.113.7", "203.0.113.9", "198.51.100.4", "2001:db8::1", "fd00::5", "fd00::6"),
        *("10.0.0.1", "10.1.0.1", "10.1.2.1", "10.2.0.5", "10.3.0.5", "10.4.0.1", "64:ff9b::a00:1"),
    ],
)
def test_a_policy_allows_what_the_firewall_permits(address, port):
    def allows(rule):
        block = rule["to"][0]["ipBlock"]
        inside, *holes = (ip_address(address) in ip_network(it) for it in (block["cidr"], *block["except"]))
        return inside and not any(holes) and port in ([it["port"] for it in rule["ports"]] or [port])

    rules = egress(FIREWALL, FIREWALL.openings(lambda _: ["10.4.0.1"]))
    assert any(map(allows, rules)) == FIREWALL.permits(address, port, "wiki.test" * (address == "10.4.0.1"))


@pytest.mark.parametrize(
    ("term", "selected"),
    [
        ({"key": "role", "operator": "In", "values": ["sandbox"]}, True),
        ({"key": "role", "operator": "NotIn", "values": ["sandbox"]}, False),
        ({"key": "team", "operator": "NotIn", "values": ["web"]}, True),
        ({"key": "team", "operator": "Exists"}, False),
        ({"key": "role", "operator": "DoesNotExist"}, False),
    ],
)
def test_another_policy_selects_as_on_the_cluster(term, selected):
    assert selects({"matchExpressions": [term]}, {"role": "sandbox"}) == selected
    assert not selects({"matchExpressions": [term], "matchLabels": {"role": "web"}}, {"role": "sandbox"})


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["kubernetes"])
def test_under_baseline_pod_security_net_holds_by_a_policy_or_nothing_runs(
    machine, shop, blog, here, start, files
):
    def answers(*targets, net="internet"):
        line = "".join(f"sudo curl -sf --noproxy '*' -m 3 -o /dev/null {it} && echo {it}; " for it in targets)
        return shop.aibox("--net", net, "shell", f"{line}true").stdout.split()

    machine.give_toolbox().use_workspace("main")
    machine.cluster.kubectl("label", "ns", machine.namespace, "pod-security.kubernetes.io/enforce=baseline")
    said = shop.run("touch", "ran", code=125).stderr
    assert "ignores its NetworkPolicy" in said and "--net open" in said and not machine.cluster.pods()

    detach(blog, "--net", "open", "run", "python3", "-m", "http.server", "8000")
    [neighbour] = (f"{pod['status']['podIP']}:8000" for pod in machine.cluster.pods().values())
    wiki = f"{here}:{start(Site(here, files)).port}"
    targets = "public.test/hello", f"{wiki}/hello", neighbour
    with enforcing(machine.cluster):
        assert answers(*targets) == [targets[0]]
        shop.run("test", "-e", "ran", code=1)
        shop.aibox("net", "allow", wiki)
        assert answers(*targets) == [*targets[:2]]
        shop.aibox("net", "deny", wiki)
        assert answers(*targets) == [targets[0]]

        shop.aibox("net", "allow", "public.test")
        assert answers(*targets, net="allowlist") == []
        assert shop.shell("curl -sf public.test/hello").stdout == "hello\n"

        spec = {"podSelector": {}, "egress": [{"to": [{"ipBlock": {"cidr": f"{here}/32"}}]}]}
        machine.cluster.apply(cluster.manifest("NetworkPolicy", "wide", "networking.k8s.io/v1", spec=spec))
        assert "NetworkPolicy wide would allow" in shop.aibox("--net", "none", "run", "true", code=125).stderr
        machine.cluster.kubectl("delete", "networkpolicy", "wide")
        assert answers(*targets, net="none") == []
    assert answers(*targets, net="open") == [*targets]

    shop.aibox("rm", "--yes")
    until(lambda: not machine.cluster.kubectl("get", "networkpolicies", "--output=name"))
