"""The network operator, from upstream's render: what stops its removal, and what that must leave alone."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, labels_of
from tests.decisions import network_and_dra_scenes as scenes
from tests.decisions.network_and_dra_scenes import ATTACHMENT, NODE, OPERATOR, WAIT, macvlan, nic_policy, user
from tests.decisions.nvidia_scenes import label
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference

UPGRADE = "nvidia.com/ofed-driver-upgrade"


@pytest.fixture(autouse=True)
def _controllers(monkeypatch):
    scenes.run_controllers(monkeypatch)


def up(fake_stack, *objects):
    return fake_stack.configure(scenes.network_operator(*objects)).up()


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_round_trip_leaves_nothing(fake, fake_stack, is_dead):
    before = fake.inventory()
    up(fake_stack, nic_policy(), macvlan("fast")).ok()
    assert fake.get(ATTACHMENT.named("fast", "default")) and WAIT in labels_of(fake.get(NODE))
    assert not fake.all(kinds.JOB)
    with no_writes(fake):
        fake_stack.up().ok()
    if is_dead:
        fake.break_pods(OPERATOR)
        label(fake, NODE, {WAIT: "true"}, "manager")

    fake_stack.destroy().ok()

    assert fake.inventory() == before


def test_pods_on_its_networks_or_devices_stop_a_destroy_and_others_do_not(fake, fake_stack):
    up(fake_stack, nic_policy(), macvlan("fast")).ok()
    fake.create(kinds.NAMESPACE.new("team"))
    for each in (user(networks="fast"), user(limits={"nvidia.com/hostdev": "1"})):
        ref = Ref.of(fake.create(each))
        with no_writes(fake):
            fake_stack.destroy().refused("workloads-running", str(ref))
        fake.delete(ref)
    fake.create(user("namesake", "team", networks="fast"), user("done", networks="fast", phase="Succeeded"))

    fake_stack.destroy().ok()


def test_a_network_can_be_dropped_once_no_pod_is_on_it(fake, fake_stack):
    up(fake_stack, nic_policy(), macvlan("fast"), macvlan("idle")).ok()
    trainer = Ref.of(fake.create(user(networks="fast", limits={"rdma/shared_a": "1"})))

    with no_writes(fake):
        up(fake_stack, nic_policy(), macvlan("idle")).refused("workloads-running", str(trainer))
        up(fake_stack, macvlan("fast"), macvlan("idle")).refused("workloads-running", str(trainer))
    up(fake_stack, nic_policy(), macvlan("fast")).ok()

    assert fake.get(ATTACHMENT.named("fast", "default")) and not fake.get(ATTACHMENT.named("idle", "default"))


def test_users_objects_in_a_crd_that_the_policy_owns_stop_its_removal(fake, fake_stack):
    up(fake_stack, nic_policy()).ok()
    pools = Kind("nv-ipam.nvidia.com", "IPPool", "v1alpha1")
    crd = addons.crd(pools, "Namespaced")
    crd["metadata"]["ownerReferences"] = [owner_reference(fake.get(Ref.of(nic_policy())))]
    pool = Ref.of(fake.create(crd, pools.new("addresses", "default")))

    with no_writes(fake):
        fake_stack.destroy().refused("user-objects-at-risk", str(pool))
        up(fake_stack).refused("user-objects-at-risk", str(pool))
    fake.delete(pool)

    fake_stack.destroy().ok()
    assert not fake.get(Ref.of(crd))


def test_the_crd_of_multus_stays_while_it_holds_others_attachments(fake, fake_stack):
    up(fake_stack, nic_policy(), macvlan("fast")).ok()
    theirs = Ref.of(fake.create(ATTACHMENT.new("bridge", "default", spec={})))
    fake.create(user(networks="bridge"))

    fake_stack.destroy().ok()

    assert list(map(Ref.of, fake.all(ATTACHMENT))) == [theirs]


def test_a_policy_of_another_name_is_refused(fake, fake_stack):
    with no_writes(fake):
        up(fake_stack, nic_policy("nics")).refused("conflicting-resources", "nic-cluster-policy")


@pytest.mark.parametrize(
    ("cordoner", "annotation", "stays"),
    [
        ("manager", "-requested", False),
        ("kubectl-cordon", "-requested", True),
        ("manager", ".node-initial-state.unschedulable", True),
        ("manager", "-requestor-mode", True),
    ],
)
def test_only_the_cordon_of_its_own_driver_upgrade_is_lifted(fake, fake_stack, cordoner, annotation, stays):
    up(fake_stack, nic_policy()).ok()
    marks = {"labels": {f"{UPGRADE}-state": "drain-required"}, "annotations": {UPGRADE + annotation: "true"}}
    fake.patch(NODE, {"metadata": marks}, "manager")
    label(fake, NODE, {f"{UPGRADE}.skip": "false"}, "kubectl-label")
    fake.patch(NODE, {"spec": {"unschedulable": True}}, cordoner)

    fake_stack.destroy().ok()

    assert bool(dig(fake.get(NODE), "spec", "unschedulable")) == stays
    assert [key for key in labels_of(fake.get(NODE)) if "nvidia.com" in key] == [f"{UPGRADE}.skip"]


def test_a_wait_label_that_an_administrator_set_to_false_stays(fake, fake_stack):
    up(fake_stack).ok()
    label(fake, NODE, {WAIT: "false"}, "kubectl-label")

    fake_stack.destroy().ok()

    assert labels_of(fake.get(NODE))[WAIT] == "false"
