"""Removing Kueue, with the real controller."""

import json
import stat

import pytest

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, finalizers_of, holds, is_terminating, uid_of
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import upstream

real_kueue = pytest.mark.sandbox(real_kueue=True)
CHAIN = [Ref.of(obj) for obj in objects.queue_chain()]


def install(box, stack):
    addon = upstream("kueue", objects=[stack.objects_file(objects.queue_chain())])
    stack.configure({"kueue": addon}).up().ok()
    eventually("finalizers", lambda: all(kueue.IN_USE in finalizers_of(box.cluster.get(ref)) for ref in CHAIN))


def webhooks_refuse(box):
    try:
        box.cluster.create(objects.job("probe"), dry_run=True)
    except ApiError as error:
        return "failed calling webhook" in str(error)
    return False


def crash(box):
    for pod in box.cluster.each(kinds.POD, "kueue-system"):
        box.cluster.patch(pod, {"metadata": {"annotations": {FAULT_ANNOTATION: "CrashLoopBackOff"}}})


@real_kueue
def test_a_living_kueue_finalizes_its_own_objects(box, stack):
    before = box.inventory()
    install(box, stack)

    result = stack.destroy().ok()

    assert result.logged("delete") == list(map(str, CHAIN))
    assert result.logged("strip") == result.logged("stop") == []
    box.assert_as_before(before)


@real_kueue
def test_a_dead_kueue_loses_webhooks_then_finalizers_then_crds(box, stack):
    look_alike = box.create(objects.webhooks("kueue-validating-other", "kueue-webhook-service", "kueue-system-2"))
    before = box.inventory()
    install(box, stack)
    crash(box)
    eventually("the dead webhooks to refuse Jobs", lambda: webhooks_refuse(box))
    earlier = len(box.writes())

    result = stack.destroy().ok()

    assert result.logged("strip") == list(map(str, CHAIN))
    assert "ValidatingWebhookConfiguration kueue-validating-webhook-configuration" in result.logged("reap")
    steps = [(write.verb, write.resource) for write in box.writes()[earlier:]]
    wanted = [("delete", "validatingwebhookconfigurations"), ("patch", "clusterqueues")]
    positions = [steps.index(step) for step in (*wanted, ("delete", "customresourcedefinitions"))]
    assert positions == sorted(positions)
    box.assert_as_before(before)
    box.remove(Ref.of(look_alike))


@real_kueue
def test_tenants_work_is_refused_and_survives_a_waiver(box, stack):
    before = box.inventory()
    install(box, stack)
    box.create(objects.flavor("plain"))
    queue = Ref.of(box.create(objects.cluster_queue("tenant", "plain")))
    eventually("an active queue", lambda: holds(box.cluster.get(queue), "Active"))
    box.create(objects.LOCAL_QUEUE.new("jobs", "default", spec={"clusterQueue": "tenant"}))
    job = Ref.of(box.create(objects.job("train", labels={kueue.QUEUE_LABEL: "jobs"})))
    bare_pod = Ref.of(box.create(objects.pod("notebook", labels={kueue.QUEUE_LABEL: "jobs"})))

    def running_pods():
        pods = box.cluster.each(kinds.POD, "default")
        return {uid_of(p): p for p in pods if dig(p, "status", "phase") == "Running" and not is_terminating(p)}

    eventually("both pods to run", lambda: len(running_pods()) == 2)
    pods, writes = running_pods(), box.writes()
    assert finalizers_of(box.cluster.get(bare_pod)) == [kueue.MANAGED]

    refusal = stack.destroy().refused("user-objects-at-risk", "ClusterQueue tenant", "LocalQueue default/jobs")
    refusal.refused("workloads-running", "Workload default/job-train")
    stack.configure({}).up().refused("user-objects-at-risk").refused("workloads-running")
    stack.destroy(allow="user-objects-at-risk").refused("workloads-running")
    assert box.writes() == writes

    stack.destroy(allow="user-objects-at-risk:kueue,workloads-running").ok()

    assert running_pods().keys() == pods.keys()
    assert not [pod for pod in running_pods().values() if kueue.MANAGED in finalizers_of(pod)]
    assert not box.cluster.get(job)["spec"]["suspend"]
    (backup,) = stack.root.glob("backups/*/*.json")
    saved = {str(Ref.of(obj)): obj for obj in json.loads(backup.read_text())["items"]}
    assert saved["ClusterQueue tenant"]["spec"]["resourceGroups"][0]["flavors"][0]["name"] == "plain"
    assert "LocalQueue default/jobs" in saved
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    box.remove(job, bare_pod)
    box.assert_as_before(before)
