"""Sidecars that serve all sandboxes. Each is a Deployment, so the cluster replaces it while the user is away.

A sandbox reaches one by a Unix socket, and that does not cross nodes. inside/bridge.py carries it over.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.files import write_whole
from aibox.core.names import Sandbox
from aibox.core.plan import Mount, Sidecar
from aibox.runtimes import toolbox
from aibox.runtimes.kubernetes import pods
from aibox.runtimes.kubernetes.claim import Claim
from aibox.runtimes.kubernetes.cluster import Cluster, Json, is_lost, name_of, selector
from aibox.runtimes.kubernetes.inside import bridge
from aibox.runtimes.kubernetes.sidecar_client import SidecarClient
from aibox.runtimes.kubernetes.stream import Stream
from aibox.runtimes.kubernetes.wire import is_up
from aibox.store import layout

_SERVICE = "aibox.service"  # a label, with the sidecar's name
_MADE_TIMEOUT_S = 30  # for a Deployment to have its pod
_LOST_NODE_S = 10  # then the cluster moves the pod. Its own default is five minutes


class Services:
    """Meets `protocol.Sidecars`."""

    def __init__(
        self, cluster: Cluster, claim: Claim, folders: Folders, image_of: Callable[[Sandbox], str]
    ) -> None:
        self._cluster, self._claim, self._folders, self._image_of = cluster, claim, folders, image_of

    def find(self, name: str) -> SidecarClient | None:
        client = self._client(name)
        return client if client.running() else None

    def ask_image(self, sandbox: Sandbox, command: str) -> bytes:
        cluster, image, installed = self._cluster, self._image_of(sandbox), self._claim.ensure()
        cached = self._folders.cache / command / pods.checksum([image, installed.python])
        with self._folders.lock("ask-image"):
            with suppress(OSError):
                return cached.read_bytes()
            container = pods.container("image", image, ["sleep", "300"], [pods.TOOLBOX])
            made_of = pods.spec(cluster, installed.architecture, container, terminationGracePeriodSeconds=1)
            name = f"{cluster.owner}-job-{os.urandom(4).hex()}"
            pod = cluster.run_pod(pods.pod(name, cluster.labels("helper"), made_of), "a look at the image")
            argv = [toolbox.guest(installed.version), command]
            if image == self._claim.image:
                argv = pods.completed(argv, toolbox.current(cluster.owner))
            try:
                with closing(Stream(cluster.api.folder, name, "image", argv)) as stream:
                    pieces = list(stream.pieces())
                    code = stream.exit_code()
            finally:
                cluster.delete("pods", pod)
            stdout, stderr = (b"".join(data for kind, data in pieces if kind == it) for it in (True, False))
            if code:
                raise AiboxError(f"`{command}` failed in the image", log=stderr.decode(errors="replace"))
            write_whole(cached, stdout)
            return stdout

    def trial(self, sidecar: Sidecar) -> AbstractContextManager[SidecarClient]:
        raise Unsupported(f"the kubernetes runtime has no {sidecar.name}")

    def stop_shared(self) -> None:
        self.remove_unless("pods")

    # The rest is for the runtime.

    def remove_unless(self, kind: str) -> None:
        """Remove them all, unless a sandbox has an object of this kind."""
        cluster = self._cluster
        with self._folders.lock("services"):
            if not cluster.listed(kind, cluster.labels("sandbox")):
                for part in ("deployments", "services"):
                    for found in cluster.listed(part, cluster.labels("service")):
                        cluster.delete(part, found)

    def begin(self, sidecar: Sidecar, owner: tuple[int, int]) -> str:
        """Have the cluster start it, and return its address. One of another aibox is replaced at once."""
        cluster, labels = self._cluster, self._labels(sidecar.name)
        name = f"{cluster.owner}-{sidecar.name}"
        template = self._template(sidecar, owner)
        setup = template["metadata"]["labels"][pods.SETUP]
        metadata = {"name": name, "labels": labels}
        with self._folders.lock("services"):
            found = cluster.get("deployments", name)
            if not (found and found["spec"]["replicas"] and _setup_of(found["spec"]["template"]) == setup):
                # A Deployment is accepted even if its pod is not, so that is tried first.
                tried = pods.pod(name, labels, template["spec"])
                template["spec"] = cluster.admit(tried, trial=True)[0]["spec"]
                # Two at once would both listen on the sockets in the store.
                made_of = {"replicas": 1, "strategy": {"type": "Recreate"}, "revisionHistoryLimit": 0}
                made_of |= {"selector": {"matchLabels": labels}, "template": template}
                if found:
                    cluster.patch("deployments", name, {"spec": made_of})
                else:
                    while left := cluster.listed("pods", labels):  # of one that was removed just now
                        cluster.remove_pods(left)
                    cluster.create("deployments", {"metadata": metadata, "spec": made_of})
            ports = [{"name": f"p{port}", "port": port} for port in (bridge.PORT, *bridge.TRIAL_PORTS)]
            way_in = {"selector": labels, "ports": ports}
            service = cluster.get("services", name) or cluster.create(
                "services", {"metadata": metadata, "spec": way_in}
            )
        if not service:
            raise AiboxError(f"another aibox is starting the {sidecar.name}", "Run the command again.")
        return str(service["spec"]["clusterIP"])

    def await_up(self, sidecar: Sidecar, owner: tuple[int, int]) -> SidecarClient:
        cluster, setup = self._cluster, _setup_of(self._template(sidecar, owner))

        def states() -> Iterator[Json]:
            seen = time.monotonic()
            while time.monotonic() < seen + _MADE_TIMEOUT_S:
                listed = cluster.listed("pods", self._labels(sidecar.name))
                cluster.remove_pods(filter(is_lost, listed))
                for pod in sorted(listed, key=is_up, reverse=True):
                    ending = pod["metadata"].get("deletionTimestamp") or pod["status"]["phase"] == "Failed"
                    if _setup_of(pod) == setup and not (ending or is_lost(pod)):
                        yield pod
                        seen = time.monotonic()
                        break
                time.sleep(0.3)
            found = cluster.get("deployments", f"{cluster.owner}-{sidecar.name}") or {"status": {}}
            said = (one.get("message", "") for one in found["status"].get("conditions", ()))
            raise AiboxError(
                f"the cluster makes no pod for the {sidecar.name}", "Nothing was run.", log="\n".join(said)
            )

        return self._client(sidecar.name, name_of(cluster.await_pod(states(), f"the {sidecar.name}")))

    def _template(self, sidecar: Sidecar, owner: tuple[int, int]) -> Json:
        cluster, installed, image = self._cluster, self._claim.ensure(), pods.SHARED_IMAGE
        guest = toolbox.guest(installed.version)
        env = {**sidecar.env, "PATH": f"{guest.rpartition('/')[0]}:/usr/bin:/bin"}
        security = pods.confined(*owner) | {"readOnlyRootFilesystem": True}
        service = pods.container(
            sidecar.name,
            image,
            [guest, *sidecar.command[1:]],
            [pods.TOOLBOX, *map(pods.in_store, sidecar.mounts)],
            env=[{"name": name, "value": value} for name, value in env.items()],
            stdin=True,  # for questions
            resources=pods.serving_all(),
            securityContext=security,
        )
        if sidecar.memory_bytes:
            service["resources"]["limits"] = {"memory": str(sidecar.memory_bytes)}
        slices = pods.in_store(Mount(layout.GATEWAY, f"{bridge.STORE}/{layout.GATEWAY}", "ro", stored=True))
        far_end = pods.container("bridge", image, [guest, "pod.bridge"], [pods.TOOLBOX, slices])
        lost_node = [
            {"key": f"node.kubernetes.io/{state}", "effect": "NoExecute", "operator": "Exists"}
            | {"tolerationSeconds": _LOST_NODE_S}
            for state in ("not-ready", "unreachable")
        ]
        made_of = pods.spec(
            cluster,
            installed.architecture,
            service,
            far_end | {"securityContext": security},
            restartPolicy="Always",
            affinity=pods.near(cluster),
            tolerations=lost_node,
        )
        labels = self._labels(sidecar.name) | {pods.NEAR: cluster.owner, pods.SETUP: pods.checksum(made_of)}
        return {"metadata": {"labels": labels}, "spec": made_of}

    def _labels(self, name: str) -> dict[str, str]:
        return self._cluster.labels("service") | {_SERVICE: name}

    def _client(self, name: str, pod: str = "") -> SidecarClient:
        return SidecarClient(self._cluster.api.folder, selector(self._labels(name)), name, pod)


def _setup_of(pod: Json) -> str:
    return str(pod["metadata"]["labels"].get(pods.SETUP))
