"""AMD's own renders: who finalizes a DeviceConfig, and what a driver upgrade leaves to the user."""

import pytest

from gpu_lifecycle.catalog import amd, kmm
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, finalizers_of, labels_of, name_of
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from tests.decisions.playable import rendered

NAMESPACE = "kube-amd-gpu"
CONFIG, MODULE = (kind.named("drivers", NAMESPACE) for kind in (DEVICE_CONFIG, kmm.MODULE))


@pytest.fixture
def node(fake):
    return fake.add_node("amd-0", "amd")


@pytest.mark.parametrize(
    ("is_dead", "stripped"),
    [(lambda _: False, []), (lambda name: "-kmm-" in name, [MODULE]), (lambda _: True, [CONFIG, MODULE])],
    ids=["living", "dead-kmm", "all-dead"],
)
def test_a_device_config_is_finalized_by_the_living_and_stripped_for_the_dead(
    fake, fake_stack, node, is_dead, stripped
):
    fake.patch(node, {"metadata": {"labels": {"amd.com/team": "vision"}}})
    pristine, base = fake.inventory(), {name: rendered(name) for name in ("nfd", "cert-manager")}
    fake_stack.configure(base).up().ok()
    before = fake.inventory()
    own = DEVICE_CONFIG.new("drivers", spec={"selector": {amd.GPU_LABELS[0]: "true"}, "driver": {"enable": True}})
    fake_stack.configure({**base, "amd": rendered("amd", objects=[own], timeout=120)}).up().ok()
    assert finalizers_of(fake.get(MODULE))
    assert labels_of(fake.get(node))["amd.com/gpu.device-id"] == "74a1"
    for controller in fake.all(kinds.DEPLOYMENT, NAMESPACE):
        if is_dead(name_of(controller)):
            fake.break_pods(Ref.of(controller), "ImagePullBackOff")

    result = fake_stack.configure(base).up().ok()

    assert result.logged("strip") == list(map(str, stripped))
    assert CONFIG not in stripped or "[reboot-may-be-needed]" in result.text
    assert fake.inventory() == before
    fake_stack.destroy().ok()
    assert fake.inventory() == pristine


def test_amds_default_policy_leaves_a_manual_step_and_its_own_status_object_is_no_users(fake, fake_stack, node):
    before, label = fake.inventory(), "kmm.node.kubernetes.io/version-module.kube-amd-gpu.drivers"

    def with_config(version, *, automatic):
        driver = {"enable": True, "version": version, "upgradePolicy": {"enable": automatic}}
        spec = {"selector": {"feature.node.kubernetes.io/amd-gpu": "true"}, "remediationWorkflow": {"enable": True}}
        own = DEVICE_CONFIG.new("drivers", spec=spec | {"driver": driver})
        with_nfd = rendered("amd", "amd-gpu-operator/v1.5.1", objects=[own])
        return fake_stack.configure({"cert-manager": rendered("cert-manager"), "amd": with_nfd})

    with_config("1.0", automatic=False).up().ok()
    assert fake_stack.up().ok().stdout == ""
    manual = with_config("2.0", automatic=False).up().ok()
    assert "[driver-upgrade-manual]" in manual.text and f"{label}=2.0" in manual.text

    with_config("2.0", automatic=True).up().ok()
    assert labels_of(fake.get(node))[label] == "2.0" and not dig(fake.get(node), "spec", "taints")

    assert fake.all(Kind("amd.com", "RemediationWorkflowStatus", ""))
    fake_stack.destroy().ok()
    assert fake.inventory() == before
