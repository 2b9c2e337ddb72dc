"""What `status` says of a pod that is not up."""

import pytest

from aibox.runtimes.kubernetes.cluster import waits_for

NO_ROOM = {"type": "PodScheduled", "status": "False", "message": "2 Insufficient memory."}
NOT_PULLED = {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}}


def conditions(**given):
    return {"conditions": [{"type": kind, "status": str(holds)} for kind, holds in given.items()]}


@pytest.mark.parametrize(
    ("node", "status", "deleted", "wanted"),
    [
        ("", {}, None, "a node"),
        ("", {"conditions": [NO_ROOM]}, None, "a node: 2 Insufficient memory."),
        ("n1", conditions(Ready=False), None, "its pod to start on n1"),
        ("n1", {"containerStatuses": [NOT_PULLED]}, None, "its pod to start on n1: Back-off pulling image"),
        ("n1", conditions(Ready=True), None, ""),
        ("n1", conditions(Ready=True), "now", "its pod to end on n1"),
        ("n1", conditions(Ready=False, ContainersReady=True), None, "the node n1, which does not answer"),
    ],
)
def test_a_pod_that_is_not_up_says_what_it_waits_for(node, status, deleted, wanted):
    pod = {"metadata": {"deletionTimestamp": deleted}, "spec": {"nodeName": node}, "status": status}
    assert waits_for(pod) == wanted
