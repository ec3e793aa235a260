"""A removal takes neither an object with an owner that stays, nor the driver of a volume."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.decisions.scenes import kueue_with, no_writes
from tests.decisions.test_failed_reads import kill_converter
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.support.objects import CLUSTER_QUEUE, FLAVOR, cluster_queue, volume

TEAM = Kind("example.com", "Team")
OWNERS = {
    "one-of-two-stays": [TEAM.named("a"), FLAVOR.named("plain")],
    "the-stacks-and-stays": [kinds.CSI_DRIVER.named("nfs.csi.k8s.io")],
    "itself": [CLUSTER_QUEUE.named("tenant")],
}


@pytest.mark.parametrize("owners", OWNERS.values(), ids=OWNERS)
def test_an_object_is_a_users_unless_all_its_owners_go(fake, fake_stack, owners):
    staying = {"csi-nfs": addons.csi_nfs()}
    fake_stack.configure({**kueue_with(), **staying}).up().ok()
    queue = Ref.of(fake.create(addons.crd(TEAM), TEAM.new("a"), cluster_queue("tenant", "plain")))
    fake.patch(queue, {"metadata": {"ownerReferences": [owner_reference(fake.get(owner)) for owner in owners]}})

    with no_writes(fake):
        fake_stack.configure(staying).up().refused("user-objects-at-risk", str(queue))


def test_conversion_comes_back_if_what_it_hid_stops_the_destroy(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    queue = cluster_queue("tenant", "plain")
    queue["metadata"]["finalizers"] = ["example.com/billing"]
    fake.create(queue)
    kill_converter(fake, CLUSTER_QUEUE)
    before = [crd["spec"] for crd in fake.all(kinds.CRD)]

    waivers = "dead-conversion-webhook,user-objects-at-risk,workloads-running"
    fake_stack.destroy(allow=waivers).refused("unknown-finalizer")

    assert [crd["spec"] for crd in fake.all(kinds.CRD)] == before


def test_a_csi_driver_with_a_renamed_image_and_no_driver_object_stays_under_a_volume(fake, fake_stack):
    fake_stack.configure({"csi-nfs": addons.csi_nfs(image="mirror.example/nfs")}).up().ok()
    fake.delete(kinds.CSI_DRIVER.named("nfs.csi.k8s.io"))
    fake.create(volume("data", "nfs.csi.k8s.io"))

    with no_writes(fake):
        fake_stack.destroy().refused("volumes-in-use")


def test_an_update_cannot_drop_a_csi_drivers_node_plugin_under_a_volume(fake, fake_stack):
    fake_stack.configure({"csi-nfs": addons.csi_nfs()}).up().ok()
    fake.create(volume("data", "nfs.csi.k8s.io"))
    without_plugin = [obj for obj in addons.csi_nfs() if Kind.of(obj) != kinds.DAEMON_SET]

    with no_writes(fake):
        fake_stack.configure({"csi-nfs": without_plugin}).up().refused("volumes-in-use")
