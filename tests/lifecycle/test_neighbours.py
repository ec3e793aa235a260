"""What belongs to others comes through untouched."""

import json

import pytest

from gpu_lifecycle.charts.helm import Capabilities, template
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, condition, dig, labels_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES, sample, samples, upstream, variant


@pytest.mark.long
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
    assert labels_of(box.cluster.get(second))["nvidia.com/mig.config"] == "all-disabled"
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


def test_volumes_block_and_others_snapshot_crds_are_never_claimed(box, stack):
    approval = {"api-approved.kubernetes.io": "unapproved, a test"}
    owner = {"meta.helm.sh/release-name": "snapshots", "meta.helm.sh/release-namespace": "storage"}
    snapshots = objects.crd("snapshot.storage.k8s.io", "VolumeSnapshot", annotations=approval)
    box.create(objects.crd("snapshot.storage.k8s.io", "VolumeSnapshot", annotations={**approval, **owner}))
    before = box.inventory()
    render = template(SAMPLES["csi-nfs"], "nfs", "kube-system", {}, Capabilities("1.34.0", []))
    (stack.root / "nfs.yaml").write_text(f"{render}\n---\n{json.dumps(snapshots)}")
    stack.configure({"csi-nfs": {"manifests": "nfs.yaml"}}).up().ok()
    assert STACK_LABEL not in labels_of(box.cluster.get(Ref.of(snapshots)))
    box.create(objects.volume("unrelated", "other.csi.example.com"))
    box.create(objects.volume("models", "nfs.csi.k8s.io"))
    claim = Ref.of(box.create(objects.claim("models", "default", volumeName="models")))
    eventually("a bound claim", lambda: dig(box.cluster.get(claim), "status", "phase") == "Bound")
    writes = box.writes()

    refusal = stack.destroy().refused("volumes-in-use", "PersistentVolume models")
    assert "unrelated" not in refusal.text
    assert box.writes() == writes

    stack.destroy(allow="volumes-in-use:csi-nfs").ok()
    data = ["PersistentVolume models", "PersistentVolume unrelated", "PersistentVolumeClaim default/models"]
    box.assert_as_before(before, [f"+ {name}" for name in data])


def test_the_stacks_own_snapshot_crd_stays_while_it_holds_snapshots_and_a_driver_does_not_move(box, stack, tmp_path):
    approval = {"api-approved.kubernetes.io": "unapproved, a test"}
    snapshots = objects.crd("snapshot.storage.k8s.io", "VolumeSnapshot", annotations=approval)
    addon = variant("csi-nfs", tmp_path / "chart", files={"templates/crd.yaml": json.dumps(snapshots)})
    stack.configure({"csi-nfs": addon}).up().ok()
    nightly = box.create(Kind("snapshot.storage.k8s.io", "VolumeSnapshot").new("nightly", "default"))

    stack.configure({"csi-nfs": {**addon, "namespace": "storage"}}).up().refused("two-step-change", "would move")
    assert stack.destroy(allow="user-objects-at-risk").ok().logged("keep") == [str(Ref.of(snapshots))]

    assert box.cluster.get(Ref.of(nightly)) == nightly
    box.remove(Ref.of(snapshots))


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


def test_another_teams_dead_apiservice_is_named_before_the_first_delete(box, stack):
    before = box.inventory()
    stack.configure(samples("nfd")).up().ok()
    dead = Ref.of(box.create(objects.api_service("metrics.example.com", "metrics", "monitoring")))
    eventually("it to be found dead", lambda: condition(box.cluster.get(dead), "Available").get("status") == "False")
    writes = box.writes()

    stack.destroy().refused("dead-apiservice", "v1.metrics.example.com", "monitoring/metrics")
    assert box.writes() == writes

    box.remove(dead)
    stack.destroy().ok()
    box.assert_as_before(before)


def test_a_crd_that_helm_left_is_borrowed_with_its_objects(box, stack):
    left = objects.crd("nfd.k8s-sigs.io", "NodeFeatureRule", scope="Cluster", version="v1alpha1")
    box.create(left)
    rule = {"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeatureRule", "metadata": {"name": "theirs"}}
    eventually("the kind", lambda: box.cluster.resource(Ref.of(rule).kind))
    box.create({**rule, "spec": {"rules": []}})
    before = box.inventory()

    assert str(Ref.of(left)) in stack.configure(samples("nfd")).up().ok().logged("borrow")
    stack.assert_no_changes()
    stack.destroy().ok()

    box.assert_as_before(before)
    box.remove(Ref.of(left))


def test_an_object_that_someone_replaced_is_not_deleted_by_name(box, stack):
    stack.configure(samples("csi-nfs")).up().ok()
    driver = kinds.CSI_DRIVER.named("nfs.csi.k8s.io")
    box.remove(driver)
    box.create(kinds.CSI_DRIVER.new(driver.name, spec={}))
    writes = box.writes()

    stack.destroy().refused("ownership-lost", str(driver))
    stack.configure({}).up().refused("ownership-lost", str(driver))

    assert box.writes() == writes
