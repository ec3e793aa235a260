"""What belongs to others comes through an `up` and a destroy untouched."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, labels_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.support import objects
from tests.support.sources import sample

SNAPSHOTS = objects.crd("snapshot.storage.k8s.io", "VolumeSnapshot")


def test_volumes_block_and_others_snapshot_crds_are_never_claimed(fake, fake_stack):
    fake.helm_install([SNAPSHOTS], "snapshots", "storage")
    before = fake.inventory()
    fake_stack.configure({"csi-nfs": [*addons.csi_nfs(), SNAPSHOTS]}).up().ok()
    assert STACK_LABEL not in labels_of(fake.get(Ref.of(SNAPSHOTS)))
    data = [
        objects.volume("unrelated", "other.csi.example.com"),
        objects.volume("models", "nfs.csi.k8s.io"),
        objects.claim("models", "default", volumeName="models"),
    ]
    fake.create(*data)

    with no_writes(fake):
        assert "unrelated" not in fake_stack.destroy().refused("volumes-in-use", "PersistentVolume models").text

    fake_stack.destroy(allow="volumes-in-use:csi-nfs").ok()
    assert fake.inventory().keys() == {*before, *map(Ref.of, data)}


def test_the_stacks_own_snapshot_crd_stays_while_it_holds_snapshots(fake, fake_stack):
    fake_stack.configure({"csi-nfs": [*addons.csi_nfs(), SNAPSHOTS]}).up().ok()
    nightly = fake.create(Kind("snapshot.storage.k8s.io", "VolumeSnapshot").new("nightly", "default"))

    assert fake_stack.destroy(allow="user-objects-at-risk").ok().logged("keep") == [str(Ref.of(SNAPSHOTS))]

    assert fake.get(Ref.of(nightly)) == nightly


def test_a_csi_driver_does_not_move_to_another_namespace_in_one_step(fake, fake_stack):
    fake_stack.configure({"csi-nfs": sample("csi-nfs")}).up().ok()
    with no_writes(fake):
        moved = fake_stack.configure({"csi-nfs": sample("csi-nfs", namespace="storage")})
        moved.up().refused("two-step-change", "would move")


def test_a_crd_that_helm_left_is_borrowed_with_its_objects(fake, fake_stack):
    left = objects.crd("nfd.k8s-sigs.io", "NodeFeatureRule", scope="Cluster", version="v1alpha1")
    fake.create(left, Kind("nfd.k8s-sigs.io", "NodeFeatureRule", "v1alpha1").new("theirs", spec={"rules": []}))
    before = fake.inventory()

    assert str(Ref.of(left)) in fake_stack.configure({"nfd": addons.nfd()}).up().ok().logged("borrow")
    assert fake_stack.up().ok().stdout == ""
    fake_stack.destroy().ok()

    assert fake.inventory() == before


def test_an_object_that_someone_replaced_is_not_deleted_by_name(fake, fake_stack):
    fake_stack.configure({"csi-nfs": addons.csi_nfs()}).up().ok()
    driver = kinds.CSI_DRIVER.named("nfs.csi.k8s.io")
    fake.delete(driver)
    fake.create(kinds.CSI_DRIVER.new(driver.name, spec={}))

    with no_writes(fake):
        fake_stack.destroy().refused("ownership-lost", str(driver))
        fake_stack.configure({}).up().refused("ownership-lost", str(driver))


def test_another_teams_dead_apiservice_is_named_before_the_first_delete(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    dead = Ref.of(fake.create(objects.api_service("metrics.example.com", "metrics", "monitoring")))

    with no_writes(fake):
        fake_stack.destroy().refused("dead-apiservice", "v1.metrics.example.com", "monitoring/metrics")

    fake.delete(dead)
    fake_stack.destroy().ok()
    assert fake.inventory() == before
