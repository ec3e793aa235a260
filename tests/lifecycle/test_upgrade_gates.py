"""The gates of an upgrade, with the sample charts."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, labels_of, uid_of
from gpu_lifecycle.model.workloads import containers
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import samples, variant

pytestmark = pytest.mark.long


def edit(box, ref, changes, manager="kubectl-edit"):
    box.cluster.patch(box.cluster.get(ref), changes, manager=manager)


def test_fields_of_platforms_are_yielded_and_other_conflicts_name_their_manager(box, stack, tmp_path):
    before, ref = box.inventory(), kinds.DEPLOYMENT.named("kueue-controller-manager", "kueue-system")
    stack.configure(samples("kueue")).up().ok()
    restarted = {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}
    edit(box, ref, {"spec": {"replicas": 2}}, "kube-controller-manager")
    edit(box, ref, {"spec": {"template": {"metadata": {"annotations": restarted}}}}, "kubectl-rollout")
    edit(box, ref, {"spec": {"minReadySeconds": 1}})
    hotfix = {**containers(box.cluster.get(ref))[0], "image": "hotfix.invalid/kueue:v0.17.0"}
    edit(box, ref, {"spec": {"template": {"spec": {"containers": [hotfix]}}}}, "argocd-image-updater")
    eventually(
        "the rollout",
        lambda: (
            [box.cluster.get(ref)["status"].get(k) for k in ("replicas", "updatedReplicas", "availableReplicas")]
            == [2] * 3
        ),
    )
    template, newer = box.cluster.get(ref)["spec"]["template"], variant("kueue", tmp_path / "new", "0.17.1")

    refusal = (
        stack.configure({"kueue": newer}).up().refused("live-edits", "2 edits by argocd-image-updater, kubectl-edit")
    )
    refusal.fails('spec.template.spec.containers[manager].image: "hotfix.invalid', "spec.minReadySeconds: 1")
    ignored = [
        {"kind": "Deployment", "fields": ["spec.template.spec.containers[manager].image", "spec.minReadySeconds"]}
    ]
    stack.configure({"kueue": {**newer, "ignoreChanges": ignored}}).up().ok()

    spec = box.cluster.get(ref)["spec"]
    assert (spec["replicas"], spec["minReadySeconds"], spec["template"]) == (2, 1, template)
    stack.assert_no_changes()
    stack.destroy().ok()
    box.assert_as_before(before)


def test_a_csi_plugin_is_not_restarted_under_a_mount_nor_into_pod_security(box, stack, tmp_path):
    stack.configure(samples("csi-nfs")).up().ok()
    mount = [{"name": "data", "csi": {"driver": "nfs.csi.k8s.io"}}]
    reader = Ref.of(box.create(objects.pod("reader", volumes=mount)))
    eventually("the pod to be placed", lambda: dig(box.cluster.get(reader), "spec", "nodeName"))
    system = kinds.NAMESPACE.named("kube-system")
    box.patch(system, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}})
    newer = variant(
        "csi-nfs", tmp_path / "new", "4.13.5", {"      containers:": "      hostNetwork: true\n      containers:"}
    )

    refusal = stack.configure({"csi-nfs": newer}).up().refused("driver-rollout", "CSI node plugin", str(reader))
    refusal.refused("pods-refused", "violates PodSecurity", "DaemonSet kube-system/csi-nfs-node")

    box.patch(system, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": None}}})
    box.remove(reader)
    driver = kinds.CSI_DRIVER.named("nfs.csi.k8s.io")
    uid = uid_of(box.cluster.get(driver))
    attaching = variant("csi-nfs", tmp_path / "attaching", "4.13.5", {"attachRequired: false": "attachRequired: true"})
    stack.configure({"csi-nfs": attaching}).up().ok()
    assert uid_of(box.cluster.get(driver)) != uid
    assert box.cluster.get(driver)["spec"]["attachRequired"]
    assert "pod-security.kubernetes.io/enforce" not in labels_of(box.cluster.get(system))
    stack.destroy().ok()
