"""What `version`, `doctor` and `update` need of a cluster."""

import re
from collections.abc import Iterator

from aibox.core.errors import AiboxError
from aibox.core.plan import Plan
from aibox.core.ui import Ui
from aibox.runtimes.kubernetes.claim import Claim
from aibox.runtimes.kubernetes.cluster import Cluster
from aibox.runtimes.kubernetes.helpers import Helpers
from aibox.runtimes.kubernetes.inside import locks
from aibox.runtimes.kubernetes.wire import GROUPS
from aibox.runtimes.protocol import Check, Upkeep
from aibox.store.client import Reach, Wiring, run_job

OLDEST = (1, 30)
# The manual has these as a Role.
RIGHTS = {
    "pods": ("get", "list", "watch", "create", "delete"),
    "pods/exec": ("get", "create"),
    "pods/attach": ("get", "create"),
    "pods/log": ("get",),
    "events": ("list",),
    "configmaps": ("get", "list", "create", "delete"),
    "services": ("get", "list", "create", "delete"),
    "persistentvolumeclaims": ("get", "create", "patch"),
    "deployments": ("get", "list", "create", "patch", "delete"),
    "networkpolicies": ("list", "create", "patch"),
}


class ClusterUpkeep(Upkeep):
    def __init__(self, cluster: Cluster, claim: Claim, helpers: Helpers, ui: Ui) -> None:
        self._cluster, self._claim, self._helpers, self._ui = cluster, claim, helpers, ui

    def describe(self) -> str:
        try:
            return f"Kubernetes {self._where()}"
        except AiboxError as error:
            return error.message

    def diagnose(self) -> Iterator[Check]:
        yield Check("Cluster", self._where())
        if lacking := [
            f"{verb} {kind}" for kind, verbs in RIGHTS.items() for verb in verbs if not self._may(verb, kind)
        ]:
            has_none = len(lacking) == sum(map(len, RIGHTS.values()))
            raise AiboxError(
                "you have no rights in this namespace, or it does not exist"
                if has_none
                else f"in this namespace you may not {', '.join(lacking)}",
                "Ask for the Role on the manual's page on Kubernetes.",
            )
        yield Check("Rights", "you have all that aibox needs")
        yield self._try_locks()

    def update(self, plan: Plan) -> None:
        self._claim.renew()
        self._helpers.stop()
        self._ui.say("The sandboxes' system is new. Each takes it at its next start.")

    def _where(self) -> str:
        access = self._cluster.api.access
        version = str((self._cluster.request("GET", "/version") or {}).get("gitVersion"))
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
            raise AiboxError(
                f"the cluster at {access['server']} has Kubernetes {version}",
                "aibox needs {}.{} or later.".format(*OLDEST),
            )
        return f"{version} at {access['server']}, namespace {access['namespace']}"

    def _may(self, verb: str, kind: str) -> bool:
        resource, _, part = kind.partition("/")
        asked = {"namespace": self._cluster.api.access["namespace"], "verb": verb, "resource": resource}
        asked |= {"subresource": part, "group": GROUPS.get(resource, "")}
        route = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        reply = self._cluster.request("POST", route, {"spec": {"resourceAttributes": asked}})
        return bool(reply and reply["status"]["allowed"])

    def _try_locks(self) -> Check:
        """By a lock in its home, the helper tells that a program on another node is alive."""
        here, tried = self._helpers.node(), []
        other = {"key": "metadata.name", "operator": "NotIn", "values": [here]}
        elsewhere = [{"weight": 100, "preference": {"matchFields": [other]}}]
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": elsewhere}}
        there, far = self._helpers.start_alone(Reach(), affinity=affinity)

        def while_held() -> bool:
            tried.append(run_job(far, Wiring(), locks.is_held))
            return True

        run_job(self._helpers.start(Reach()), Wiring(answer=while_held), locks.hold)
        if tried != [True]:
            return Check(
                "Locks",
                f"one that is held on {here} is not seen on {there}, so live programs would show as ended",
                "Use a `storage_class` whose locks hold across nodes: on NFS, no `nolock` or `local_lock`.",
            )
        if here == there:
            return Check("Locks", f"they hold on {here}. No other node would take a pod, to try them across")
        return Check("Locks", f"one that is held on {here} is seen on {there}")
