"""GPUStack's sample chart with the stand-in worker, alone and beside NVIDIA or an external Kueue."""

import json

import pytest

from gpu_lifecycle.catalog import gpustack, kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, finalizers_of, labels_of, uid_of
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.support import objects
from tests.support.clusters import eventually, position
from tests.support.sources import sample, upstream
from tests.support.stacks import Stack

pytestmark = pytest.mark.long
NAMESPACE = "gpustack-system"
INSTANCE, INSTANCE_TYPE = (Kind(gpustack.GROUP, name, "v1alpha1") for name in ("Instance", "InstanceType"))
GENERIC_QUEUE = kueue.CLUSTER_QUEUE.named("gpustack--generic-linux-amd64")
WITHOUT_STORAGE = {"csi-driver-nfs": {"enabled": False}, "csi-driver-s3": {"enabled": False}}


def worker(values=WITHOUT_STORAGE, **settings):
    return sample("gpustack", values={"worker": {"ensureSeconds": 0.5}, **values}, **settings)


def start_instance(box):
    instance = Ref.of(box.create(INSTANCE.new("notebook", "default", spec={"type": "generic"})))
    eventually("its finalizer", lambda: finalizers_of(box.cluster.get(instance)))
    return instance


def test_the_worker_drains_its_objects_and_is_stopped_before_any_reaping(box, stack):
    look_alike = box.create(
        objects.webhooks("gpustack-worker-validation-2", "gpustack-operator-worker", f"{NAMESPACE}-2")
    )
    before = box.inventory()
    own = stack.objects_file([INSTANCE_TYPE.new("hand-written", spec={})])
    stack.configure({"gpustack": worker({"cleanupOnUninstall": True}, objects=[own])}).up().ok()
    stack.assert_no_changes()
    for ref in (
        kinds.API_SERVICE.named("v1.gpustack.ai"),
        kinds.CRD.named(f"instances.{gpustack.GROUP}"),
        GENERIC_QUEUE,
    ):
        first = box.cluster.get(ref)
        box.cluster.delete(first)
        eventually(f"{ref} to come back", lambda r=ref, old=first: uid_of(box.cluster.get(r) or old) != uid_of(old))
    eventually("the kind", lambda: INSTANCE in box.cluster.rediscover())
    instance, writes = start_instance(box), box.writes()

    refusal = stack.destroy().refused("user-objects-at-risk", "1 object ", str(instance))
    assert "ClusterQueue" not in refusal.text
    assert box.writes() == writes
    result = stack.destroy(allow="user-objects-at-risk:gpustack").ok()

    assert result.logged("delete")[:2] == [str(instance), "InstanceType hand-written"]
    assert all("InstanceType gpustack--" in name for name in result.logged("strip")), "only what it would rebuild"
    order = [
        ("instances", ""),
        ("deployments", "gpustack-operator-worker"),
        ("apiservices", "v1.gpustack.ai"),
        ("clusterqueues", ""),
        ("customresourcedefinitions", gpustack.GROUP),
        ("deployments", "kueue-controller-manager"),
        ("namespaces", NAMESPACE),
    ]
    positions = [position(box.writes()[len(writes) :], "delete", *step) for step in order]
    assert positions == sorted(positions)
    box.assert_as_before(before)
    box.remove(Ref.of(look_alike))


def test_a_dead_worker_and_kueue_need_no_backup_and_leave_nothing(box, stack):
    before = box.inventory()
    stack.configure({"gpustack": worker()}).up().ok()
    box.patch(kinds.NAMESPACE.named(NAMESPACE), {"metadata": {"annotations": {FAULT_ANNOTATION: "ImagePullBackOff"}}})
    eventually(
        "the pods to stop",
        lambda: not any(dig(d, "status", "readyReplicas") for d in box.cluster.each(kinds.DEPLOYMENT)),
    )

    result = stack.destroy(CI="true").ok()

    assert str(GENERIC_QUEUE) in result.logged("strip")
    box.assert_as_before(before)


@pytest.mark.exhaustive
def test_beside_nvidia_the_plugin_changes_hands_in_two_steps(box, stack):
    before, node = box.inventory(), kinds.NODE.named("nvidia-0")
    base = {"nfd": sample("nfd"), "nvidia": sample("nvidia")}
    stack.configure(base).up().ok()
    writes = box.writes()
    stack.configure({**base, "gpustack": worker()}).up().refused("two-step-change", "devicePlugin.enabled: false")
    assert box.writes() == writes

    stack.configure({**base, "nvidia": sample("nvidia", values={"devicePlugin": {"enabled": False}})}).up().ok()
    eventually("no GPU", lambda: box.cluster.get(node)["status"]["allocatable"]["nvidia.com/gpu"] == "0")
    stack.configure({**base, "gpustack": worker()}).up().ok()

    stack.assert_no_changes()
    assert box.cluster.get(node)["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    assert labels_of(box.cluster.get(node))["nvidia.com/gpu.present"] == "true"
    assert not box.cluster.get(kinds.DAEMON_SET.named("nvidia-device-plugin-daemonset", "gpu-operator"))
    assert (
        box.cluster.get(kinds.RUNTIME_CLASS.named("nvidia"))["metadata"]["ownerReferences"][0]["kind"]
        == "ClusterPolicy"
    )
    stack.destroy().ok()
    box.assert_as_before(before)
    assert "nvidia.com/gpu.sliced.units" not in box.cluster.get(node)["status"]["capacity"]


@pytest.mark.sandbox(real_kueue=True)
@pytest.mark.exhaustive
def test_an_external_kueue_comes_through_untouched(box, stack, tmp_path):
    theirs = Stack(tmp_path / "theirs", box.kubeconfig, "theirs")
    theirs.configure({"kueue": upstream("kueue", objects=[theirs.objects_file(objects.queue_chain())])}).up().ok()
    stack.configure({"gpustack": worker()}).up().refused("foreign-owner", "stack gpu-lifecycle.theirs")
    before = box.inventory()

    stack.configure({"gpustack": worker(), "kueue": {"external": True}}).up().ok()
    assert box.cluster.get(GENERIC_QUEUE)
    stack.assert_no_changes()
    result = stack.destroy().ok()

    assert not [name for name in result.logged("strip") if not name.startswith("InstanceType")]
    box.assert_as_before(before)
    theirs.destroy().ok()


def test_keep_crds_leaves_the_workers_crds_and_users_objects(box, stack):
    stack.configure({"gpustack": worker(keepCrds=True)}).up().ok()
    instance = start_instance(box)
    saved = json.dumps(box.cluster.get(instance))

    stack.destroy().ok()

    assert json.dumps(box.cluster.get(instance)) == saved
    assert box.cluster.get(kinds.POD.named("notebook", "default"))
    assert not box.cluster.get(kinds.API_SERVICE.named("v1.gpustack.ai"))
    assert not box.cluster.get(kinds.NAMESPACE.named(NAMESPACE))
    assert not list(box.cluster.each(kueue.CLUSTER_QUEUE))
