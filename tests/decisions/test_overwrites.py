"""What NVIDIA's operator takes over, overwrites or cordons is as it was once the operator has left."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, labels_of, owners_of, uid_of
from tests.decisions.nvidia_scenes import GPU_CLUSTER, HOME, NODE, OPERATOR, POLICY, label, nvidia_with
from tests.fake import addons
from tests.fake.acts import owner_reference

CLASS, NAMESPACE = kinds.RUNTIME_CLASS.named("nvidia"), kinds.NAMESPACE.named(HOME)
SECURITY, STATE = "pod-security.kubernetes.io/", "nvidia.com/gpu-driver-upgrade-state"


def content(obj):
    return {**obj, "metadata": {key: obj["metadata"].get(key) for key in ("labels", "annotations", "ownerReferences")}}


@pytest.fixture
def original(fake):
    metadata = {"labels": {"team": "platform"}, "annotations": {"note": "ours"}}
    made = kinds.RUNTIME_CLASS.new(
        "nvidia", metadata=metadata, handler="nvidia", scheduling={"nodeSelector": {"a": "b"}}
    )
    live = fake.create(made)
    fake.clock.elapsed += 60
    return live


@pytest.mark.parametrize("way", ["destroy", "drop", "upgrade first"])
def test_a_runtime_class_that_was_here_before_is_never_deleted_and_is_as_it_was(fake, fake_stack, original, way):
    fake_stack.configure(nvidia_with()).up().ok()
    assert owners_of(fake.get(CLASS)) and "scheduling" not in fake.get(CLASS)
    if way == "upgrade first":
        fake_stack.configure(nvidia_with(timeout=99)).up().ok()

    (fake_stack.configure({"nfd": addons.nfd()}).up() if way == "drop" else fake_stack.destroy()).ok()

    (left,) = fake.all(kinds.RUNTIME_CLASS)
    assert (uid_of(left), content(left)) == (uid_of(original), content(original))


def test_a_runtime_class_survives_a_kill_at_any_write_of_the_destroy(fake, fake_stack, original):
    fake_stack.configure(nvidia_with()).up().ok()
    start = fake.snapshot(), fake_stack.snapshot()
    for write in range(1, 9):
        fake.restore(start[0])
        fake_stack.restore(start[1])
        fake.kill(write, lands=True)
        assert fake_stack.destroy().code
        fake.heal()
        fake_stack.destroy().ok()
        assert (uid_of(fake.get(CLASS)), content(fake.get(CLASS))) == (uid_of(original), content(original))


def test_a_runtime_class_that_went_with_a_policy_deleted_by_hand_is_made_again(fake, fake_stack, original):
    fake_stack.configure(nvidia_with()).up().ok()
    fake.delete(POLICY)
    assert fake.get(CLASS) is None

    fake_stack.destroy().ok()

    assert content(fake.get(CLASS)) == content(original)


def test_a_runtime_class_that_the_operator_never_touched_is_left_to_its_owner(fake, fake_stack):
    gone = Ref.of(fake.create(kinds.RUNTIME_CLASS.new("nvidia-trial", handler="nvidia-trial")))
    other = Ref.of(fake.create(kinds.RUNTIME_CLASS.new("nvidia-experimental", handler="nvidia-experimental")))
    fake_stack.configure(nvidia_with()).up().ok()
    label(fake, other, {"team": "other"}, "kubectl")
    fake.delete(gone)

    fake_stack.destroy().ok()

    assert labels_of(fake.get(other)) == {"team": "other"} and fake.get(gone) is None


def test_reset_has_no_record_and_still_keeps_the_runtime_class(fake, original):
    fake.helm_install([*addons.nfd(namespace=HOME), *addons.nvidia()], "gpu-operator", HOME)

    fake.cli("reset", "-n", HOME, "--yes").ok()

    assert uid_of(fake.get(CLASS)) == uid_of(original) and not owners_of(fake.get(CLASS))


def test_a_namespace_gets_all_its_labels_back_and_keeps_what_an_administrator_set_since(fake, fake_stack):
    before = {f"{SECURITY}enforce": "baseline", f"{SECURITY}warn": "restricted"}
    fake.create(kinds.NAMESPACE.new(HOME, metadata={"labels": before}))
    before = labels_of(fake.get(NAMESPACE))
    loosened = {f"{SECURITY}{mode}": "privileged" for mode in ("enforce", "warn", "audit")}

    for since in ({}, {f"{SECURITY}audit": "baseline"}):
        fake_stack.configure(nvidia_with()).up().ok()
        label(fake, NAMESPACE, {**loosened, "resource.kubernetes.io/admin-access": "true"})
        label(fake, NAMESPACE, since, "kubectl")
        fake_stack.configure(nvidia_with(timeout=99)).up().ok()
        fake_stack.destroy().ok()
        assert labels_of(fake.get(NAMESPACE)) == {**before, **since}


@pytest.mark.parametrize(
    ("cordoned_by", "state", "was_cordoned", "stays"),
    [
        (OPERATOR, "pod-restart-required", False, False),
        (OPERATOR, "upgrade-failed", False, False),
        ("kubectl", "pod-restart-required", True, True),
        ("kubectl", "pod-restart-required", False, True),
        ("kubectl", "upgrade-required", False, True),
    ],
)
def test_only_the_operators_cordon_is_lifted(fake, fake_stack, cordoned_by, state, was_cordoned, stays):
    fake_stack.configure(nvidia_with()).up().ok()
    fake.patch(NODE, {"spec": {"unschedulable": True}}, cordoned_by)
    noted = {"nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable": "true"} if was_cordoned else {}
    marks = {"labels": {STATE: state, "nvidia.com/gpu-operator.driver.owner": "default"}, "annotations": noted}
    fake.patch(NODE, {"metadata": marks}, OPERATOR)

    fake_stack.destroy().ok()

    assert bool(dig(fake.get(NODE), "spec", "unschedulable")) is stays
    assert [key for key in labels_of(fake.get(NODE)) if key.startswith("nvidia.com/")] == []


def test_repair_lifts_the_cordon_of_an_operator_that_is_gone(fake):
    fake.patch(NODE, {"metadata": {"labels": {STATE: "drain-required"}}, "spec": {"unschedulable": True}}, OPERATOR)

    fake.cli("repair", "--only", "node-residue", "--yes").ok()

    assert not dig(fake.get(NODE), "spec", "unschedulable")


@pytest.mark.parametrize("command", ["destroy", "repair"])
def test_the_claim_holders_of_a_gpu_cluster_end_before_it_is_stripped(fake, fake_stack, command):
    fake_stack.configure(nvidia_with()).up().ok()
    held = {"finalizers": ["gpucluster.nvidia.com/dra-resourceclaim"]}
    cluster = fake.create(GPU_CLUSTER.new("gpus", metadata=held))
    for name, claims in (("validator", [{"name": "gpu"}]), ("kubelet-plugin", [])):
        daemons = addons.workload(kinds.DAEMON_SET, name, HOME, {"name": "main", "image": name}, resourceClaims=claims)
        daemons["metadata"]["ownerReferences"] = [owner_reference(cluster)]
        fake.create(daemons)
    fake.break_pods(kinds.DEPLOYMENT.named("gpu-operator", HOME))
    start = len(fake.writes())

    if command == "destroy":
        fake_stack.destroy(allow="user-objects-at-risk").ok()
    else:
        fake.delete(Ref.of(cluster))
        fake.cli("repair", "--yes", "--abandon", HOME, "--only", "stuck-finalizer")

    writes = [(write.verb, write.ref.name) for write in fake.writes()[start:]]
    assert writes.index(("delete", "validator")) < writes.index(("patch", "gpus"))
    assert ("delete", "kubelet-plugin") not in writes and not fake.get(kinds.DAEMON_SET.named("kubelet-plugin", HOME))
