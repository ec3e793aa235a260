"""When a Deployment's rollout counts as finished."""

import pytest

from gpu_lifecycle.install.readiness import rollout_lag
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.scheduling import UNSEEN
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.model.workloads import SKIP_AWAIT

DONE, NONE_READY = "NewReplicaSetAvailable", "has 0 of 2 pods ready"


def deployment(reason, pods, updated, ready, seen=2):
    counts = {"replicas": pods, "updatedReplicas": updated, "availableReplicas": ready}
    status = {"observedGeneration": seen, "conditions": [{"type": "Progressing", "reason": reason}], **counts}
    return kinds.DEPLOYMENT.new("a", "b", metadata={"generation": 2}, spec={"replicas": 2}, status=status)


@pytest.mark.parametrize(
    ("live", "lag"),
    [
        pytest.param(deployment(DONE, 2, 2, 2), "", id="finished"),
        pytest.param(deployment(DONE, 2, 2, 1), "", id="a pod has failed since"),
        pytest.param(deployment(DONE, 2, 2, 2, seen=1), UNSEEN, id="the status from before the update"),
        pytest.param(deployment("ReplicaSetUpdated", 3, 1, 2), "still has 2 pods of an earlier revision", id="rolling"),
        pytest.param(deployment(DONE, 0, 0, 0), NONE_READY, id="Recreate, while the old pods end"),
        pytest.param(deployment("ReplicaSetUpdated", 2, 2, 0), NONE_READY, id="Recreate, with broken new pods"),
        pytest.param(deployment("ProgressDeadlineExceeded", 2, 2, 0), NONE_READY, id="given up"),
    ],
)
def test_a_rollout_is_awaited_until_its_new_pods_are_ready(live, lag):
    assert rollout_lag(live) == lag


@pytest.mark.parametrize("choice", [{"metadata": {"annotations": {SKIP_AWAIT: "true"}}}, {"spec": {"paused": True}}])
def test_a_user_can_choose_not_to_wait(choice):
    assert rollout_lag(merge(deployment("ReplicaSetUpdated", 2, 2, 0), choice)) == ""
