"""The two ways from GPUStack v0.5, in place and by a reinstall, with the real Kueue."""

import pytest

from gpu_lifecycle.catalog import gpustack, kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, finalizers_of, holds, uid_of
from gpu_lifecycle.sandbox.world import owner_reference
from tests.support import objects
from tests.support.admin import Admin, blockers, findings, steps
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES, sample, upstream

pytestmark = pytest.mark.long
OLD, BUSY = "gpustack--generic-ln-x64-1c-2g", "gpustack--generic-ln-x64-4c-16g--nvidia-tesla-t4-1d"
CURRENT, LOOK_ALIKE = "gpustack--team-4c-16g", "gpustack--mine-2c-4g"
COHORT = Kind(kueue.GROUP, "Cohort", "v1beta2")
WITHOUT_STORAGE = {"csi-driver-nfs": {"enabled": False}, "csi-driver-s3": {"enabled": False}}


def typed(obj, resource_type):
    obj["metadata"]["labels"] = {gpustack.RESOURCE_TYPE: resource_type}
    return obj


def old_chain(box, name, local_name):
    """As v0.5 made it, in the order of deletion."""
    flavor = box.create(typed(objects.flavor(f"{name}-98g"), "nodes"))
    cohort = box.create(COHORT.new(name, spec={}))
    queue = typed(objects.cluster_queue(name, f"{name}-98g"), "instancetypes")
    queue["spec"]["cohortName"], queue["metadata"]["ownerReferences"] = name, [owner_reference(cohort)]
    queue = box.create(queue)
    local = box.create(objects.LOCAL_QUEUE.new(local_name, "default", spec={"clusterQueue": name}))
    eventually("an active queue", lambda: holds(box.cluster.get(Ref.of(local)), "Active"))
    return list(map(Ref.of, (local, queue, cohort, flavor)))


@pytest.mark.sandbox(real_kueue=True)
def test_only_the_orphans_go_and_admitted_work_is_refused(box, stack, tmp_path):
    admin, only = Admin(box, tmp_path), ("--only", "legacy-orphans")
    stack.configure({"kueue": upstream("kueue"), "gpustack": sample("gpustack", values=WITHOUT_STORAGE)}).up().ok()
    box.create(typed(objects.flavor(CURRENT), "nodes"))
    box.create(Kind(gpustack.GROUP, "InstanceType", "v1alpha1").new(CURRENT))
    box.create(objects.cluster_queue(LOOK_ALIKE, CURRENT))
    eventually("a clean verify", lambda: admin.cli("verify").code == 0)

    def the_rest():
        queueing = (kueue.CLUSTER_QUEUE, kueue.LOCAL_QUEUE, kueue.FLAVOR, kueue.TOPOLOGY, gpustack.INSTANCE_TYPE)
        return [obj for kind in queueing for obj in box.cluster.each(kind)]

    rest, chain = the_rest(), old_chain(box, OLD, OLD)
    assert findings(admin.doctor(), "legacy-orphans", "warning")
    admin.cli("verify").fails("no v0.5 orphan", "no v0.5 Cohort", code=3)
    admin.assert_repaired()

    assert steps(admin.repair(*only).ok()) == [f"delete {ref}" for ref in chain]

    admin.await_gone(*chain)
    assert the_rest() == rest
    assert admin.saved().keys() >= set(chain[:3])
    with admin.no_writes():
        assert steps(admin.repair(*only).ok()) == []

    chain = old_chain(box, BUSY, "gpustack-fnv64-42b5a67adf633163")
    job = Ref.of(box.create(objects.job("train", labels={kueue.QUEUE_LABEL: chain[0].name})))
    eventually("its admission", lambda: box.cluster.get(job)["spec"]["suspend"] is False)
    with admin.no_writes():
        assert blockers(admin.repair(*only).fails("job-train", code=3)) == ["workloads-running"]

    result = admin.repair(*only, "--allow", "workloads-running").ok()

    assert "evicts Workload default/job-train" in result.json["steps"][0]["why"]
    assert box.cluster.get(job)["spec"]["suspend"]
    admin.await_gone(*chain)
    assert "no v0.5 node label" in admin.cli("verify").ok().stdout


def test_a_reinstall_leaves_running_pods_alone_and_a_stuck_crd_names_the_repair(box, stack, tmp_path):
    admin, switches = Admin(box, tmp_path), (f"--set={name}.enabled=false" for name in WITHOUT_STORAGE)
    admin.install("gpustack-operator", SAMPLES["gpustack"], "gpustack-system", *switches).ok()
    flavor = admin.create(objects.flavor("held"))
    eventually("Kueue's finalizer", lambda: finalizers_of(box.cluster.get(flavor)))
    pod = box.cluster.get(admin.create(objects.pod("serving")))
    eventually("the worker's queues", lambda: list(box.cluster.each(objects.CLUSTER_QUEUE)))
    box.patch(flavor, {"metadata": {"finalizers": ["example.com/hold"]}})
    admin.delete(kinds.CRD.named(f"resourceflavors.{kueue.GROUP}"))
    stack.configure({"gpustack": sample("gpustack", values=WITHOUT_STORAGE)})

    stack.up().refused("stuck-crd", "resourceflavors.kueue.x-k8s.io", "`gpu-lifecycle repair`")

    def released():
        """The worker's own flavors too: if it has built its queues by now, Kueue holds them."""
        for each in box.cluster.each(flavor.kind):
            box.cluster.patch(each, {"metadata": {"finalizers": []}})
        return not box.cluster.get(kinds.CRD.named(f"resourceflavors.{kueue.GROUP}"))

    eventually("the CRD to go", released)
    admin.reset("gpustack-system").ok()
    stack.up().ok()

    live = box.cluster.get(Ref.of(pod))
    assert (uid_of(live), holds(live, "Ready")) == (uid_of(pod), True)
    eventually("a clean verify", lambda: admin.cli("verify").code == 0)
