"""What all of aibox's pods have in common. The claim has three folders at its top:

store/       the store
toolbox/     as runtimes/inside/toolbox_volume.py lays it out
activity/    a folder for each sandbox, in which its pod says what runs in it
"""

import hashlib
import json
from collections.abc import Iterable

from aibox.core import inside
from aibox.core.plan import Image, Mount
from aibox.runtimes.kubernetes.cluster import GRACE_S, Cluster, Json

SETUP = "aibox.setup"  # a label: the checksum of what a pod was made with
NEAR = "aibox.near"  # a label of the pods that lock folders, which on NFS holds within one node only
TOOLBOX: Json = {"name": "claim", "subPath": "toolbox", "mountPath": inside.TOOLBOX, "readOnly": True}


def stock_image(node_version: int) -> str:
    return f"node:{node_version}-bookworm"


# For the pods that serve all sandboxes, which one's `node_version` must not replace or break.
SHARED_IMAGE = stock_image(Image().node_version)


def completed(command: list[str], toolbox: str) -> list[str]:
    """The command, once the stock image has what system.sh adds."""
    link = f"ln -s {toolbox}/bin {toolbox}/lib {toolbox}/python /.aibox/"
    unpack = "tar -x --skip-old-files --keep-directory-symlink -C / -f /.aibox/python/system.tar"
    return ["sh", "-ec", f'{link}; {unpack}; exec "$@"', "sh", *command]


def claim_name(cluster: Cluster) -> str:
    return f"{cluster.owner}-home"


def in_store(mount: Mount) -> Json:
    place = {"mountPath": mount.target, "readOnly": mount.mode != "rw"}
    return {"name": "claim", "subPath": f"store/{mount.source}"} | place


def container(name: str, image: str, command: Iterable[str], mounts: Iterable[Json], **more: object) -> Json:
    """It runs as root, with the usual capabilities, less the one to forge packets."""
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [*command],
        "workingDir": "/",
        "volumeMounts": [*mounts],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"drop": ["NET_RAW"]}},
    } | more


def serving_all() -> Json:
    """The resources of a container that all sandboxes wait for. On a busy node, its request is its share."""
    return {"requests": {"cpu": "250m", "memory": "128Mi"}}


def confined(uid: int, gid: int, *capabilities: str) -> Json:
    return {
        "runAsUser": uid,
        "runAsGroup": gid,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": [*capabilities]},
    }


def spec(cluster: Cluster, architecture: str, *containers: Json, **more: object) -> Json:
    """The toolbox's programs are for one `architecture`. That is empty until they are built."""
    return {
        "containers": [*containers],
        "volumes": [{"name": "claim", "persistentVolumeClaim": {"claimName": claim_name(cluster)}}],
        "nodeSelector": {"kubernetes.io/os": "linux"}
        | ({"kubernetes.io/arch": architecture} if architecture else {}),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_S,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    } | more


def near(cluster: Cluster) -> Json:
    """An affinity for the other pods that have the label NEAR."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {NEAR: cluster.owner}}}
    preferred = [{"weight": 100, "podAffinityTerm": term}]
    return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


def pod(name: str, labels: dict[str, str], made_of: Json, annotations: dict[str, str] | None = None) -> Json:
    metadata = {"name": name, "labels": labels | {SETUP: checksum(made_of)}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": made_of}


def checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
