"""One namespace of a cluster: its objects, and the wait for a pod to come or to go."""

import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.ui import Ui
from aibox.runtimes.kubernetes import kubeconfig, quota
from aibox.runtimes.kubernetes.wire import Api, is_up, quoted

Json = dict[str, Any]

GRACE_S = 20  # for a pod's programs to end, and for its system files to be saved
_TROUBLE_TIMEOUT_S = 15  # for a pod that has a problem which nobody has promised to solve
_ON_NODE_TIMEOUT_S = 40  # a node often needs a few tries to mount a volume, or to get an address
_START_TIMEOUT_S = 900
_LOOK_EVERY_S = 5  # at a pod that does not change, and at its events
_NOT_PULLED = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# Reasons of events: a node or a volume is coming.
_PROMISES = ("TriggeredScaleUp", "Nominated", "Provisioning")
_CHECK_NAMESPACE = "Check the namespace of your context, which `kubectl config get-contexts` shows."
# By words in the cluster's reason. The first that it has counts.
_WAYS_OUT = {
    "exceeded quota": "Lower `memory` or `cpus`, stop other workspaces, or ask for a larger quota.",
    "must specify limits.cpu": "Its quota counts cores, so give each sandbox some: aibox config set cpus 2",
    " usage per ": "Set `memory` and `cpus` to what its LimitRange allows.",
    " limit to request ratio ": "Set `memory` and `cpus` to what its LimitRange allows.",
    "violates PodSecurity": "Use a namespace whose Pod Security level is `baseline` or `privileged`.",
    " cannot ": f"{_CHECK_NAMESPACE} The manual's page on Kubernetes has the Role that aibox needs.",
    'namespaces "': _CHECK_NAMESPACE,
}


class ClusterError(AiboxError):
    def __init__(self, status: int, reason: str) -> None:
        way = next((way for words, way in _WAYS_OUT.items() if words in reason), "")
        hint = f"Nothing was run. {way}".strip()
        if status == 401:
            hint = "Sign in to the cluster again, so that `kubectl get pods` works."
        super().__init__(f"the cluster refuses: {reason}", hint)
        self.status = status


class NotStarted(AiboxError):
    """A pod's `container` has ended, and `log` is its own."""

    container = ""


class Cluster:
    def __init__(self, folders: Folders, context: str | None, ui: Ui) -> None:
        self._folders, self._context, self._ui = folders, context, ui
        self.owner = folders.namespace  # aibox's own namespace. Several may share one of the cluster's

    @cached_property
    def api(self) -> Api:
        return Api.at(kubeconfig.resolve(self._folders, self._context))

    def labels(self, role: str) -> dict[str, str]:
        return {"aibox.namespace": self.owner, "aibox.role": role}

    def request(self, method: str, route: str, body: object = None, *, allow: int = 0) -> Json | None:
        """None for the one status that is allowed to fail."""
        status, reply = self.api.ask(method, route, body)
        if status >= 300 and status != allow:
            raise ClusterError(status, str(reply.get("message")))
        return None if status == allow else dict(reply)

    def get(self, kind: str, name: str) -> Json | None:
        return self.request("GET", self.api.route(kind, name), allow=404)

    def listed(self, kind: str, labels: dict[str, str]) -> list[Json]:
        reply = self.request("GET", f"{self.api.route(kind)}?labelSelector={quoted(selector(labels))}")
        return list((reply or {}).get("items") or ())

    def create(self, kind: str, manifest: Json) -> Json | None:
        """None if one of that name exists."""
        return self.request("POST", self.api.route(kind), manifest, allow=409)

    def patch(self, kind: str, name: str, change: Json) -> None:
        self.request("PATCH", self.api.route(kind, name), change)

    def delete(self, kind: str, found: Json, **options: object) -> None:
        """Only this very object, and not one that has taken its name since."""
        options["preconditions"] = {"uid": found["metadata"]["uid"]}
        try:
            self.request("DELETE", self.api.route(kind, name_of(found)), options, allow=404)
        except ClusterError as error:
            if error.status != 409:
                raise

    def remove_pods(self, pods: Iterable[Json]) -> None:
        """Return once they are gone. A lost node confirms no end, so its pods are struck off."""
        pods = list(pods)
        for pod in pods:
            self.delete("pods", pod, **({"gracePeriodSeconds": 0} if is_lost(pod) else {}))
        deadline = time.monotonic() + GRACE_S + _TROUBLE_TIMEOUT_S
        for pod in pods:
            for now in self._states(name_of(pod)):
                if now["metadata"]["uid"] != pod["metadata"]["uid"]:
                    break
                if time.monotonic() > deadline or has_ended(now):
                    self.delete("pods", pod, gracePeriodSeconds=0)

    def admit(self, pod: Json, *, trial: bool = False) -> tuple[Json, Json | None]:
        """Create a pod, with the limits that a quota insists on. Returns what was sent, and what was made."""
        try:
            return pod, self.request("POST", self.api.route("pods") + "?dryRun=All" * trial, pod, allow=409)
        except ClusterError as error:
            if (limited := quota.with_limits(pod, error.message)) != pod:
                return self.admit(limited, trial=trial)
            if trial:  # the pod that it would replace may be what fills the quota
                return pod, None
            raise

    def run_pod(self, manifest: Json, what: str) -> Json:
        """Make a pod unless it exists, and return it once it is up. One that does not come up is deleted."""
        with _exit_on_signals():
            made = self.admit(manifest)[1]
            try:
                return self.await_pod(self._states(name_of(manifest), made), what)
            except BaseException:  # Ctrl-C too, or it would wait for room, and then take it for nobody
                if made:
                    with suppress(AiboxError):
                        self.delete("pods", made, gracePeriodSeconds=1)
                raise

    def await_pod(self, states: Iterable[Json], what: str) -> Json:
        began = calm = asked = time.monotonic()  # `calm` is when it last had no trouble
        events: list[Json] = []
        with self._ui.step(f"Starting {what}", routine=True) as step:
            for pod in states:
                if is_up(pod):
                    return pod
                self._require_hope(pod, what)
                if (now := time.monotonic()) - asked > _LOOK_EVERY_S:
                    events, asked = self._events(pod), now
                    step.note(events[-1].get("message", "") if events else "")
                trouble = _trouble(pod, events)
                reasons = {event.get("reason") for event in events}
                if not trouble or (reasons.intersection(_PROMISES) and "ProvisioningFailed" not in reasons):
                    calm = now
                patience = _ON_NODE_TIMEOUT_S if pod["spec"].get("nodeName") else _TROUBLE_TIMEOUT_S
                if now - calm > patience or now - began > _START_TIMEOUT_S:
                    raise self._stuck(pod, what, trouble or "it took too long")
        raise AiboxError(f"the pod of {what} was deleted as it started", "Run the command again.")

    def _states(self, name: str, known: Json | None = None) -> Iterator[Json]:
        """A pod as it is, then after each change or a few seconds without one, until it is gone."""
        query = f"watch=1&fieldSelector=metadata.name%3D{name}&timeoutSeconds={_LOOK_EVERY_S}"
        while pod := known or self.get("pods", name):
            yield pod
            known, version = None, pod["metadata"]["resourceVersion"]
            for event in self.api.watch(f"{self.api.route('pods')}?{query}&resourceVersion={version}"):
                if event["type"] == "MODIFIED":
                    yield event["object"]
                elif event["type"] == "DELETED":
                    break
                elif event["object"].get("code") == 403:
                    raise ClusterError(403, event["object"]["message"])
                else:  # that version is too old, or the server is busy
                    time.sleep(1)

    def _require_hope(self, pod: Json, what: str) -> None:
        for container in pod["status"].get("containerStatuses", ()):
            waiting, ended = (container["state"].get(state, {}) for state in ("waiting", "terminated"))
            if waiting.get("reason") in _NOT_PULLED:
                raise AiboxError(
                    f"the cluster cannot pull the image {container['image']}",
                    "Nothing was run. Check its name, and that the nodes can reach its registry.",
                    log=waiting.get("message", ""),
                )
            if ended or waiting.get("reason") == "CrashLoopBackOff":
                log = ended.get("message") or self.api.log(name_of(pod), container["name"])
                error = NotStarted(f"{what} stopped as it started", "Nothing was run.", log=log)
                error.container = container["name"]
                raise error
        if pod["status"].get("phase") == "Failed":
            raise self._stuck(pod, what, pod["status"].get("message", "it failed"))

    def _events(self, pod: Json) -> list[Json]:
        """Its own, and those of a claim that it still waits for."""
        uids = [one["metadata"]["uid"] for one in (pod, *self._unbound_claims(pod))]
        routes = (f"{self.api.route('events')}?fieldSelector=involvedObject.uid%3D{uid}" for uid in uids)
        return [event for route in routes for event in self.api.ask("GET", route)[1].get("items") or ()]

    def _unbound_claims(self, pod: Json) -> Iterator[Json]:
        for volume in () if pod["spec"].get("nodeName") else pod["spec"]["volumes"]:
            name = volume.get("persistentVolumeClaim", {}).get("claimName")
            if name and (claim := self.get("persistentvolumeclaims", name)) and is_unbound(claim):
                yield claim

    def _stuck(self, pod: Json, what: str, trouble: str) -> AiboxError:
        if node := pod["spec"].get("nodeName"):
            return AiboxError(f"{what} does not start on the node {node}: {trouble}", "Nothing was run.")
        way = "Lower `memory` or `cpus`, stop other workspaces, or add a node."
        for claim in self._unbound_claims(pod):
            way = "Name a class that has ReadWriteMany, with `aibox config set storage_class NAME`."
            if (current := claim["spec"].get("storageClassName")) is not None:
                access = self.api.access
                place = ["--context", access["context"], "--namespace", access["namespace"]]
                way += f" The empty claim keeps its class `{current}`, so then delete it:\n  "
                way += shlex.join(["kubectl", *place, "delete", "pvc", name_of(claim)])
        return AiboxError(f"the cluster cannot schedule {what}: {trouble}", f"Nothing was run. {way}")


def selector(labels: dict[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def name_of(manifest: Json) -> str:
    return str(manifest["metadata"]["name"])


def since(pod: Json) -> datetime:
    return datetime.fromisoformat(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"])


def is_lost(pod: Json) -> bool:
    """The cluster has marked it as not ready, though its node last said that all of it was."""
    ready = {one["type"]: one["status"] == "True" for one in pod["status"].get("conditions", ())}
    return ready.get("ContainersReady", False) and not ready.get("Ready")


def is_unbound(claim: Json) -> bool:
    """It has never had a volume, and so holds nothing."""
    return not claim["spec"].get("volumeName")


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def waits_for(pod: Json) -> str:
    """Nothing, if it is up."""
    if is_up(pod):
        return ""
    if not (node := pod["spec"].get("nodeName")):
        what = "a node"
    elif is_lost(pod):
        what = f"the node {node}, which does not answer"
    else:
        what = f"its pod to {'end' if pod['metadata'].get('deletionTimestamp') else 'start'} on {node}"
    return ": ".join(filter(None, [what, _trouble(pod, [])]))


def _trouble(pod: Json, events: list[Json]) -> str:
    """Why it is not coming up, in the cluster's words. Nothing, if it only takes its time."""
    if not pod["spec"].get("nodeName"):
        of_claim = (one for one in events if one["involvedObject"]["kind"] == "PersistentVolumeClaim")
        said = [*pod["status"].get("conditions", ()), *list(of_claim)[-1:]]
        return " ".join(filter(None, (one.get("message") for one in said)))
    waiting = (one["state"].get("waiting", {}) for one in pod["status"].get("containerStatuses", ()))
    warnings = (event for event in events[-1:] if event.get("reason", "").startswith("Failed"))
    unsolved = (one for one in (*waiting, *warnings) if one.get("reason") != "FailedScheduling")
    return next(filter(None, (one.get("message") for one in unsolved)), "")


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """A `kill` or a closed terminal unwinds the block, where it would end this process on the spot."""
    ending = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    taken = [number for number in ending if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
