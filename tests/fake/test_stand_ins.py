"""What the vendors' stand-ins do beyond the recordings, and the annotations with which a test holds them midway."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, annotations_of, condition, dig, holds, labels_of, name_of
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from gpu_lifecycle.sandbox.programs.base import STALE_ANNOTATION
from gpu_lifecycle.sandbox.programs.nvidia.drivers import NVIDIA_DRIVER
from gpu_lifecycle.sandbox.programs.nvidia.gpu_cluster import GPU_CLUSTER
from gpu_lifecycle.sandbox.programs.nvidia.upgrade import STATE
from tests.fake import addons
from tests.fake.programs import CLUSTER_POLICY, GPU, GPU_NODE
from tests.support.objects import pod

NODE, POLICY = kinds.NODE.named(GPU_NODE), CLUSTER_POLICY.named("cluster-policy")
CONFIG = DEVICE_CONFIG.named("default", "kube-amd-gpu")
NEW_DRIVER = {"spec": {"driver": {"version": "590.48.01"}}}


def annotate(fake, ref, key, value):
    fake.patch(ref, {"metadata": {"annotations": {key: value}}})


def install_nvidia(fake, version="v26.3.3", **driver):
    driver = {"version": "580.126.20", "upgradePolicy": {"autoUpgrade": True}, **driver}
    fake.kubectl_apply([*addons.nfd(), addons.crd(NVIDIA_DRIVER), *addons.nvidia(version, driver=driver)])


def install_amd(fake):
    node = fake.add_node("amd-0", "amd")
    driver = {"enable": True, "version": "30.20.1", "upgradePolicy": {"enable": True}}
    fake.kubectl_apply([*addons.nfd(), *addons.amd(driver=driver)])
    return node


def upgrade_of(fake):
    node = fake.get(NODE)
    return labels_of(node).get(STATE), bool(dig(node, "spec", "unschedulable"))


def test_a_held_node_keeps_nvidias_upgrade_midway(fake):
    install_nvidia(fake)
    annotate(fake, NODE, HOLD_ANNOTATION, "nvidia-driver")
    fake.patch(POLICY, NEW_DRIVER)
    assert upgrade_of(fake) == ("pod-restart-required", True)
    annotate(fake, NODE, HOLD_ANNOTATION, None)
    assert upgrade_of(fake) == ("upgrade-done", False)


def test_an_administrators_cordon_outlasts_an_upgrade(fake):
    install_nvidia(fake)
    fake.patch(NODE, {"spec": {"unschedulable": True}})
    annotate(fake, NODE, HOLD_ANNOTATION, "")
    fake.patch(POLICY, NEW_DRIVER)
    assert "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable" in annotations_of(fake.get(NODE))
    annotate(fake, NODE, HOLD_ANNOTATION, None)
    assert upgrade_of(fake) == ("upgrade-done", True)


def test_a_failed_node_recovers_once_its_driver_pod_is_replaced(fake):
    install_nvidia(fake)
    bare = fake.create(pod("bare", nodeName=GPU_NODE, resources={"limits": {GPU: "1"}}))
    fake.patch(POLICY, NEW_DRIVER)
    fake.delete(Ref.of(bare))
    assert upgrade_of(fake) == ("upgrade-failed", True)
    fake.delete(*(Ref.of(each) for each in fake.all(kinds.POD) if name_of(each).startswith("nvidia-driver")))
    assert upgrade_of(fake) == ("upgrade-done", False)


@pytest.mark.parametrize("rules", [{"podDeletion": {"force": True}}, {"drain": {"enable": True, "force": True}}])
def test_a_forced_upgrade_evicts_a_pod_with_no_owner(fake, rules):
    install_nvidia(fake, upgradePolicy={"autoUpgrade": True, **rules})
    bare = fake.create(pod("bare", nodeName=GPU_NODE, resources={"limits": {GPU: "1"}}))
    fake.patch(POLICY, NEW_DRIVER)
    assert (fake.get(Ref.of(bare)), upgrade_of(fake)) == (None, ("upgrade-done", False))


def test_a_stale_policy_stays_ready_with_no_driver_running(fake):
    annotate(fake, NODE, HOLD_ANNOTATION, "nvidia-driver")
    fake.create(kinds.NAMESPACE.new("gpu-operator", metadata={"annotations": {STALE_ANNOTATION: "true"}}))
    install_nvidia(fake)
    assert fake.get(POLICY)["status"]["state"] == "ready"
    annotate(fake, kinds.NAMESPACE.named("gpu-operator"), STALE_ANNOTATION, None)
    assert fake.get(POLICY)["status"]["state"] == "notReady"


def test_two_drivers_for_one_node_conflict_while_the_policy_is_ready(fake):
    install_nvidia(fake, useNvidiaDriverCRD=True)
    fake.create(addons.nvidia_driver("a"), addons.nvidia_driver("b"))
    assert {condition(each, "Error")["reason"] for each in fake.all(NVIDIA_DRIVER)} == {"ConflictingNodeSelector"}
    assert fake.get(POLICY)["status"]["state"] == "ready"


def test_from_26_7_the_default_driver_yields_a_node_to_another(fake):
    install_nvidia(fake, "v26.7.0", useNvidiaDriverCRD=True)
    fake.create(addons.nvidia_driver(default=True), addons.nvidia_driver("special"))
    assert labels_of(fake.get(NODE))["nvidia.com/gpu-operator.driver.owner"] == "special"
    assert all(holds(each, "Ready") for each in fake.all(NVIDIA_DRIVER))


def test_a_gpu_cluster_waits_for_the_policy_to_go(fake):
    install_nvidia(fake, "v26.7.0", useNvidiaDriverCRD=True)
    cluster = fake.create(addons.crd(GPU_CLUSTER), addons.nvidia_driver(), GPU_CLUSTER.new("gpu-cluster", spec={}))
    assert condition(cluster, "Error")["reason"] == "PrerequisiteNotMet"
    fake.delete(POLICY)
    assert [each["status"]["state"] for each in (*fake.all(GPU_CLUSTER), *fake.all(NVIDIA_DRIVER))] == ["ready"] * 2


@pytest.mark.parametrize(("held", "state"), [("kmm-worker", "Upgrade-Started"), ("boot", "Reboot-In-Progress")])
def test_a_held_node_keeps_amds_upgrade_midway(fake, held, state):
    node = install_amd(fake)

    def progress():
        status = fake.get(CONFIG)["status"]["nodeModuleStatus"][node.name]["status"]
        return status, bool(dig(fake.get(node), "spec", "taints"))

    annotate(fake, node, HOLD_ANNOTATION, held)
    fake.patch(CONFIG, {"spec": {"driver": {"version": "30.30"}}})
    assert progress() == (state, True)
    assert holds(fake.get(CONFIG), "Ready")
    annotate(fake, node, HOLD_ANNOTATION, None)
    assert progress() == ("Upgrade-Complete", False)


def test_stale_counters_deny_amds_running_plugin(fake):
    node = install_amd(fake)
    annotate(fake, CONFIG, STALE_ANNOTATION, "true")
    assert fake.get(CONFIG)["status"]["devicePlugin"] == {"desiredNumber": 1}
    assert fake.get(node)["status"]["allocatable"]["amd.com/gpu"] == "8"
