"""Bring a sandbox's container in line with its plan, and take it down again."""

import shlex
from dataclasses import replace
from pathlib import Path

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.plan import NETS, Plan
from aibox.core.text import one_line, tally
from aibox.core.ui import Ui
from aibox.runtimes import protocol
from aibox.runtimes.docker import activity, container, drift, images, layer, limits, nested
from aibox.runtimes.docker.build_network import BuildNetwork
from aibox.runtimes.docker.container import Container
from aibox.runtimes.docker.drift import Drift
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.file_sharing import FileSharing
from aibox.runtimes.docker.helpers import Helpers
from aibox.runtimes.docker.live import COVERING_S
from aibox.runtimes.docker.networks import Networks
from aibox.store.client import Store
from aibox.store.inside import projects


class Lifecycle:
    def __init__(
        self, engine: Engine, builds: BuildNetwork, helpers: Helpers, store: Store, folders: Folders, ui: Ui
    ) -> None:
        self._engine, self._builds, self._helpers = engine, builds, helpers
        self._store, self._folders, self._ui = store, folders, ui
        self._networks = Networks(engine)

    def bring_up(self, plan: Plan) -> tuple[Container, bool]:
        """Return the running container, and whether it matches the plan. Any step may be killed."""
        found = Container.of(self._engine, plan.sandbox)
        if found is None or found.status not in ("running", "paused", "exited"):
            return self._start(self._create(plan, found), plan), True

        image = self._builds.builder(plan).current(images.planned(plan.image))
        change = drift.measure(found, plan, image, self._networks, self._record(plan.sandbox))
        if (
            found.running
            and found.oci_runtime
            and limits.differ(self._engine.info, found.limits, plan.limits)
        ):
            other = "it has other limits, and its `oci_runtime` takes them only as it starts"
            change = replace(change, restart=True, objections=(*change.objections, other))
        if not change:
            return self._start(found, plan), True
        alone = self._folders.using(plan.sandbox, alone=True)
        try:
            unused = alone.acquire(wait=False)
            programs = activity.programs(self._engine, found.id) if found.running else ()
            if beside := nested.find(self._engine, self._name(plan.sandbox)):
                programs += activity.containers(self._engine, beside.id)
                # A new cover restarts the containers, so for a moment none runs. The watcher has seen to it.
                if found.running and change.only_live and activity.is_awake(self._engine, beside.id):
                    return self._start(found, plan), False
            if found.running and (programs or not unused):
                self._join(found, change, programs or protocol.STARTING)
                return self._start(found, plan), False
            return self._start(self._change(found, plan, change), plan), True
        finally:
            alone.release()

    def stop(self, name: str) -> None:
        nested.remove(self._engine, name)
        try:
            self._engine.post(f"/containers/{name}/stop", t=2)
        except EngineError as error:
            if error.status != 404:
                raise

    def remove(self, sandbox: Sandbox, *, keep_files: bool) -> None:
        nested.remove(self._engine, self._name(sandbox))
        if found := Container.of(self._engine, sandbox):
            self._retire(found, keep_files=keep_files)
        self._networks.remove(sandbox)
        self._record(sandbox).unlink(missing_ok=True)

    def _join(self, found: Container, change: Drift, programs: tuple[str, ...]) -> None:
        """Go on in a container that live programs keep from changing, unless it grants too much."""
        if change.objections:
            raise protocol.refusal(change.objections, programs)
        if change.recreate or change.rewire:
            live = tally(programs)
            old = f"set-up (network: {self._networks.kind_of(found)})" if change.rewire else "set-up"
            waiting = " New kits and packages wait until then." if change.image else ""
            self._ui.say(
                f"The sandbox keeps its old {old} while these run in it: {live}. "
                f"`aibox stop` ends them.{waiting}"
            )

    def _change(self, found: Container, plan: Plan, change: Drift) -> Container:
        if NETS.index(was := self._networks.kind_of(found)) < NETS.index(plan.net):
            self._ui.say(f"The sandbox's network was {was}, and is now {plan.net}.")
        if change.recreate:
            return self._create(plan, found)
        if change.restart or found.oci_runtime:  # that kernel learns of its network only as it starts
            self.stop(self._name(plan.sandbox))
        if change.rewire:
            # Its engine took the old network's proxies as it started.
            nested.remove(self._engine, self._name(plan.sandbox))
            self._networks.rewire(found, plan.net)
        return Container.require(self._engine, self._name(plan.sandbox))

    def _create(self, plan: Plan, old: Container | None) -> Container:
        """All that can fail comes before the old container goes."""
        sandbox, recipe, builder = plan.sandbox, images.planned(plan.image), self._builds.builder(plan)
        self._engine.checked_version()
        user, links = container.user(self._engine), self._folders.state / "links"
        base = builder.ensure(images.base(plan.image.node_version))
        prepared = FileSharing(self._engine, base, links).prepare(plan, self._store, *user)
        if not old and (lost := [kit for kit in prepared.kits if kit not in plan.kit_references]):
            command = shlex.join(["aibox", "create", *(f"--kit={kit}" for kit in lost)])
            self._ui.say(f"This sandbox last had other kits. To add them again: {one_line(command)}")
        planned = image = builder.ensure(recipe)
        if old and self._retire(old, keep_files=True):
            prepared = self._store.call(projects.prepare, *plan.for_store, *user)
        labels = {"aibox.image": planned, "aibox.owner": drift.owner(), "aibox.host": prepared.host_label}
        labels["aibox.helper"] = base
        if (packages := prepared.packages) and not builder.system_of(planned).has_apt:
            labels["aibox.missing"] = names = " ".join(packages)
            self._ui.say(
                f"This image has no apt, so the sandbox goes without what it had from there: {names}"
            )
        elif packages:
            try:
                image = builder.ensure(images.with_packages(recipe, packages))
            except AiboxError:
                labels["aibox.missing"] = names = " ".join(packages)
                self._ui.warn(
                    f"could not reach apt. Once you can, run this in the sandbox: sudo apt install {names}"
                )
        network = self._networks.ensure(sandbox, plan.net)
        container.create(self._engine, plan, image, network, links, labels)
        return Container.require(self._engine, self._name(sandbox))

    def _retire(self, old: Container, *, keep_files: bool) -> bool:
        """Remove a container. Returns whether that changed the record of its packages."""
        recorded = False
        nested.remove(self._engine, self._name(old.sandbox))
        if keep_files and old.status in ("running", "paused", "exited"):
            self.stop(old.id)
            # `docker cp` may have added files to one that stopped earlier.
            if not (old.running and layer.stopped_unchanged(self._engine, old)):
                recorded = layer.salvage(old, self._engine, self._helpers, self._store, self._ui)
        self._engine.discard(old.id)
        return recorded

    def _start(self, found: Container, plan: Plan) -> Container:
        if found.status == "paused":
            self._engine.unpause(found.id, COVERING_S)
        own = limits.for_each(self._engine.info, plan, found.mounts)
        limits.update(self._engine, found.id, found.limits, own)
        if not found.running:
            nested.remove(self._engine, self._name(plan.sandbox))  # of its last run
            # `docker network prune` takes the networks of stopped containers.
            self._networks.ensure(plan.sandbox, plan.net)
            drift.note_start(self._record(plan.sandbox), drift.mounted(found))
            try:
                self._start_container(found, plan)
            except EngineError as error:
                raise AiboxError(
                    f"the sandbox did not start: {error.reason}",
                    "Its home is kept. `aibox rm` lets the next run make it anew.",
                ) from error
        return found

    def _start_container(self, found: Container, plan: Plan) -> None:
        try:
            self._engine.post(f"/containers/{found.id}/start")
        except EngineError as error:
            if error.status != 404 or "network" not in error.reason:
                raise
            self._networks.rewire(found, plan.net)  # it knows a network that was made anew by its old id
            self._engine.post(f"/containers/{found.id}/start")

    def _name(self, sandbox: Sandbox) -> str:
        return sandbox.container(self._engine.namespace)

    def _record(self, sandbox: Sandbox) -> Path:
        return self._folders.cache / "mounted" / self._engine.record_name(sandbox.id)
