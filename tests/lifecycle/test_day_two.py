"""An upgrade under load is reviewed, waived and undone, with upstream's renders and the commands of the manual."""

import pytest

from gpu_lifecycle.catalog.nvidia.names import GPU_CLUSTER
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, holds, uid_of
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import upstream

PLAN, UP = ("plan", "--stack", "test", "--output", "json"), ("up", "--stack", "test", "--yes")


def addons(nvidia, kueue):
    return {
        "nvidia": upstream("nvidia", f"nvidia-gpu-operator/{nvidia}-no-nfd"),
        "nfd": upstream("nfd"),
        "kueue": upstream("kueue", f"kueue/{kueue}"),
    }


def waiver_in(plan):
    (blocker,) = (each for each in plan["findings"] if each["severity"] == "blocker")
    assert blocker["id"] == "driver-rollout" and "spec.driver.version" in blocker["cause"]
    return {"id": blocker["id"], "addon": blocker["addon"], "change": blocker["change"], "reason": "window"}


def await_training(box):
    eventually("a GPU pod", lambda: any(holds(pod, "Ready") for pod in box.cluster.each(kinds.POD, "default")))


@pytest.mark.long
@pytest.mark.exhaustive
def test_an_upgrade_under_load_is_reviewed_waived_and_undone(box, stack):
    before, old, new = box.inventory(), addons("v26.3.3", "v0.17.0"), addons("v26.7.0", "v0.19.2")
    stack.configure(old).up().ok()
    flavor = box.create(objects.flavor("tenant"))
    trainer = objects.workload(kinds.DEPLOYMENT, "trainer", resources={"limits": {"nvidia.com/gpu": "1"}})
    box.create(trainer)
    await_training(box)

    plan = stack.configure(new).cli(*PLAN).fails(code=3).json
    (headline,) = (line for line in plan["headlines"] if line.startswith("nvidia "))
    assert headline.startswith("nvidia v26.3.3 -> v26.7.0; driver 580.126.20 -> ")
    assert "on 2 nodes, interrupting 1 GPU pod" in headline
    allow = [waiver_in(plan)]
    stack.configure(new, allow=allow).cli(*UP).ok()
    await_training(box)

    plan = stack.configure(old, allow=allow).cli(*PLAN).fails(code=3).json
    assert {"going-back", "spent-waiver"} <= {each["id"] for each in plan["findings"]}
    assert not [each for each in plan["changes"] if each["operation"] == "delete" and "Definition" in each["subject"]]
    stack.configure(old, allow=[waiver_in(plan)]).up().ok()
    assert box.cluster.served([GPU_CLUSTER]) and uid_of(box.cluster.get(Ref.of(flavor))) == uid_of(flavor)
    stack.configure(old).assert_no_changes()

    box.remove(Ref.of(trainer), Ref.of(flavor))
    eventually("the pods to end", lambda: not list(box.cluster.each(kinds.POD, "default")))
    stack.destroy().ok()
    box.assert_as_before(before)
