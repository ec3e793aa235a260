"""What a destroy decides about a dead Kueue, a stranger's finalizer and a waiver in the stack file."""

import pytest

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of
from tests.decisions.scenes import KUEUE, backed_up, no_writes
from tests.fake import addons
from tests.support import objects

CHAIN = [Ref.of(obj) for obj in objects.queue_chain()]
WITH_CHAIN = {"kueue": {"manifests": addons.kueue(), "objects": objects.queue_chain(), "timeout": 15}}
DEATHS = {
    "scaled to zero": lambda fake: fake.patch(KUEUE, {"spec": {"replicas": 0}}),
    "crashing": lambda fake: fake.break_pods(KUEUE),
    "unpullable": lambda fake: fake.break_pods(KUEUE, "ImagePullBackOff"),
}


@pytest.mark.parametrize("death", DEATHS)
def test_a_dead_kueue_loses_webhooks_then_finalizers_then_crds(fake, fake_stack, death):
    fake.create(objects.webhooks("kueue-validating-other", "kueue-webhook-service", "kueue-system-2"))
    before = fake.inventory()
    fake_stack.configure(WITH_CHAIN).up().ok()
    DEATHS[death](fake)
    earlier = len(fake.writes())

    assert fake_stack.destroy().ok().logged("strip") == list(map(str, CHAIN))

    steps = [(write.verb, write.ref.kind.name) for write in fake.writes()[earlier:]]
    order = [("delete", "ValidatingWebhookConfiguration"), ("patch", "ClusterQueue"), ("delete", kinds.CRD.name)]
    assert sorted(order, key=steps.index) == order
    assert fake.inventory() == before


def test_an_unknown_finalizer_stops_the_destroy_and_is_never_stripped(fake, fake_stack):
    before, flavor = fake.inventory(), CHAIN[1]
    fake_stack.configure(WITH_CHAIN).up().ok()
    fake.patch(flavor, {"metadata": {"finalizers": [kueue.IN_USE, "billing.example.com/settle"]}})
    fake.break_pods(KUEUE)

    with no_writes(fake):
        fake_stack.destroy().refused("unknown-finalizer", "billing.example.com/settle", "ResourceFlavor racked")

    fake_stack.destroy(allow="unknown-finalizer").fails("ResourceFlavor racked is held by billing.example.com/settle")
    assert finalizers_of(fake.get(flavor)) == ["billing.example.com/settle"]

    fake.patch(flavor, {"metadata": {"finalizers": []}})
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_stack_file_waiver_holds_for_dropping_and_never_for_destroy(fake, fake_stack, monkeypatch):
    before = fake.inventory()
    waiver = {"id": "user-objects-at-risk", "addon": "kueue", "reason": "retired"}
    fake_stack.configure({"kueue": addons.kueue("0.16.0")}, allow=[{**waiver, "version": "0.16.0"}]).up().ok()
    tenants = Ref.of(fake.create(objects.flavor("tenant")))

    fake_stack.destroy().refused("user-objects-at-risk")
    fake_stack.configure({}, allow=[{**waiver, "version": "0.16.0"}]).up().refused("user-objects-at-risk")
    fake_stack.configure({}, allow=[{**waiver, "version": "removed"}])
    with monkeypatch.context() as pipeline:
        pipeline.setenv("CI", "true")
        pipeline.delenv("GPU_LIFECYCLE_BACKUP_DIR")
        fake_stack.up().refused("no-backup", "backupDir")
    fake_stack.up().ok()

    assert tenants in backed_up(fake)
    assert fake.inventory() == before
