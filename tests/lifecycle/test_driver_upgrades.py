"""Driver upgrades and removals on the real engine, against the stand-ins that follow the recordings."""

import pytest

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, holds, labels_of, name_of
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from tests.support import objects
from tests.support.clusters import MIXED_NODES, eventually
from tests.support.sources import sample, samples, upstream

pytestmark = pytest.mark.long
FIRST, SECOND = (kinds.NODE.named(f"nvidia-{number}") for number in (0, 1))
SKIP, SECURITY = "nvidia.com/gpu-driver-upgrade.skip", "pod-security.kubernetes.io/"


def drivers(box):
    return [nvidia.driver_version(box.cluster.get(node)) for node in (FIRST, SECOND)]


def cordoned(box):
    return [name_of(node) for node in box.cluster.each(kinds.NODE) if dig(node, "spec", "unschedulable")]


def mark(box, node, section, key, value):
    box.patch(node, {"metadata": {section: {key: value}}})


def with_driver(stack, version, values=(), **driver):
    settings = sample("nvidia", values={"driver": {"version": version, **driver}, **dict(values)})
    return stack.configure({**samples("nfd"), "nvidia": settings})


def up_while_held(box, stack, node, pods, complaint):
    """Runs `up` while such pods cannot start on the node, and lets them once the run has said that it waits."""
    mark(box, node, "annotations", HOLD_ANNOTATION, pods)
    with stack.started("up", "-s", "test", "--yes") as run:
        eventually("the run to wait", lambda: complaint in run.said() or run.process.poll() is not None)
        assert run.process.poll() is None, run.result().text
        mark(box, node, "annotations", HOLD_ANNOTATION, None)
        return run.result()


def test_nvidias_upgrades_end_or_say_why_not_and_a_destroy_midway_leaves_nothing(box, stack):
    labels = {f"{SECURITY}enforce": "baseline", f"{SECURITY}warn": "restricted"}
    home = Ref.of(box.create(kinds.NAMESPACE.new("gpu-operator", metadata={"labels": labels})))
    scheduling = {"nodeSelector": {"kubernetes.io/os": "linux"}}
    theirs = kinds.RUNTIME_CLASS.new("nvidia", metadata={"labels": {"a": "b"}}, handler="nvidia", scheduling=scheduling)
    box.create(theirs)
    eventually("its account", lambda: box.cluster.get(kinds.CONFIG_MAP.named("kube-root-ca.crt", home.name)))
    before, psa = box.inventory(), {"psa": {"enabled": True}}
    with_driver(stack, "1.0", psa).up().ok()
    assert "scheduling" not in box.cluster.get(Ref.of(theirs))
    assert labels_of(box.cluster.get(home))[f"{SECURITY}warn"] == "privileged"

    up_while_held(box, with_driver(stack, "2.0", psa), SECOND, "nvidia-driver", "nvidia-1 (pod-restart-required)").ok()
    assert (drivers(box), cordoned(box)) == (["2.0", "2.0"], [])

    manual = with_driver(stack, "3.0", psa, upgradePolicy={"autoUpgrade": False}).up().ok()
    assert "[driver-upgrade-manual]" in manual.text and drivers(box) == ["2.0", "2.0"]
    mark(box, SECOND, "labels", SKIP, "true")
    assert "[driver-upgrade-skipped]" in with_driver(stack, "3.0", psa).up().ok().text
    assert drivers(box) == ["3.0", "2.0"]

    bare = Ref.of(box.create(objects.pod("bare", nodeName=FIRST.name, resources={"limits": {"nvidia.com/gpu": "1"}})))
    eventually("the pod to run", lambda: holds(box.cluster.get(bare), "Ready"))
    failed = with_driver(stack, "4.0", psa).up(allow="driver-rollout")
    failed.refused("driver-upgrade-failed", "[pods-not-evictable]", "default/bare has no owner")
    assert cordoned(box) == [FIRST.name]

    box.remove(bare)
    mark(box, SECOND, "labels", SKIP, None)
    stack.destroy().ok()
    box.assert_as_before(before)
    assert box.cluster.get(Ref.of(theirs))["scheduling"] == scheduling
    box.remove(home, Ref.of(theirs))


def test_a_gpu_cluster_with_an_nvidiadriver_is_awaited_verified_and_removed_in_order(box, stack):
    before, crd = box.inventory(), {"nvidiaDriverCRD": {"enabled": True}}
    dra = {"clusterPolicy": {"deployCR": False}, "gpuCluster": {"deployCR": True}}
    with_driver(stack, "1.0", dra, **crd).up().ok()
    assert {node["status"]["allocatable"].get("nvidia.com/gpu", "0") for node in box.cluster.each(kinds.NODE)} == {"0"}
    verified = stack.on_cluster("verify", "--smoke", "--yes").ok()
    assert "gpu.nvidia.com=" in verified.stdout and "Succeeded on nvidia-" in verified.stdout

    up_while_held(box, with_driver(stack, "2.0", dra, **crd), SECOND, "nvidia-gpu-driver", "nvidia-1 (pod-").ok()
    assert cordoned(box) == []

    removed = stack.destroy().ok()
    assert removed.logged("delete")[:2] == ["GPUCluster gpu-cluster", "NVIDIADriver default"]
    assert removed.logged("strip") == []
    box.assert_as_before(before)


@pytest.mark.sandbox(nodes=MIXED_NODES)
def test_amds_default_policy_leaves_a_manual_step_and_its_own_status_object_is_no_users(box, stack):
    before, node = box.inventory(), kinds.NODE.named("amd-0")
    label = "kmm.node.kubernetes.io/version-module.kube-amd-gpu.drivers"

    def with_config(version, *, automatic):
        driver = {"enable": True, "version": version, "upgradePolicy": {"enable": automatic}}
        spec = {"selector": {"feature.node.kubernetes.io/amd-gpu": "true"}, "remediationWorkflow": {"enable": True}}
        own = stack.objects_file(
            [Kind("amd.com", "DeviceConfig", "v1alpha1").new("drivers", spec=spec | {"driver": driver})]
        )
        amd = upstream("amd", "amd-gpu-operator/v1.5.1", objects=[own])
        return stack.configure({"cert-manager": upstream("cert-manager"), "amd": amd})

    with_config("1.0", automatic=False).up().ok()
    manual = with_config("2.0", automatic=False).up().ok()
    assert "[driver-upgrade-manual]" in manual.text and f"{label}=2.0" in manual.text

    with_config("2.0", automatic=True).up().ok()
    assert labels_of(box.cluster.get(node))[label] == "2.0" and not dig(box.cluster.get(node), "spec", "taints")

    assert list(box.cluster.each(Kind("amd.com", "RemediationWorkflowStatus", "")))
    stack.destroy().ok()
    box.assert_as_before(before)
