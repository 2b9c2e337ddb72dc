"""The Kubernetes runtime."""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import cast

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import inside
from aibox.core.errors import AiboxError, Gone, Unsupported
from aibox.core.names import Sandbox
from aibox.core.plan import NETS, Feature, Image, Net, Plan, Sidecar
from aibox.core.text import one_line, tally
from aibox.core.ui import Ui
from aibox.host.self_command import PYTHON
from aibox.runtimes import entry, protocol, shipped, toolbox
from aibox.runtimes.entry import Entrance
from aibox.runtimes.kubernetes import kubeconfig, pods, policies
from aibox.runtimes.kubernetes import sandbox as boxes
from aibox.runtimes.kubernetes.claim import Claim
from aibox.runtimes.kubernetes.cluster import (
    Cluster,
    ClusterError,
    Json,
    NotStarted,
    has_ended,
    name_of,
    selector,
    since,
    waits_for,
)
from aibox.runtimes.kubernetes.helpers import Helpers
from aibox.runtimes.kubernetes.inside import activity
from aibox.runtimes.kubernetes.services import Services
from aibox.runtimes.kubernetes.sidecar_client import SidecarClient
from aibox.runtimes.kubernetes.upkeep import ClusterUpkeep
from aibox.runtimes.kubernetes.wire import is_up
from aibox.runtimes.protocol import Found, Machine, RunningSidecar, Runtime, Started
from aibox.store.client import Store

Publish = Callable[[Plan], str]  # builds its image, pushes that to `registry`, and returns its name there

_FEATURES: tuple[Feature, ...] = (
    "allowlist",
    "firewall",
    "limits",
    "node_version",
    "oci_runtime",
    "sidecars",
)
_REMEDIES: dict[Feature, str] = {
    "host_files": "A pod sees no file of this machine, so it takes no `mounts`, and only a copy of the "
    "project: --workspace NAME or --copy.",
    "images": "Nodes pull the images that aibox builds from a registry. Name one that you can push to, with "
    "`aibox config set registry HOST/NAME`.",
}
_ENV = {
    "SHELL": "/usr/bin/zsh",
    "AIBOX_SYSTEM": "This is a container in a Kubernetes pod, and you have passwordless `sudo`. "
    "The project, the home and `/tmp` are kept. What you add to the system lasts until it stops.",
}


class _NotHeld(AiboxError):
    def __init__(self, log: str) -> None:
        super().__init__("the sandbox's network could not be set up", "Nothing was run.", log=log)


class KubernetesRuntime(Runtime):
    name = "kubernetes"
    remedies = _REMEDIES
    sidecars: Services

    def __init__(
        self, folders: Folders, settings: Settings, context: str | None, ui: Ui, publish: Publish
    ) -> None:
        self._folders, self._ui, self._publish = folders, ui, publish
        self.features = frozenset(_FEATURES) | ({"images"} if settings.registry else set())
        self.guarded = tuple(kubeconfig.files())
        self._cluster = cluster = Cluster(folders, context, ui)
        self._claim = Claim(cluster, folders, settings, ui)
        self._helpers = Helpers(cluster, self._claim, folders)
        self.sidecars = Services(cluster, self._claim, folders, self._image_of)
        self.upkeep = ClusterUpkeep(cluster, self._claim, self._helpers, ui)

    # These two need the kubeconfig, and many commands need neither.

    @cached_property
    def machine(self) -> Machine:  # type: ignore[override]
        access = self._cluster.api.access
        return Machine(self.name, f"{access['server']}/{access['namespace']}", access["context"], remote=True)

    @cached_property
    def store(self) -> Store:  # type: ignore[override]
        name, helpers, place = f"the claim {self._claim.name}", self._helpers, self.machine.address
        return Store(name, self._folders, helpers.start, self._claim.exists, stop=helpers.stop, place=place)

    def owner(self) -> tuple[int, int]:
        return os.getuid(), os.getgid()

    def has_system_file(self, plan: Plan, path: str) -> bool:
        return path in ("/usr/bin/python3.11", "/bin/python3.11")

    def caveats(self, plan: Plan) -> list[str]:
        limits = [
            "Packages from `sudo apt install` go with the pod. `aibox ports forward PORT` reaches a server."
        ]
        if plan.net == "open":
            limits.append("An open network reaches the whole cluster, and other open sandboxes.")
        if plan.oci_runtime:
            limits.append("Under a kernel of its own, `ps` may show a program on another node as ended.")
        return limits

    def start(self, plan: Plan) -> Started:
        cluster, sandbox = self._cluster, plan.sandbox
        _require_nameable(plan)
        installed, image = self._claim.ensure(), self._image(plan)
        left = self.store.call(activity.prepare, sandbox.id, *plan.for_store, *self.owner())
        cluster.create("configmaps", boxes.record(cluster, sandbox))  # first, since it keeps the services
        services = [one for one in plan.sidecars if not one.image and plan.net in one.nets]
        addresses = [self.sidecars.begin(one, self.owner()) for one in services]
        ways = [
            boxes.manifest(cluster, plan, installed, image, "".join(addresses[:1]), self.owner(), means)
            for means in ([""] if plan.net == "open" else [boxes.NFTABLES, boxes.POLICY])
        ]
        pod, settled = self._kept(plan, ways)
        pod = pod or self._run_either(plan, ways, services)
        if left:
            command = shlex.join(["sudo", "apt", "install", *left])
            self._ui.say(
                f"Its last pod had more packages. To have them again, run there: {one_line(command)}"
            )
        return Started(
            self._entrance(pod, sandbox.project.path),
            cast("Net", boxes.noted(pod, "net")),
            _ENV | ({"SHELL": "/bin/bash"} if plan.image.base else {}),
            settled,
            inputs=(*kubeconfig.files(), *shipped.editable()),
            far_sidecars=True,
            sidecars={one.name: self.sidecars.await_up(one, self.owner()) for one in services},
        )

    def entrance(self, sandbox: Sandbox) -> Entrance | None:
        pod = self._pod(sandbox)
        return self._entrance(pod, "/") if pod and is_up(pod) else None

    def firewall(self, sandbox: Sandbox) -> RunningSidecar | None:
        pod = self._pod(sandbox)
        if not (pod and is_up(pod) and boxes.noted(pod, "net") == "internet"):
            return None
        network, lock = self._network(sandbox), self._folders.lock(f"{sandbox.id}.policy")
        return policies.PolicyKeeper(network, self._cluster, pod, lock) if boxes.has_policy(pod) else network

    def hold_command(self, sandbox: Sandbox) -> list[str] | None:
        if not (entrance := self.entrance(sandbox)):
            return None
        return [*PYTHON, "aibox.runtimes.kubernetes", *entrance[1:], inside.GUEST, "hold", inside.RUN]

    def find(self, *, detailed: bool = False) -> list[Found]:
        cluster = self._cluster
        records, live = (cluster.listed(kind, cluster.labels("sandbox")) for kind in ("configmaps", "pods"))
        # A pod that is coming or going counts, so that `stop` deletes it and a restore waits for it.
        running = {boxes.sandbox_of(pod): pod for pod in live if not has_ended(pod)}
        names = {boxes.sandbox_of(one): name_of(one) for one in (*records, *live)}
        waiting = {sandbox: waits_for(pod) for sandbox, pod in running.items()}
        found = [
            Found(sandbox, sandbox in running, name, waits_for=waiting.get(sandbox, ""))
            for sandbox, name in names.items()
        ]
        up = {sandbox.id: pod for sandbox, pod in running.items() if is_up(pod)}
        seen = self.store.call(activity.survey, [*up]) if detailed and up else {}
        return [
            replace(
                one, since=since(up[one.sandbox.id]), programs=(*now.programs,), memory_bytes=now.memory_bytes
            )
            if (now := seen.get(one.sandbox.id))
            else one
            for one in found
        ]

    def stop(self, sandboxes: Sequence[Sandbox]) -> None:
        listed = self._cluster.listed("pods", self._cluster.labels("sandbox"))
        self._cluster.remove_pods(pod for pod in listed if boxes.sandbox_of(pod) in sandboxes)

    def remove(self, sandbox: Sandbox, *, salvage: bool = True) -> None:
        """A pod saves its system files by itself, whoever deletes it."""
        self.stop([sandbox])
        if record := self._cluster.get("configmaps", boxes.name(self._cluster, sandbox)):
            self._cluster.delete("configmaps", record)
        self.sidecars.remove_unless("configmaps")

    def _pod(self, sandbox: Sandbox) -> Json | None:
        pod = self._cluster.get("pods", boxes.name(self._cluster, sandbox))
        if pod and (
            pod["metadata"].get("labels", {}).get("aibox.role") != "sandbox"
            or boxes.sandbox_of(pod) != sandbox
        ):
            raise AiboxError(
                f"the sandbox's name is taken by another pod: {name_of(pod)}",
                "Nothing was changed. Use another name for the workspace.",
            )
        return pod

    def _kept(self, plan: Plan, ways: list[Json]) -> tuple[Json | None, bool]:
        """The pod that can stay, and whether it matches the plan. Any other is removed."""
        if not (pod := self._pod(plan.sandbox)):
            return None, True
        if not is_up(pod) or (
            boxes.has_policy(pod) and not (policies.own(self._cluster, pod) and self._answers(plan.sandbox))
        ):
            self._cluster.remove_pods([pod])
            return None, True
        if pod["metadata"]["labels"][pods.SETUP] in (way["metadata"]["labels"][pods.SETUP] for way in ways):
            return pod, True
        net, alone = cast("Net", boxes.noted(pod, "net")), self._folders.using(plan.sandbox, alone=True)
        try:
            unused = alone.acquire(wait=False)
            if programs := self._programs(pod) or (() if unused else protocol.STARTING):
                objections = protocol.objections(boxes.mounts_of(pod), net, (), plan)
                if pod["spec"].get("runtimeClassName", "") != plan.oci_runtime:
                    objections.append("it has another `oci_runtime`")
                if objections:
                    raise protocol.refusal(objections, programs)
                self._ui.say(
                    f"The sandbox keeps its old set-up (network: {net}) while these run in it: "
                    f"{tally(programs)}. `aibox stop` ends them."
                )
                return pod, False
            if NETS.index(net) < NETS.index(plan.net):
                self._ui.say(f"The sandbox's network was {net}, and is now {plan.net}.")
            self._cluster.remove_pods([pod])
            return None, True
        finally:
            alone.release()

    def _run_either(self, plan: Plan, ways: list[Json], services: list[Sidecar]) -> Json:
        """With nftables, or else with a NetworkPolicy: a cluster may forbid those, and gVisor lacks them."""
        try:
            return self._run(plan, ways[0])
        except (ClusterError, _NotHeld) as error:
            if not ways[1:] or (isinstance(error, ClusterError) and "capabilit" not in error.message.lower()):
                raise
            no_nftables = error.log or error.message
        try:
            for service in services:  # the policy is tried against the gateway
                self.sidecars.await_up(service, self.owner())
            policies.close(self._cluster, ways[1])
            return self._run(plan, ways[1])
        except _NotHeld as error:
            raise AiboxError(
                f'this cluster cannot hold a pod to `net = "{plan.net}"`',
                "Nothing was run. That takes NET_ADMIN and nftables in the pod, or a network plug-in that "
                "enforces NetworkPolicy. To go without: --net open",
                log=f"By nftables: {no_nftables}\nBy NetworkPolicy: {error.log}",
            ) from None

    def _run(self, plan: Plan, wanted: Json) -> Json:
        """No program starts before the container `network` has closed the network: see inside/init.py."""
        cluster = self._cluster
        try:
            pod = cluster.run_pod(wanted, "the sandbox")
        except NotStarted as error:
            if error.container != boxes.NETWORK:
                raise
            self.stop([plan.sandbox])
            raise _NotHeld(error.log) from None
        try:
            _require_no_token(pod)
            if not self._answers(plan.sandbox):
                raise _NotHeld(
                    cluster.api.log(name_of(pod), boxes.NETWORK) or "the pod gave no answer in time"
                )
        except AiboxError:
            cluster.remove_pods([pod])
            raise
        return pod

    def _answers(self, sandbox: Sandbox) -> bool:
        """The container `network` does so only once the network is closed, and ends if it cannot be."""
        question = b'{"sandbox": "%s", "seconds": 0}' % sandbox.id.encode()
        return self._network(sandbox).ask(question) is not None

    def _programs(self, pod: Json) -> tuple[str, ...]:
        with suppress(Gone):
            listing = entry.call(self._entrance(pod, "/"), [inside.GUEST, "pod.programs"])[1]
            return tuple(listing.decode(errors="replace").split())
        return ()

    def _image(self, plan: Plan) -> str:
        image = plan.image
        if replace(image, node_version=Image().node_version, certificates=()) == Image():
            return pods.stock_image(image.node_version)
        return self._publish(plan)

    def _image_of(self, sandbox: Sandbox) -> str:
        if not (pod := self._pod(sandbox)):
            raise AiboxError("the sandbox's pod was deleted just now", "Run the command again.")
        return boxes.noted(pod, "image")

    def _network(self, sandbox: Sandbox) -> SidecarClient:
        labels = selector(boxes.labels(self._cluster, sandbox))
        return SidecarClient(
            self._cluster.api.folder, labels, boxes.NETWORK, boxes.name(self._cluster, sandbox)
        )

    def _entrance(self, pod: Json, folder: str) -> Entrance:
        place = self._cluster.api.folder, name_of(pod), toolbox.current(self._cluster.owner)
        return self.name, *place, boxes.noted(pod, "user"), folder


def _require_nameable(plan: Plan) -> None:
    for mount in plan.mounts:
        if os.fsencode(mount.target).decode(errors="replace") != mount.target:
            raise Unsupported(
                f"the kubernetes runtime cannot mount {mount.target}, whose name is not UTF-8",
                "Nothing was run. Rename that folder.",
            )


def _require_no_token(pod: Json) -> None:
    """A webhook of the cluster may add one, as clouds do for a service account that has a role."""
    for volume in pod["spec"]["volumes"]:
        if "secret" in volume or "projected" in volume:
            raise AiboxError(
                f"the cluster puts a credential in the sandbox's pod: the volume {volume['name']}",
                "Nothing was run. Use a namespace whose default service account gets none.",
            )
