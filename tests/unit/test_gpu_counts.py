"""Healthy nodes that look short of GPUs, by upstream's labels and the recordings."""

import re

import pytest

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.doctor.checks import gpus
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.model import kinds
from gpu_lifecycle.teardown.liveness import Liveness
from tests.support.replay import replay
from tests.support.sources import recording_path


class Recorded(Diagnosis):
    """A diagnosis of a plain list of objects, without the first look at every kind."""

    def __init__(self, listed):
        Liveness.__init__(self, listed)
        self.snapshot = listed


def found(cluster, checks=(gpus.incidents,)):
    diagnosis = Recorded(cluster)
    return [problem.finding for check in checks for problem in check(diagnosis, [])]


def prefixed(text):
    return {f"nvidia.com/{key}": value for key, value in (pair.split("=") for pair in text.split())}


def with_node(labels, allocatable, capacity=None):
    cluster = replay("nvidia", "install")[-1].cluster()
    node = cluster.get(kinds.NODE.named("node-0"))
    node["metadata"]["labels"] = node["metadata"]["labels"] | prefixed(labels)
    node["status"] |= {"allocatable": prefixed(allocatable), "capacity": prefixed(capacity or allocatable)}
    return cluster, node


MIXED = "mig.strategy=mixed gpu.count=8"


@pytest.mark.parametrize(
    ("labels", "healthy", "short", "figure"),
    [
        ("gpu.count=8 gpu.replicas=1", "gpu=8", "gpu=7", "7 of 8"),
        ("gpu.count=8", "gpu=8", "gpu=0", "0 of 8"),
        ("gpu.count=8 gpu.replicas=4 gpu.sharing-strategy=time-slicing", "gpu=32", "gpu=28", "28 of 32"),
        ("gpu.count=8 gpu.replicas=4 gpu.sharing-strategy=mps", "gpu=0 gpu.shared=32", "gpu.shared=28", "28 of 32"),
        ("mig.strategy=single mig.config=all-1g.10gb gpu.count=56 gpu.replicas=1", "gpu=56", "gpu=49", "49 of 56"),
        ("mig.strategy=single mig.config=all-1g.10gb gpu.count=56 gpu.replicas=2", "gpu=112", "gpu=56", "56 of 112"),
        (f"{MIXED} gpu.replicas=1 mig.config=all-disabled", "gpu=8", "gpu=7", "7 of 8"),
        (f"{MIXED} gpu.replicas=0 mig-1g.10gb.count=56", "gpu=0 mig-1g.10gb=56", "mig-1g.10gb=49", "49 of 56"),
        (f"{MIXED} gpu.replicas=1 mig-3g.40gb.count=4", "gpu=6 mig-3g.40gb=4", "gpu=6", "0 of 4"),
        (f"{MIXED} mig-3g.40gb.count=4 mig-3g.40gb.replicas=2", "mig-3g.40gb.shared=8", "mig-3g.40gb=4", "4 of 8"),
    ],
)
def test_the_labels_promise_count_times_replicas(labels, healthy, short, figure):
    assert found(with_node(labels, healthy)[0]) == []

    (finding,) = found(with_node(labels, short)[0])

    assert finding.id == "too-few-gpus" and f"node-0 has {figure} nvidia.com/" in finding.cause


@pytest.mark.parametrize(
    ("labels", "allocatable", "capacity"),
    [
        ("gpu.count=8 gpu.replicas=4", "gpu=0 gpu.shared=32", "gpu=8 gpu.shared=32"),
        (f"{MIXED} gpu.replicas=0", "gpu=0", "gpu=8"),
        (f"{MIXED} gpu.replicas=1 mig.config=half-enabled", "gpu=4", ""),
        ("gpu.count=56 mig.config.state=pending", "gpu=8", ""),
        ("gpu.count=8 gpu.deploy.device-plugin=paused-for-mig-change", "gpu=4", "gpu=8"),
        ("gpu.count=8 gpu.deploy.device-plugin=false", "gpu=0", "gpu=8"),
        ("gpu.count=8 gpu.deploy.device-plugin= gpu.workload.config=vm-passthrough", "GH100_H100=2", ""),
        ("gpu.count=8 gpu.deploy.device-plugin= gpu.workload.config=vm-vgpu", "NVIDIA_A10-12Q=4", ""),
        ("gpu.count=8 gpu-driver-upgrade-state=pod-restart-required", "gpu=0", "gpu=8"),
        ("gpu.count=many gpu.replicas=-1", "gpu=1", ""),
    ],
)
def test_a_node_that_is_changing_or_used_otherwise_is_not_short(labels, allocatable, capacity):
    assert found(with_node(labels, allocatable, capacity)[0]) == []


def test_a_node_that_is_down_is_not_short():
    cluster, node = with_node("gpu.count=8", "gpu=4", "gpu=8")
    assert "unhealthy" in found(cluster)[0].summary

    node["status"]["conditions"] = []

    assert found(cluster) == []


@pytest.mark.parametrize(("labels", "expected"), [("", {"gpu.nvidia.com": 8}), ("mig.config=all-balanced", {})])
def test_resource_slices_are_compared_only_with_whole_gpus(labels, expected):
    _, node = with_node(f"gpu.count=8 gpu.replicas=4 {labels}", "gpu=0")

    assert CATALOG["nvidia"].checks.gpus.promised(node, {"gpu.nvidia.com": 7}) == expected


@pytest.mark.parametrize("state", ["Uncordon-Failed", "Reboot-Failed", "Upgrade-Timed-Out"])
def test_amds_failure_counts_with_the_new_driver_loaded_unless_it_is_left_over(state):
    cluster = replay("amd", "driver-upgrade")[-1].cluster()
    (config,) = cluster.each(CATALOG["amd"].checks.status_kinds[0])
    config["status"]["nodeModuleStatus"]["node-1"]["status"] = state

    (finding,) = found(cluster)

    assert (finding.id, finding.objects) == ("driver-upgrade-failed", (kinds.NODE.named("node-1"),))
    assert state in finding.cause and "upgrade-required" in finding.fix
    config["spec"]["driver"]["enable"] = False
    assert found(cluster) == []


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_no_recorded_step_has_an_incident_but_the_failed_upgrade(vendor):
    scenarios = sorted(path.stem for path in recording_path(vendor, "install").parent.glob("*.json"))
    seen = set()
    for scenario in scenarios:
        # The other steps change nothing that could start an incident.
        for moment in (
            m for m in replay(vendor, scenario) if re.search("/(Node|DeviceConfig)/", m.step.get("object", ""))
        ):
            cluster = moment.cluster()
            for node in cluster.each(kinds.NODE):
                node["metadata"]["labels"] = node["metadata"]["labels"] | prefixed("gpu.count=8")
            seen |= {(scenario, each.id) for each in found(cluster, (gpus.incidents, gpus.nothing_usable))}

    assert len(scenarios) >= 8
    assert seen == ({("driver-upgrade-bare-pod", "driver-upgrade-failed")} if vendor == "nvidia" else set())
