"""Hold a pod to its `net` by a NetworkPolicy, where it cannot have nftables. inside/policy.py is its part.

A pod has no token, so this machine writes the policy.
"""

import json

from aibox.core.errors import AiboxError
from aibox.host.locks import Lock
from aibox.runtimes.kubernetes import pods
from aibox.runtimes.kubernetes.cluster import Cluster, Json, name_of
from aibox.runtimes.kubernetes.inside.bridge import PORT, TRIAL_PORTS
from aibox.runtimes.kubernetes.sidecar_client import SidecarClient

KIND = "networkpolicies"


def close(cluster: Cluster, pod: Json) -> None:
    """Give a pod that is yet to be made a policy which allows only the gateway."""
    record, spec = cluster.get("configmaps", name_of(pod)), _spec(cluster, pod, TRIAL_PORTS[0], [])
    if own(cluster, pod):
        cluster.patch(KIND, name_of(pod), {"spec": spec})
    elif record:  # as its owner, that takes the policy along when it goes
        owner = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": name_of(pod),
            "uid": record["metadata"]["uid"],
        }
        cluster.create(KIND, {"metadata": {"name": name_of(pod), "ownerReferences": [owner]}, "spec": spec})


class PolicyKeeper(SidecarClient):
    """A pod's container `network`. What changes its firewall is also put in force in its policy."""

    def __init__(self, network: SidecarClient, cluster: Cluster, pod: Json, lock: Lock) -> None:
        super().__init__(*network.address[1:])
        self._namespace, self._held, self._lock = cluster, pod, lock

    def ask(self, question: bytes) -> bytes | None:
        if "seconds" in json.loads(question):
            return super().ask(question)
        with self._lock:
            if (answer := super().ask(question)) != b'""':
                return answer
            if not (policy := own(self._namespace, self._held)):
                self._namespace.remove_pods([self._held])
                return json.dumps("its NetworkPolicy was deleted, so the sandbox was stopped").encode()
            if not (rules := super().ask(b'{"egress": true}')):
                return None
            was_open = policy["spec"]["egress"][0]["ports"][-1]["port"]
            trial = next(port for port in TRIAL_PORTS if port != was_open)
            spec = _spec(self._namespace, self._held, trial, json.loads(rules))
            self._namespace.patch(KIND, name_of(policy), {"spec": spec})
            return super().ask(b'{"trial": %d}' % trial)


def _spec(cluster: Cluster, pod: Json, trial: int, egress: list[Json]) -> Json:
    """It selects by the pod's set-up too, so what an earlier pod was allowed never counts for this one."""
    gateway = {
        "to": [{"podSelector": {"matchLabels": cluster.labels("service")}}],
        "ports": [{"port": PORT}, {"port": trial}],
    }
    labels = pod["metadata"]["labels"]
    chosen = {name: labels[name] for name in ("aibox.namespace", "aibox.sandbox", pods.SETUP)}
    return {
        "podSelector": {"matchLabels": chosen},
        "policyTypes": ["Ingress", "Egress"],
        "egress": [gateway, *egress],
    }


def own(cluster: Cluster, pod: Json) -> Json | None:
    """The pod's policy. Policies add up, so it is an error if another allows the pod anything."""
    listed = {name_of(policy): policy for policy in cluster.listed(KIND, {})}
    found = listed.pop(name_of(pod), None)
    for name, policy in listed.items():
        spec = policy["spec"]
        if (spec.get("egress") or spec.get("ingress")) and selects(
            spec["podSelector"], pod["metadata"]["labels"]
        ):
            raise AiboxError(
                f"the NetworkPolicy {name} would allow the sandbox more than its `net` does",
                "Nothing was run. Have it leave out the label aibox.sandbox, or use another namespace.",
            )
    return found


def selects(selector: Json, labels: dict[str, str]) -> bool:
    def holds(term: Json) -> bool:
        found = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    named: Json = selector.get("matchLabels", {})
    return named.items() <= labels.items() and all(map(holds, selector.get("matchExpressions", ())))
