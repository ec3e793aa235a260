"""What a removal of NVIDIA's operator, or of its ClusterPolicy, must not take along."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, labels_of, uid_of
from gpu_lifecycle.sandbox.programs.nfd import node_feature
from tests.decisions.nvidia_scenes import HOME, NODE, POLICY, label, nvidia_with
from tests.decisions.scenes import gpu_pod, no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.support.objects import pod

OPERATOR = kinds.DEPLOYMENT.named("gpu-operator", HOME)


def assert_stops_a_destroy(fake, fake_stack, trainer):
    ref = Ref.of(fake.create(trainer))
    with no_writes(fake):
        fake_stack.destroy().refused("workloads-running", str(ref))
    fake.delete(ref)


def test_a_gpu_under_any_name_stops_a_destroy(fake, fake_stack):
    fake_stack.configure(nvidia_with()).up().ok()
    for name in ("a100", "t4-ts4", "2330", "sriov-gpu"):
        limits = {f"nvidia.com/{name}": "1"}
        assert_stops_a_destroy(fake, fake_stack, pod("trainer", nodeName=NODE.name, resources={"limits": limits}))


@pytest.mark.parametrize("kind", [Kind("apps.kruise.io", "DaemonSet"), Kind("kyverno.io", "ClusterPolicy")], ids=str)
def test_a_pod_whose_owner_is_a_namesake_from_another_group_is_no_operand(fake, fake_stack, kind):
    fake_stack.configure(nvidia_with()).up().ok()
    fake.create(addons.crd(kind))
    trainer = pod("trainer", nodeName=NODE.name, runtimeClassName="nvidia")
    trainer["metadata"]["ownerReferences"] = [owner_reference(fake.create(kind.new("infer")))]

    assert_stops_a_destroy(fake, fake_stack, trainer)


def test_the_runtime_class_that_the_policy_names_counts_and_is_put_back(fake, fake_stack):
    scheduling = {"nodeSelector": {"a": "b"}}
    theirs = kinds.RUNTIME_CLASS.new("gpu", handler="gpu", metadata={"labels": {"team": "x"}}, scheduling=scheduling)
    fake.create(theirs)
    fake.clock.elapsed += 60
    fake_stack.configure(nvidia_with(operator={"runtimeClass": "gpu"})).up().ok()
    assert_stops_a_destroy(fake, fake_stack, pod("trainer", nodeName=NODE.name, runtimeClassName="gpu"))

    fake_stack.destroy().ok()

    left = fake.get(Ref.of(theirs))
    assert (labels_of(left), left["scheduling"]) == ({"team": "x"}, scheduling)


@pytest.fixture
def original(fake, fake_stack):
    """The stack has taken this class over, and its next `up` drops the ClusterPolicy alone."""
    live = fake.create(kinds.RUNTIME_CLASS.new("nvidia", handler="nvidia", metadata={"labels": {"team": "x"}}))
    fake.clock.elapsed += 60
    addons = nvidia_with(timeout=100)
    fake_stack.configure(addons).up().ok()
    addons["nvidia"]["manifests"].pop()
    fake_stack.configure(addons)
    return live


def assert_only_the_policy_went(fake, original):
    assert uid_of(fake.get(Ref.of(original))) == uid_of(original)
    assert fake.get(POLICY) is None and fake.get(OPERATOR)["status"]["readyReplicas"] == 1


def test_the_operator_is_paused_while_its_policy_is_dropped(fake, fake_stack, original):
    result = fake_stack.up().ok()

    actions = [line.split()[0] for line in result.text.splitlines() if ": " in line]
    steps = ["stop", "keep", "delete", "resume"]
    assert [each for each in actions if each in steps] == steps
    assert_only_the_policy_went(fake, original)
    fake_stack.destroy().ok()
    assert labels_of(fake.get(Ref.of(original))) == {"team": "x"}


def test_the_operator_runs_again_after_a_kill_at_any_write_of_that_drop(fake, fake_stack, original):
    start, before = (fake.snapshot(), fake_stack.snapshot()), len(fake.writes())
    fake_stack.up().ok()
    for write in range(1, len(fake.writes()) - before + 1):
        fake.restore(start[0])
        fake_stack.restore(start[1])
        fake.kill(write, lands=True)
        assert fake_stack.up().code
        fake.heal()
        fake_stack.up().ok()
        assert_only_the_policy_went(fake, original)


def test_the_operators_cordon_is_lifted_though_its_upgrade_was_paused_and_resumed(fake, fake_stack):
    def up(version, *, automatic):
        driver = {"enabled": True, "version": version, "upgradePolicy": {"autoUpgrade": automatic}}
        return fake_stack.configure(nvidia_with(driver=driver)).up(allow="driver-rollout")

    up("1.0", automatic=True).ok()
    trainer = gpu_pod(fake)
    for automatic in (True, False, True):
        up("2.0", automatic=automatic)
    fake.delete(trainer)
    assert dig(fake.get(NODE), "spec", "unschedulable")

    fake_stack.destroy().ok()

    assert not dig(fake.get(NODE), "spec", "unschedulable")


@pytest.mark.parametrize("writers", [(), ("gpu-operator", "maintenance"), ("kubectl-patch",)], ids=str)
def test_a_cordon_that_may_be_an_administrators_stays_with_a_warning(fake, fake_stack, writers):
    fake_stack.configure(nvidia_with()).up().ok()
    fake.patch(OPERATOR, {"spec": {"replicas": 0}})
    label(fake, NODE, {"nvidia.com/gpu-driver-upgrade-state": "drain-required"}, "kubectl-patch")
    fake.patch(NODE, {"spec": {"unschedulable": True}}, "unknown")
    entries = fake.get(NODE)["metadata"]["managedFields"]
    (cordon,) = (each for each in entries if each["manager"] == "unknown")
    entries.remove(cordon)
    entries += [{**cordon, "manager": writer, "operation": "Apply"} for writer in writers]

    result = fake_stack.destroy().ok()

    assert dig(fake.get(NODE), "spec", "unschedulable") and "1 node will stay cordoned" in result.text


@pytest.mark.parametrize(("name", "is_users"), [(f"nvidia-features-for-{NODE.name}", False), ("racks", True)])
def test_what_nvidias_feature_discovery_left_in_any_namespace_is_no_users_object(fake, fake_stack, name, is_users):
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    feature = fake.create(node_feature(name, "default", NODE.name, {}))

    result = fake_stack.destroy()

    assert ("[user-objects-at-risk]" in result.text, bool(fake.get(Ref.of(feature)))) == (is_users, is_users)
