"""What belongs to others comes through untouched."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, labels_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import sample, samples, upstream

pytestmark = pytest.mark.long


def test_only_the_node_labels_that_the_stack_added_go(box, stack):
    first, second = kinds.NODE.named("nvidia-0"), kinds.NODE.named("nvidia-1")
    users_own = {
        "nvidia.com/mig.config": "all-1g.10gb",
        "amd.com/team": "vision",
        "nvidia.com/gpu.deploy.device-plugin": "false",
        "feature.node.kubernetes.io/hand-made": "true",
    }
    box.patch(first, {"metadata": {"labels": users_own}})
    before = box.inventory()
    stack.configure({"nvidia": upstream("nvidia", "nvidia-gpu-operator/v26.3.3")}).up().ok()
    eventually(
        "MIG's default", lambda: labels_of(box.cluster.get(second)).get("nvidia.com/mig.config") == "all-disabled"
    )
    box.patch(second, {"metadata": {"labels": {"nvidia.com/mig.config": "all-balanced"}}})
    trainer = box.create(objects.pod("trainer", resources={"limits": {"nvidia.com/gpu": "1"}}))
    eventually("the pod to be placed", lambda: dig(box.cluster.get(Ref.of(trainer)), "spec", "nodeName"))

    stack.destroy().refused("workloads-running", "Pod default/trainer")
    box.remove(Ref.of(trainer))
    result = stack.destroy().ok()

    listed = result.text.partition("[reboot-may-be-needed]")[2].partition("Cause")[0]
    assert "Node nvidia-0" in listed
    assert "Node nvidia-1" in listed
    assert "cpu-0" not in listed
    box.assert_as_before(before, ["+ Node nvidia-1: label nvidia.com/mig.config=all-balanced"])


def test_a_leftover_crd_that_would_reject_the_charts_resource_is_refused_before_any_write(box, stack):
    closed = {"type": "object", "properties": {"spec": {"type": "object", "properties": {"old": {"type": "string"}}}}}
    left = objects.crd("nvidia.com", "ClusterPolicy", closed, "Cluster")
    left["metadata"]["name"], left["spec"]["names"]["plural"] = "clusterpolicies.nvidia.com", "clusterpolicies"
    box.create(left)
    writes = box.writes()

    stack.configure(samples("nfd", "nvidia")).up().refused("crd-incompatible", "spec.driver is no known", "adopt: true")

    assert box.writes() == writes
    box.remove(Ref.of(left))


def test_a_namespace_that_existed_or_holds_others_objects_stays(box, stack):
    level = {"pod-security.kubernetes.io/enforce": "baseline"}
    box.create(kinds.NAMESPACE.new("node-feature-discovery", metadata={"labels": level}))
    eventually("its account", lambda: box.cluster.get(kinds.SERVICE_ACCOUNT.named("default", "node-feature-discovery")))
    eventually("its CA", lambda: box.cluster.get(kinds.CONFIG_MAP.named("kube-root-ca.crt", "node-feature-discovery")))
    before = box.inventory()
    addons = {**samples("kueue", "nfd", "nvidia"), "csi-nfs": sample("csi-nfs", namespace="storage")}
    assert "[pod-security-loosened]" in stack.configure(addons).up().ok().text
    box.create(objects.claim("cache", "gpu-operator"))
    box.create(kinds.CONFIG_MAP.new("dashboards", "kueue-system"))

    result = stack.destroy().ok()

    kept = {
        "gpu-operator": "PersistentVolumeClaim gpu-operator/cache",
        "kueue-system": "ConfigMap kueue-system/dashboards",
    }
    expected = list(kept.values())
    for name, content in kept.items():
        assert f"[namespace-kept] Namespace {name} stays" in result.text
        assert content in result.text
        assert STACK_LABEL not in labels_of(box.cluster.get(kinds.NAMESPACE.named(name)))
        expected += [f"Namespace {name}", f"ServiceAccount {name}/default", f"ConfigMap {name}/kube-root-ca.crt"]
    box.assert_as_before(before, [f"+ {name}" for name in expected])
