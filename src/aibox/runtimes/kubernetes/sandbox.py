"""A sandbox's pod, and the record that stands for the sandbox while it has none.

The pod has two containers. `sandbox` runs the programs. `network` holds the pod's network to its `net`,
out of the reach of sudo, and carries the way to the gateway.
"""

import json
from dataclasses import astuple

from aibox.core import inside
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Limits, Mount, Plan
from aibox.runtimes import toolbox
from aibox.runtimes.kubernetes import pods
from aibox.runtimes.kubernetes.claim import Installed
from aibox.runtimes.kubernetes.cluster import Cluster, Json
from aibox.runtimes.kubernetes.enter import CONTAINER
from aibox.runtimes.kubernetes.inside import bridge, report

NETWORK = "network"
NFTABLES, POLICY = "nftables", "policy"  # the means of holding a pod to its `net`
# What the scheduler sets aside for a sandbox with no `memory` or `cpus`.
_USUAL_REQUESTS = {"cpu": "100m", "memory": "512Mi"}
# Roomy, since under cgroup v2 a node ends all of a container's programs when one of them reaches it.
_USUAL_LIMITS = {"memory": "8Gi"}


def name(cluster: Cluster, sandbox: Sandbox) -> str:
    return f"{cluster.owner}-{sandbox.project.slug[:63]}-{sandbox.id}"


def labels(cluster: Cluster, sandbox: Sandbox) -> dict[str, str]:
    return cluster.labels("sandbox") | {"aibox.sandbox": sandbox.id}


def record(cluster: Cluster, sandbox: Sandbox) -> Json:
    """A ConfigMap."""
    identity = {"name": name(cluster, sandbox), "labels": labels(cluster, sandbox)}
    return {"metadata": identity | {"annotations": _whose(sandbox)}}


def sandbox_of(found: Json) -> Sandbox:
    """Of a pod or of a record."""
    path, workspace = json.loads(found["metadata"]["annotations"]["aibox.sandbox"])
    return Sandbox(Project(path), workspace)


def noted(pod: Json, key: str) -> str:
    return str(pod["metadata"]["annotations"][f"aibox.{key}"])


def has_policy(pod: Json) -> bool:
    return bool(pod["metadata"]["annotations"].get("aibox.means") == POLICY)


def mounts_of(pod: Json) -> list[Mount]:
    return [Mount(*fields) for fields in json.loads(noted(pod, "mounts"))]


def manifest(
    cluster: Cluster,
    plan: Plan,
    installed: Installed,
    image: str,
    gateway: str,
    owner: tuple[int, int],
    means: str,
) -> Json:
    """`gateway` is its Service's address, if the plan has one."""
    sandbox, stock = plan.sandbox, pods.stock_image(plan.image.node_version)
    current = toolbox.current(cluster.owner)
    guest = f"{current}/bin/aibox-guest"
    init = [guest, "pod.init", current, *map(str, owner)]

    # Of two at one target, the later counts. The gateway's slice moves aside for the bridge's socket.
    planned = {mount.target: pods.in_store(mount) for mount in plan.mounts}
    way_in = [planned.pop(inside.GATEWAY) | {"mountPath": bridge.SLICE}] if inside.GATEWAY in planned else []
    sockets = {"name": "gateway", "mountPath": inside.GATEWAY}
    own = [
        pods.TOOLBOX,
        sockets | {"readOnly": True},
        {"name": "claim", "subPath": f"activity/{sandbox.id}", "mountPath": report.FOLDER},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    programs = pods.container(
        CONTAINER,
        image,
        pods.completed(init, current) if image == stock else init,
        [*own, *way_in, *planned.values()],
        resources=_resources(plan.limits),
        env=[{"name": inside.OWN_KERNEL, "value": inside.IN_A_POD}] if plan.oci_runtime else [],
    )
    network = pods.container(
        NETWORK,
        stock,
        [guest, "pod.network", plan.net, means, sandbox.id, gateway],
        [pods.TOOLBOX, sockets, *(mount | {"readOnly": False} for mount in way_in)],
        env=[{"name": "NODE_ADDRESSES", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIPs"}}}],
        stdin=True,  # for questions
        securityContext=pods.confined(
            0, 0, "DAC_OVERRIDE", "SYS_CHROOT", *["NET_ADMIN"] * (means == NFTABLES)
        ),
    )
    # The node's resolver, since the cluster's own tells of its services.
    made_of = pods.spec(cluster, installed.architecture, network, programs, dnsPolicy="Default")
    made_of["volumes"] += [
        {"name": "gateway", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}},
    ]
    made_of["hostname"] = sandbox.project.slug[:63].strip("-") or "sandbox"
    # A sandbox may use far more than it requests, and on large nodes requests this small decide nothing.
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    peers = {"labelSelector": {"matchLabels": cluster.labels("sandbox")}}
    made_of["topologySpreadConstraints"] = [spread | peers]
    if plan.oci_runtime:
        made_of["runtimeClassName"] = plan.oci_runtime
    notes = _whose(sandbox) | {
        "aibox.net": plan.net,
        "aibox.means": means,
        "aibox.user": "{}:{}".format(*owner),
        "aibox.image": image,
        "aibox.mounts": json.dumps([astuple(mount) for mount in plan.mounts]),
        "kubectl.kubernetes.io/default-container": CONTAINER,
    }
    return pods.pod(name(cluster, sandbox), labels(cluster, sandbox), made_of, notes)


def _whose(sandbox: Sandbox) -> dict[str, str]:
    return {"aibox.sandbox": json.dumps([sandbox.project.path, sandbox.workspace])}


def _resources(limits: Limits) -> Json:
    given = {"memory": str(limits.memory_bytes)} if limits.memory_bytes else {}
    given |= {"cpu": f"{round(limits.cpus * 1000)}m"} if limits.cpus else {}
    return {"requests": _USUAL_REQUESTS | given, "limits": _USUAL_LIMITS | given}
