"""A finalizer is stripped only if no controller, the stack's or anyone's, can come back for it."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, finalizers_of
from tests.decisions.scenes import AN_HOUR, KUEUE, kueue_with, no_writes
from tests.fake import addons
from tests.support.objects import FLAVOR, cluster_queue, flavor

THEIRS = kinds.DEPLOYMENT.named("kueue-controller-manager", "batch")
IMAGES = ["registry.k8s.io/kueue/kueue", "mirror.example/renamed"]


def beside_their_kueue(fake, fake_stack, image, *, converts=True):
    theirs = addons.kueue(namespace="batch", image=image)
    for crd in kinds.CRD.among(theirs) if not converts else ():
        crd["spec"].pop("conversion", None)
    fake.kubectl_apply([obj for obj in theirs if obj["kind"] not in [kind.name for kind in kinds.WEBHOOKS]])
    nfd = {"manifests": addons.nfd(), "objects": [flavor("ours")], "timeout": 60}
    fake_stack.configure({"nfd": nfd, "kueue": {"external": True}}).up().ok()
    assert finalizers_of(fake.get(FLAVOR.named("ours")))


@pytest.mark.parametrize("converts", [True, False], ids=["converter", "lease-alone"])
@pytest.mark.parametrize("image", IMAGES)
def test_a_living_controller_keeps_its_finalizer_whatever_its_image_is_called(fake, fake_stack, image, converts):
    beside_their_kueue(fake, fake_stack, image, converts=converts)
    fake.create(cluster_queue("tenant", "ours"))

    result = fake_stack.destroy().fails("ResourceFlavor ours is held by")

    assert result.logged("strip") == result.logged("stop") == []
    assert finalizers_of(fake.get(FLAVOR.named("ours")))


@pytest.mark.parametrize("converts", [True, False], ids=["converter", "lease-alone"])
@pytest.mark.parametrize("image", IMAGES)
def test_a_controller_that_is_scaled_to_zero_may_come_back_for_destroy_and_doctor_alike(
    fake, fake_stack, image, converts
):
    beside_their_kueue(fake, fake_stack, image, converts=converts)
    fake.patch(THEIRS, {"spec": {"replicas": 0}})
    fake.clock.sleep(AN_HOUR)

    with no_writes(fake):
        fake_stack.destroy().refused("stuck-finalizer", f"{THEIRS} is scaled to zero")
        fake.delete(FLAVOR.named("ours"))
        fake.cli("repair", "--yes").fails("--abandon batch", code=3)


def test_once_the_other_controller_is_gone_the_finalizer_is_stripped(fake, fake_stack):
    beside_their_kueue(fake, fake_stack, IMAGES[1])
    fake.delete(THEIRS)
    fake.clock.sleep(AN_HOUR)

    assert fake_stack.destroy().ok().logged("strip") == ["ResourceFlavor ours"]


def test_a_dead_controller_of_the_stack_leaves_the_finalizing_to_a_living_one(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    fake.kubectl_apply(kinds.DEPLOYMENT.among(addons.kueue(namespace="batch", image=IMAGES[1])))
    fake.break_pods(KUEUE)

    result = fake_stack.destroy().ok()

    assert (result.logged("stop"), result.logged("strip")) == ([str(KUEUE)], [])
    assert Ref.of(fake.get(THEIRS)) == THEIRS


def test_a_controller_that_released_its_lease_on_being_scaled_to_zero_may_come_back(fake, fake_stack):
    beside_their_kueue(fake, fake_stack, IMAGES[1], converts=False)
    fake.patch(THEIRS, {"spec": {"replicas": 0}})
    (lease,) = fake.all(kinds.LEASE, "batch")
    fake.patch(Ref.of(lease), {"spec": {"holderIdentity": ""}})
    fake.clock.sleep(AN_HOUR)

    with no_writes(fake):
        fake_stack.destroy().fails(f"{Ref.of(lease)} was released, and {THEIRS} is scaled to zero")

    fake.delete(THEIRS)
    assert fake_stack.destroy().ok().logged("strip") == ["ResourceFlavor ours"]


@pytest.mark.parametrize("reason", ["ImagePullBackOff", "ContainerCreating"])
def test_a_renamed_controller_that_released_its_lease_and_has_no_ready_pod_may_come_back(fake, fake_stack, reason):
    beside_their_kueue(fake, fake_stack, IMAGES[1], converts=False)
    fake.break_pods(THEIRS, reason)
    (lease,) = fake.all(kinds.LEASE, "batch")
    fake.patch(Ref.of(lease), {"spec": {"holderIdentity": ""}})

    assert fake_stack.destroy().fails().logged("strip") == []


def test_a_renamed_cert_manager_is_traced_from_its_lease_in_kube_system(fake):
    kind = Kind("acme.cert-manager.io", "Challenge")
    renamed = addons.workload(kinds.DEPLOYMENT, "certs", "certs", {"name": "certs", "image": "mirror.example/cm"})
    holder = {"holderIdentity": "certs-5d8f7c-abcde-external-cert-manager-controller"}
    fake.kubectl_apply([addons.crd(kind, "Namespaced"), renamed])
    fake.create(kinds.LEASE.new("cert-manager-controller", "kube-system", spec=holder))
    fake.patch(Ref.of(renamed), {"spec": {"replicas": 0}})
    fake.delete(Ref.of(fake.create(kind.new("c", "default", metadata={"finalizers": [f"{kind.group}/finalizer"]}))))
    fake.clock.sleep(AN_HOUR)

    with no_writes(fake):
        fake.cli("repair", "--yes").fails("--abandon certs", code=3)
