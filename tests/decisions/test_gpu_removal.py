"""What a removal of NVIDIA's operator, or of its ClusterPolicy, must not take along."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, labels_of
from tests.decisions.nvidia_scenes import NODE, nvidia_with
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.support.objects import pod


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
