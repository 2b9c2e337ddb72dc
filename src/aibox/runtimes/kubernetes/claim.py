"""The claim, and the toolbox on it. Its annotations say what is installed, since only a pod can look."""

import json
import os
import re
import shlex
import threading
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from aibox.config import authorities
from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import inside, variables
from aibox.core.errors import AiboxError
from aibox.core.ui import Ui
from aibox.runtimes import shipped, toolbox
from aibox.runtimes.kubernetes import pods
from aibox.runtimes.kubernetes.cluster import Cluster, Json, is_unbound, name_of, since
from aibox.runtimes.kubernetes.stream import Stream

KIND = "persistentvolumeclaims"
SIZE = "100Gi"
_ANNOTATION = "aibox.toolbox"
_SYSTEM = Path(__file__).with_name("system.sh")
_SETUP_TIMEOUT_S = 1800  # then the pod ends by itself, in case aibox was killed


@dataclass(frozen=True)
class Installed:
    version: str = ""
    python: str = ""
    architecture: str = ""


class Claim:
    def __init__(self, cluster: Cluster, folders: Folders, settings: Settings, ui: Ui) -> None:
        self._cluster, self._folders, self._settings, self._ui = cluster, folders, settings, ui
        self.name, self.image = pods.claim_name(cluster), pods.stock_image(settings.node_version)
        self._installed, self._looking = Installed(), threading.RLock()

    def exists(self) -> bool:
        with self._looking:
            if not self._installed.version:
                self._installed = _record(self._cluster.get(KIND, self.name))
            return bool(self._installed.version)

    def ensure(self) -> Installed:
        """Make the claim if need be, and this aibox the current version of its toolbox."""
        with self._looking:
            if not (self.exists() and self._installed.version.startswith(self._contents.digest)):
                with self._folders.lock("toolbox"):
                    found = _record(self._made())
                    if not found.version.startswith(self._contents.digest):
                        found = self._install(found, fresh=not found.python.startswith(self._recipe))
                self._installed = found
            return self._installed

    def renew(self) -> None:
        """Take today's interpreter and packages, with their security fixes."""
        with self._folders.lock("toolbox"):
            self._installed = self._install(_record(self._made()), fresh=True)

    def trust(self) -> str:
        """Shell lines that have a pod which downloads trust `ca_certs`."""
        if not (trusted := "".join(authorities.agreed(self._folders, self._settings.ca_certs))):
            return ""
        exports = " ".join(f"{name}={inside.CA_BUNDLES[0]}" for name in variables.CA_FILES)
        return f"printf %s {shlex.quote(trusted)} >>{inside.CA_BUNDLES[0]}\nexport {exports}\n"

    def _made(self) -> Json:
        if not self._cluster.get(KIND, self.name):
            wanted: Json = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": SIZE}}}
            if self._settings.storage_class:
                wanted["storageClassName"] = self._settings.storage_class
            metadata = {"name": self.name, "labels": self._cluster.labels("store")}
            self._cluster.create(KIND, {"metadata": metadata, "spec": wanted})
        claim = self._cluster.get(KIND, self.name)
        if not claim or "ReadWriteMany" not in claim["spec"]["accessModes"]:
            raise AiboxError(
                f"the claim {self.name} is not ReadWriteMany, so pods on two nodes could not share it",
                "Nothing was run. Replace it with one that is, or set another AIBOX_NAMESPACE.",
            )
        if self._settings.storage_class and is_unbound(claim) and "storageClassName" not in claim["spec"]:
            # An earlier run made it, on a cluster with no default. A class can be given, but not changed.
            self._cluster.patch(KIND, self.name, {"spec": {"storageClassName": self._settings.storage_class}})
        return claim

    @cached_property
    def _script(self) -> str:
        """The steps of Docker's build, for the shell of a pod."""
        text = re.sub(r"^\s*#.*\n", "", shipped.INTERPRETER.read_text(), flags=re.MULTILINE)
        steps = [_SYSTEM.read_text(), *re.findall(r"^RUN (.+)", text.replace("\\\n", ""), re.MULTILINE)]
        requirements = f"printf %s {shlex.quote(shipped.REQUIREMENTS.read_text())} >/requirements.txt\n"
        return requirements + "".join(f"sh -c {shlex.quote(step)} </dev/null\n" for step in steps)

    @property
    def _recipe(self) -> str:
        return pods.checksum(self._script)

    @cached_property
    def _contents(self) -> toolbox.Contents:
        return toolbox.Contents(self._recipe)

    def _install(self, old: Installed, *, fresh: bool) -> Installed:
        cluster, python = self._cluster, self._recipe + os.urandom(2).hex() if fresh else old.python
        sleep, writable = ["sleep", str(_SETUP_TIMEOUT_S)], pods.TOOLBOX | {"readOnly": False}
        made_of = pods.spec(
            cluster,
            old.architecture,
            pods.container("setup", self.image, sleep, [writable], resources=pods.serving_all()),
            terminationGracePeriodSeconds=1,
        )
        with self._ui.step("Putting aibox's own programs on the cluster") as step:
            cluster.remove_pods(cluster.listed("pods", cluster.labels("setup")))
            manifest = pods.pod(f"{cluster.owner}-setup", cluster.labels("setup"), made_of)
            pod = cluster.run_pod(manifest, "the pod that sets up the store")

            def run(argv: list[str], feed: str, hint: str) -> str:
                with closing(Stream(cluster.api.folder, name_of(pod), "setup", argv)) as stream:
                    stream.send(feed.encode())
                    stream.end_input()
                    log = ""
                    for _, data in stream.pieces():
                        log += data.decode(errors="replace")
                        step.note(log.rstrip().rpartition("\n")[2])
                    if stream.exit_code():
                        last = "\n".join(log.splitlines()[-15:])
                        raise AiboxError(
                            f"cannot put aibox's programs on the claim {self.name}", hint, log=last
                        )
                return log

            try:
                if fresh:
                    hint = "Check that pods can reach Debian's packages and PyPI, or set PIP_INDEX_URL."
                    run(["sh", "-e"], _exports() + self.trust() + self._script, hint)
                source = "/python" if fresh else f"{inside.TOOLBOX}/pythons/{python}"
                request = json.dumps(self._contents.request(cluster.owner, python))
                run(
                    toolbox.changer(source),
                    request,
                    "Check that it has space, and that root may write to it.",
                )
                if old.version:
                    run(toolbox.changer(source), self._clearing(), "Run the command again.")
                architecture = old.architecture or run(["dpkg", "--print-architecture"], "", "").strip()
            finally:
                cluster.delete("pods", pod)
        new = Installed(self._contents.version(python), python, architecture)
        cluster.patch(KIND, self.name, {"metadata": {"annotations": {_ANNOTATION: json.dumps(vars(new))}}})
        return new

    def _clearing(self) -> str:
        """The request that deletes the versions which no pod can have started with."""
        cluster = self._cluster
        starts = (
            since(pod).timestamp() for pod in cluster.listed("pods", {"aibox.namespace": cluster.owner})
        )
        return json.dumps({"action": "clear", "namespaces": [cluster.owner], "running_since": min(starts)})


def _record(claim: Json | None) -> Installed:
    annotations = claim["metadata"].get("annotations", {}) if claim else {}
    return Installed(**json.loads(annotations.get(_ANNOTATION, "{}")))


def _exports() -> str:
    env = variables.host_proxies(dict(os.environ), None)
    env |= {name: os.environ[name] for name in ("PIP_INDEX_URL",) if name in os.environ}
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
