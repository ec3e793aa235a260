"""Up, an empty preview, destroy, and a cluster that is as it was. All with plain Pulumi."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, labels_of, uid_of
from tests.support import objects
from tests.support.clusters import position
from tests.support.sources import CURRENT, sample, upstream


def whole_stack():
    return {addon: upstream(addon) for addon in CURRENT}


@pytest.mark.long
def test_the_whole_stack_installs_and_leaves_nothing(box, stack):
    before = box.inventory()
    stack.configure(whole_stack())
    stack.pulumi("up", "--yes").ok()

    node = box.cluster.get(kinds.NODE.named("nvidia-0"))
    assert labels_of(node)["nvidia.com/gpu.present"] == "true"
    assert dig(node, "status", "allocatable", "nvidia.com/gpu") == "8"
    assert not list(box.cluster.each(kinds.JOB)), "hooks are never applied"
    assert box.cluster.get(kinds.CLUSTER_ROLE.named("kueue-batch-admin-role"))["rules"]
    assert len(stack.state()) < 1.5e6
    stack.assert_no_changes()

    installed = len(box.writes())
    stack.pulumi("destroy", "--yes").ok()
    box.assert_as_before(before)

    writes = box.writes()[installed:]
    order = [
        ("clusterpolicies", ""),
        ("deployments", "gpu-operator"),
        ("validatingwebhookconfigurations", "kueue"),
        ("deployments", "kueue-controller-manager"),
        ("clusterroles", "kueue-manager-role"),
        ("customresourcedefinitions", "clusterqueues"),
        ("namespaces", "kueue-system"),
    ]
    positions = [position(writes, "delete", *step) for step in order]
    assert positions == sorted(positions)


@pytest.mark.exhaustive
@pytest.mark.long
def test_destroy_and_up_five_times_over(box, stack):
    before = box.inventory()
    stack.configure({"kueue": upstream("kueue")})
    for _ in range(5):
        stack.up().ok()
        assert box.cluster.get(kinds.CLUSTER_ROLE.named("kueue-batch-admin-role"))["rules"]
        stack.destroy().ok()
        box.assert_as_before(before)


@pytest.mark.long
def test_moving_an_object_to_another_addon_or_api_version_keeps_it(box, stack):
    settings = kinds.CONFIG_MAP.new("shared", "default", data={"a": "1"})
    flavor = objects.flavor("moved")
    first = stack.objects_file([settings, {**flavor, "apiVersion": "kueue.x-k8s.io/v1beta1"}], "first.yaml")
    stack.configure({"kueue": sample("kueue", objects=[first]), "nfd": sample("nfd")}).up().ok()
    uids = [uid_of(box.cluster.get(Ref.of(obj))) for obj in (settings, flavor)]

    second = stack.objects_file([settings, flavor], "second.yaml")
    stack.configure({"kueue": sample("kueue"), "nfd": sample("nfd", objects=[second])}).up().ok()

    assert [uid_of(box.cluster.get(Ref.of(obj))) for obj in (settings, flavor)] == uids
    stack.assert_no_changes()
    stack.destroy().ok()


def test_a_failed_first_up_is_removed_by_destroy(box, stack):
    before = box.inventory()
    stack.configure({"kueue": sample("kueue", values={"registry": "unpullable.invalid"}, timeout=5)})
    stack.up().fails("kueue-controller-manager")
    stack.destroy().ok()
    box.assert_as_before(before)


def test_a_volume_keeps_its_driver_though_the_first_up_failed_before_the_gate(box, stack):
    before = box.inventory()
    stack.configure({"csi-nfs": sample("csi-nfs", values={"registry": "unpullable.invalid"}, timeout=2)})
    stack.up().fails("csi-nfs-controller")
    volume = Ref.of(box.create(objects.volume("models", "nfs.csi.k8s.io")))
    writes = box.writes()

    stack.destroy().refused("volumes-in-use", "PersistentVolume models")

    assert box.writes() == writes
    box.remove(volume)
    stack.destroy().ok()
    box.assert_as_before(before)


def test_pulumis_own_saved_plan_of_a_first_install_applies(box, stack):
    stack.configure({"csi-nfs": sample("csi-nfs")})
    stack.pulumi("preview", "--save-plan", "plan.json", PULUMI_EXPERIMENTAL="true").ok()
    stack.up("--plan", "plan.json", PULUMI_EXPERIMENTAL="true").ok()
    assert box.cluster.get(kinds.CSI_DRIVER.named("nfs.csi.k8s.io"))
    stack.destroy().ok()


def test_what_someone_deleted_is_made_again(box, stack):
    before, flavor = box.inventory(), objects.flavor("spot")
    stack.configure({"kueue": sample("kueue", objects=[stack.objects_file([flavor])])}).up().ok()
    missing = [
        Ref.of(flavor),
        kinds.VALIDATING_WEBHOOKS.named("kueue-validating-webhook-configuration"),
        kinds.CLUSTER_ROLE_BINDING.named("kueue-manager-rolebinding"),
    ]
    box.remove(*missing)

    controller = kinds.DEPLOYMENT.named("kueue-controller-manager", "kueue-system")
    uid = uid_of(box.cluster.get(controller))

    assert "+-1 to replace" in stack.pulumi("up", "--yes").ok().text

    assert all(map(box.cluster.get, missing))
    assert uid_of(box.cluster.get(controller)) == uid
    stack.assert_no_changes()
    stack.destroy().ok()
    box.assert_as_before(before)
