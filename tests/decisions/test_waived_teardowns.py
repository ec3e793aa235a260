"""Destroys of Kueue that meet several troubles at once, or someone else's controller."""

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of
from tests.decisions.scenes import KUEUE, admit, backed_up, kueue_with, no_writes
from tests.decisions.test_failed_reads import kill_converter
from tests.decisions.test_kueue_teardown import CHAIN, WITH_CHAIN
from tests.decisions.test_others_controllers import IMAGES, beside_their_kueue
from tests.fake import addons
from tests.support import objects


def test_a_teardown_that_is_called_off_gets_its_controller_back(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(WITH_CHAIN).up().ok()
    fake.patch(CHAIN[2], {"metadata": {"finalizers": [kueue.IN_USE, "example.com/hold"]}})
    fake.break_pods(KUEUE)
    fake_stack.destroy(allow="unknown-finalizer").fails("example.com/hold")
    assert fake.get(KUEUE)["spec"]["replicas"] == 0
    fake.patch(CHAIN[2], {"metadata": {"finalizers": []}})
    fake.mend_pods(KUEUE)

    fake_stack.up().ok()

    assert fake.get(KUEUE)["status"]["readyReplicas"] == 1
    assert all(map(fake.get, CHAIN))
    assert all(map(fake.all, kinds.WEBHOOKS)) and fake.cluster.create(objects.job("probe"), dry_run=True)
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_renamed_kueue_keeps_its_finalizer_through_a_repair_and_then_releases_it(fake, fake_stack):
    beside_their_kueue(fake, fake_stack, IMAGES[1], converts=False)
    ours, tenant = objects.FLAVOR.named("ours"), Ref.of(fake.create(objects.cluster_queue("tenant", "ours")))
    result = fake_stack.destroy().fails("ResourceFlavor ours is held by")
    assert result.logged("strip") == result.logged("stop") == []

    fake.cli("repair", "--yes", "--stuck-after", "0", "--only", "stuck-finalizer").ok()

    assert finalizers_of(fake.get(ours)) == [kueue.IN_USE]
    fake.delete(tenant)
    assert fake_stack.destroy().ok().logged("strip") == []
    assert not fake.get(ours)


def test_neither_a_dead_owner_api_nor_a_waived_dead_converter_skips_a_check(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure({**kueue_with("main"), "csi-nfs": addons.csi_nfs()}).up().ok()
    api = Ref.of(fake.create(objects.api_service("teams.example.com", "api", "default")))
    tenants = objects.cluster_queue("tenant", "plain")
    owner = {"apiVersion": "teams.example.com/v1", "kind": "Team", "name": "a", "uid": "a"}
    tenants["metadata"]["ownerReferences"] = [owner]
    tenant = Ref.of(fake.create(tenants))

    with no_writes(fake):
        fake_stack.destroy().refused("user-objects-at-risk", str(tenant))

    fake.delete(api)
    workload, volume = admit(fake, "main"), Ref.of(fake.create(objects.volume("data", "nfs.csi.k8s.io")))
    kill_converter(fake, objects.CLUSTER_QUEUE)
    waivers = "dead-conversion-webhook,user-objects-at-risk"

    with no_writes(fake):
        result = fake_stack.destroy(allow=waivers)
        result.refused("workloads-running", str(workload)).refused("volumes-in-use", str(volume))

    fake_stack.destroy(allow=f"{waivers},workloads-running,volumes-in-use").ok()
    assert {tenant, workload} <= backed_up(fake)
    fake.delete(volume, kinds.JOB.named("train", "default"))
    assert fake.inventory() == before
