"""`reset` from its refusals to its end, after which the cluster is as it was before the install."""

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of
from tests.decisions.nvidia_scenes import HOME, NODE, POLICY, label
from tests.decisions.scenes import backed_up, gpu_pod, no_writes
from tests.decisions.test_reset_restraint import exporter, install_nvidia, reset
from tests.fake import addons
from tests.support import objects


def test_nvidia_is_refused_under_work_and_then_leaves_nothing(fake):
    label(fake, NODE, {"nvidia.com/mig.config": "all-balanced"}, "someone")
    before = fake.inventory()
    fake.helm_install(addons.nfd(namespace=HOME), "nfd", HOME, chart="node-feature-discovery")
    fake.helm_install(addons.nvidia(driver={"enabled": True, "version": "1.0"}), "gpu-operator", HOME)
    training, theirs = gpu_pod(fake), Ref.of(fake.create(POLICY.kind.new("theirs", spec={})))

    with no_writes(fake):
        reset(fake, HOME).refused("workloads-running", str(training)).refused("user-objects-at-risk", str(theirs))
        assert "Nothing to reset" in reset(fake, "gpu-operator-2").ok().stdout
        reset(fake, HOME, "--release", "gpu").fails("has no Helm release 'gpu'", code=2)
    fake.delete(training)
    waiver = ("--allow", "user-objects-at-risk")
    with no_writes(fake):
        assert str(POLICY) in reset(fake, HOME, "--dry-run", *waiver).ok().stdout
    result = reset(fake, HOME, *waiver).ok()

    assert fake.inventory() == before
    assert "reboot-may-be-needed" in result.text and not result.logged("strip")
    assert {theirs, POLICY} <= backed_up(fake)
    with no_writes(fake):
        assert "Nothing to reset" in reset(fake, HOME).ok().stdout


def test_reset_spares_anothers_crd_and_the_node_labels_that_others_rely_on(fake):
    fake.add_node("gpu-1", "nvidia")
    label(fake, NODE, {nvidia.PRESENT: "true"}, "kubectl-label")
    fake.create(objects.crd("nvidia.com", "DynamoGraph"), exporter(nvidia.PRESENT))
    before, exporters = fake.inventory(), fake.all(kinds.POD, "default")
    install_nvidia(fake)
    assert len(fake.all(kinds.POD, "default")) == 2  # The operator has labelled the other GPU node.
    training = gpu_pod(fake)

    with no_writes(fake):
        reset(fake, "node-feature-discovery").refused("workloads-running", "nvidia needs nfd, and is not being removed")
    fake.delete(training)
    with no_writes(fake):
        reset(fake, HOME).refused("workloads-running", "DaemonSet default/exporter")

    result = reset(fake, HOME, "--allow", "workloads-running:nvidia").ok()
    reset(fake, "node-feature-discovery").ok()

    assert "except for CustomResourceDefinition dynamographs.nvidia.com" in result.stdout
    assert nvidia.PRESENT in labels_of(fake.get(NODE))
    assert fake.all(kinds.POD, "default") == exporters
    assert fake.inventory() == before
