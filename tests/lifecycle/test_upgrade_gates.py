"""The gates of an upgrade, with the sample charts."""

import pytest

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.catalog.offers import offers
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, holds, labels_of, uid_of
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import sample, samples, variant

pytestmark = pytest.mark.long
POLICY, FIRST, SECOND = (
    nvidia.CLUSTER_POLICY.named("cluster-policy"),
    *(kinds.NODE.named(f"nvidia-{n}") for n in (0, 1)),
)
OLD_DRIVER, NEW_DRIVER = "580.126.20", "590.48.01"


def drivers(box):
    return [nvidia.driver_version(node) for node in box.cluster.each(kinds.NODE) if nvidia.has_gpu(node)]


def edit(box, ref, changes, manager="kubectl-edit"):
    box.cluster.patch(box.cluster.get(ref), changes, manager=manager)


def test_every_gate_of_a_driver_upgrade_is_passed_before_the_first_write(box, stack, tmp_path):
    before, nfd = box.inventory(), samples("nfd")
    stack.configure({**nfd, "nvidia": variant("nvidia", tmp_path / "old", "v23.9.0")}).up().ok()
    stack.configure({**nfd, "nvidia": sample("nvidia")})
    stack.preview().refused("unsupported-upgrade", "v23.9.0 -> v24.3.x -> v24.6.x -> v24.9.x -> v25.3.x -> v25.10.x ->")
    stack.up(allow="unsupported-upgrade:nvidia").ok()
    stack.configure({**nfd, "nvidia": variant("nvidia", tmp_path / "back", "v26.3.2")})
    stack.preview().refused("unsupported-upgrade", "would go back from v26.3.3")

    trainer = Ref.of(box.create(objects.pod("trainer", resources={"limits": {"nvidia.com/gpu": "1"}})))
    eventually("the pod to run", lambda: holds(box.cluster.get(trainer), "Ready"))
    box.patch(FIRST, {"spec": {"unschedulable": True}})
    edit(box, POLICY, {"spec": {"devicePlugin": {"enabled": False}, "mig": {"strategy": "mixed"}}})
    eventually(
        "the plugin to stop",
        lambda: not offers(box.cluster, nvidia.ENTRY.checks.gpus, list(box.cluster.each(kinds.NODE))),
    )
    operator = next(box.cluster.each(kinds.POD, labels="app=gpu-operator"))
    box.patch(Ref.of(operator), {"metadata": {"annotations": {FAULT_ANNOTATION: "CrashLoopBackOff"}}})
    eventually("the crash", lambda: not holds(box.cluster.get(Ref.of(operator)), "Ready"))
    box.patch(SECOND, {"metadata": {"labels": {nvidia.UPGRADE_STATE: "drain-required"}}})
    newer = variant("nvidia", tmp_path / "new", "v26.3.4", {OLD_DRIVER: NEW_DRIVER})
    writes = box.writes()

    findings = (
        stack.configure({**nfd, "nvidia": newer})
        .cli("up", "-s", "test", "--yes", "-o", "json")
        .fails(code=3)
        .json["findings"]
    )

    assert box.writes() == writes
    found = {
        each["id"]: (each["severity"], {o["name"] for o in each["objects"]}, each["cause"] + each["fix"])
        for each in findings
    }
    assert findings[0]["id"] == "unhealthy-before-upgrade"
    assert found["unhealthy-before-upgrade"][1] >= {"nvidia-0", Ref.of(operator).name}
    assert found["driver-upgrade-active"][:2] == ("warning", {"nvidia-1"})  # Its operator is down.
    assert found["pods-not-evictable"][:2] == ("warning", {"trainer"})
    assert found["driver-rollout"][:2] == ("blocker", {"nvidia-0", "nvidia-1", "trainer"})
    assert "values.devicePlugin.enabled: false" in found["live-edits"][2]
    assert "mig" not in found["live-edits"][2]
    assert f'driver.version: "{OLD_DRIVER}" -> "{NEW_DRIVER}"' in found["defaults-changed"][2]

    box.patch(SECOND, {"metadata": {"labels": {nvidia.UPGRADE_STATE: "upgrade-done"}}})
    waiver = {"id": "driver-rollout", "addon": "nvidia", "version": "v26.3.4", "reason": "window"}
    # The cordon uses up the policy's allowance, so the upgrade needs a larger one.
    newer["values"] = {"driver": {"upgradePolicy": {"maxUnavailable": 2, "podDeletion": {"force": True}}}}
    stack.configure({**nfd, "nvidia": newer}, allow=[waiver]).up(allow="live-edits").ok()

    assert drivers(box) == [NEW_DRIVER] * 2
    assert box.cluster.get(POLICY)["spec"]["mig"] == {"strategy": "mixed"}
    assert box.cluster.get(POLICY)["spec"]["devicePlugin"] == {"enabled": True}
    assert box.cluster.get(FIRST)["spec"]["unschedulable"]
    box.patch(FIRST, {"spec": {"unschedulable": None}})
    assert box.cluster.get(trainer) is None
    stack.destroy().ok()
    box.assert_as_before(before)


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
