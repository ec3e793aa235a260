"""Driver upgrades and removals on the real engine, against the stand-ins that follow the recordings."""

import pytest

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, holds, name_of
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import sample, samples

pytestmark = pytest.mark.long
FIRST, SECOND = (kinds.NODE.named(f"nvidia-{number}") for number in (0, 1))
SKIP = "nvidia.com/gpu-driver-upgrade.skip"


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


def test_a_manual_and_a_failed_upgrade_are_told_and_a_destroy_midway_leaves_nothing(box, stack):
    before = box.inventory()
    with_driver(stack, "1.0").up().ok()

    manual = with_driver(stack, "2.0", upgradePolicy={"autoUpgrade": False}).up().ok()

    assert "[driver-upgrade-manual]" in manual.text and drivers(box) == ["1.0", "1.0"]

    bare = Ref.of(box.create(objects.pod("bare", nodeName=FIRST.name, resources={"limits": {"nvidia.com/gpu": "1"}})))
    eventually("the pod to run", lambda: holds(box.cluster.get(bare), "Ready"))
    mark(box, SECOND, "labels", SKIP, "true")
    failed = with_driver(stack, "3.0").up(allow="driver-rollout")
    failed.refused("driver-upgrade-failed", "[pods-not-evictable]", "default/bare has no owner")
    assert cordoned(box) == [FIRST.name]

    box.remove(bare)
    mark(box, SECOND, "labels", SKIP, None)
    stack.destroy().ok()
    box.assert_as_before(before)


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
