"""The pods in which jobs run. Most share one, which ends when it is idle (see runtimes/inside/helper.py)."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from socket import socketpair

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError, Gone, Unsupported
from aibox.runtimes import toolbox
from aibox.runtimes.inside.helper import BEGUN
from aibox.runtimes.kubernetes import pods
from aibox.runtimes.kubernetes.claim import Claim
from aibox.runtimes.kubernetes.cluster import Cluster, Json, NotStarted, name_of
from aibox.runtimes.kubernetes.inside.activity import ALL_ACTIVITY
from aibox.runtimes.kubernetes.stream import Stream
from aibox.runtimes.kubernetes.wire import is_up
from aibox.store.client import Process, Reach

IDLE_S = 300  # longer than on Docker, since a pod takes seconds to start
_STORE, _LOCK, _CONTAINER = "/store", "/run/aibox-jobs", "helper"
_TRIES = 4


class Helpers:
    def __init__(self, cluster: Cluster, claim: Claim, folders: Folders) -> None:
        self._cluster, self._claim, self._folders = cluster, claim, folders
        self._shared = f"{cluster.owner}-helper"
        self._known_up, self._looking = False, threading.Lock()

    def start(self, reach: Reach) -> Process:
        if reach.seen or reach.volume:
            raise Unsupported("the kubernetes runtime cannot read this machine's folders or Docker's volumes")
        if reach != Reach():
            return self.start_alone(reach)[1]
        log = ""
        for _ in range(_TRIES):
            try:
                with self._looking:
                    self._known_up = self._known_up or bool(self._bring_up())
                return self._begin(self._shared, "pod.offline")
            except (Gone, NotStarted) as error:
                self._known_up, log = False, f"{error.message}\n{error.log}"
        raise AiboxError("the pod for work on the store does not stay up", "Nothing was changed.", log=log)

    def start_alone(self, reach: Reach, **placing: object) -> tuple[str, Process]:
        """In a pod that ends with the job. Returns that pod's node too."""
        name = f"{self._cluster.owner}-job-{os.urandom(4).hex()}"
        pod = self._cluster.run_pod(self._manifest(name, reach, {}, **placing), "a pod for work on the store")
        trust = self._claim.trust() if reach.online else ""
        job = self._begin(
            name, "helper" if reach.online else "pod.offline", trust, lambda: self._discard(pod)
        )
        return pod["spec"]["nodeName"], job

    def stop(self) -> None:
        """A helper in which a job runs ends after that job, or when its time to end is up."""
        self._known_up = False
        listed = self._cluster.listed("pods", self._cluster.labels("helper"))
        self._cluster.remove_pods(pod for pod in listed if name_of(pod) == self._shared or not is_up(pod))

    def node(self) -> str:
        """Where the shared one runs."""
        return str(self._bring_up()["spec"]["nodeName"])

    def _bring_up(self) -> Json:
        cluster = self._cluster
        if (pod := cluster.get("pods", self._shared)) and is_up(pod):
            return pod
        manifest = self._manifest(
            self._shared, Reach(), {pods.NEAR: cluster.owner}, affinity=pods.near(cluster)
        )
        with self._folders.lock("helper"):
            pod = cluster.get("pods", self._shared)
            coming = (
                pod and pod["status"]["phase"] == "Pending" and not pod["metadata"].get("deletionTimestamp")
            )
            if pod and not (is_up(pod) or coming):
                cluster.remove_pods([pod])
            return cluster.run_pod(manifest, "the pod for work on the store")

    def _manifest(self, name: str, reach: Reach, labels: dict[str, str], **placing: object) -> Json:
        installed = self._claim.ensure()
        store = {"name": "claim", "subPath": f"store/{reach.slice or ''}".rstrip("/"), "mountPath": _STORE}
        activity = (
            [] if reach.slice else [{"name": "claim", "subPath": "activity", "mountPath": ALL_ACTIVITY}]
        )
        wait = [toolbox.guest(installed.version), "helper", "wait", _LOCK, str(IDLE_S)]
        container = pods.container(_CONTAINER, pods.SHARED_IMAGE, wait, [pods.TOOLBOX, store, *activity])
        container["resources"] = pods.serving_all()
        # With one process namespace, the pod's own first process collects what jobs leave behind.
        made_of = pods.spec(self._cluster, installed.architecture, container, shareProcessNamespace=True)
        return pods.pod(name, self._cluster.labels("helper") | labels, made_of | placing)

    def _begin(
        self, pod: str, command: str, trust: str = "", end: Callable[[], None] = lambda: None
    ) -> Process:
        guest = toolbox.guest(self._claim.ensure().version)
        argv = [guest, command, "job", _LOCK, _STORE]
        if trust:
            argv = ["sh", "-ec", f'{trust}exec "$@"', "sh", *argv]
        stream, said = Stream(self._cluster.api.folder, pod, _CONTAINER, argv), b""
        for is_stdout, data in stream.pieces():
            if is_stdout and data == BEGUN:
                return _Job(stream, end)
            said += data
        stream.close()
        raise Gone("the helper is ending", log=said.decode(errors="replace"))

    def _discard(self, pod: Json) -> None:
        with suppress(AiboxError):  # it ends by itself
            self._cluster.delete("pods", pod, gracePeriodSeconds=1)


class _Job:
    """Meets `store.client.Process`."""

    def __init__(self, stream: Stream, end: Callable[[], None]) -> None:
        self._stream, self._end = stream, end
        self.input, self._relayed = socketpair()

    def output(self) -> Iterator[tuple[bool, bytes]]:
        return self._stream.pieces(self._relayed.fileno())

    def exit_code(self) -> int:
        return self._stream.exit_code()

    def kill(self) -> None:
        """The cluster cannot kill an exec. The job notices that its input has ended."""
        self._stream.close()

    def close(self) -> None:
        for closable in (self._stream, self.input, self._relayed):
            closable.close()
        self._end()
