"""A stand-in for a network plug-in that enforces NetworkPolicy, which the lab's cluster lacks.

It puts nftables rules in the network of each pod that a policy selects. It knows only what aibox uses.
"""

import json
import threading
from contextlib import contextmanager

from tests.support.machine import docker

_NO_RULES = "table inet enforcer\ndelete table inet enforcer\n"
# Finds the pod's network by its address, and loads the rules on stdin there.
_LOAD = """
for network in /run/netns/*; do
  if nsenter --net="$network" ip -o address | grep -qF " $1/"; then exec nsenter --net="$network" nft -f -; fi
done
"""


@contextmanager
def enforcing(namespace):
    over, loaded = threading.Event(), {}

    def keep_up():
        while not over.wait(0.3):
            listed = json.loads(namespace.kubectl("get", "pods,services,networkpolicies", "--output=json"))
            pods, services, policies = (
                [one for one in listed["items"] if one["kind"] == kind]
                for kind in ("Pod", "Service", "NetworkPolicy")
            )
            for pod in (pod for pod in pods if "podIP" in pod["status"]):
                own = [one["spec"] for one in policies if _selects(one["spec"]["podSelector"], pod)]
                if loaded.get(pod["metadata"]["uid"], _NO_RULES) != (script := _script(own, services)):
                    load = "sh", "-c", _LOAD, "-", pod["status"]["podIP"]
                    docker("exec", "--interactive", f"cluster-{pod['spec']['nodeName']}", *load, input=script)
                    loaded[pod["metadata"]["uid"]] = script

    (thread := threading.Thread(target=keep_up)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _selects(selector, found):
    return selector.get("matchLabels", {}).items() <= found["metadata"].get("labels", {}).items()


def _script(specs, services):
    rules = [
        f"{place} {port} accept"
        for spec in specs
        for rule in spec.get("egress", ())
        for peer in rule["to"]
        for place in _places(peer, services)
        for port in [f"{it['protocol'].lower()} dport {it['port']}" for it in rule.get("ports", ())] or [""]
    ]
    chains = (
        f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; "
        f"{'; '.join([f'{side} lo accept', 'ct state established,related accept', *more])}; }}"
        for hook, side, more in (("output", "oif", rules), ("input", "iif", []))
    )
    return _NO_RULES + ("table inet enforcer {\n" + "\n".join(chains) + "\n}\n" if specs else "")


def _places(peer, services):
    """In a pod's own network, a packet for a Service still has that address."""
    if "podSelector" in peer:
        return [f"ip daddr {it['spec']['clusterIP']}" for it in services if _selects(peer["podSelector"], it)]
    block = peer["ipBlock"]
    family = "ip6" if ":" in block["cidr"] else "ip"
    holes = (f"{family} daddr != {hole}" for hole in block.get("except", ()))
    return [" ".join([f"{family} daddr {block['cidr']}", *holes])]
