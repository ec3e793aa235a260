"""Upgrades that change a CRD, a selector or a registration."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import owners_by_field
from gpu_lifecycle.model.objects import Kind, Ref, dig, uid_of
from gpu_lifecycle.model.ownership import FIELD_MANAGER
from gpu_lifecycle.model.values import merge
from tests.support import objects
from tests.support.clusters import eventually, position
from tests.support.sources import SAMPLES, samples, variant

pytestmark = pytest.mark.long


def test_a_new_selector_a_changed_crd_and_dropped_registrations(box, stack, tmp_path):
    before, crd = box.inventory(), kinds.CRD.named("clusterqueues.kueue.x-k8s.io")
    stack.configure(samples("kueue")).up().ok()
    queue = box.create(objects.cluster_queue("tenant", "absent"))

    def authority():
        return dig(box.cluster.get(crd), "spec", "conversion", "webhook", "clientConfig", "caBundle")

    injected, earlier = eventually("the CA", authority), len(box.writes())
    changes = {
        "app.kubernetes.io/name: kueue": "app.kubernetes.io/name: kueue-next",
        "{type: object, x-kub": "{description: next, type: object, x-kub",
        'range $mode := list "mutating" "validating"': 'range $mode := list "validating"',
        '{{- range list "v1beta1" "v1beta2" }}\n---': '{{- range list "v1beta2" }}\n---',
    }

    stack.configure({"kueue": variant("kueue", tmp_path / "new", "0.17.1", changes)}).up().ok()

    writes = box.writes()[earlier:]
    replaced = position(writes, "delete", "deployments")
    for step in (("mutatingwebhookconfigurations",), ("validatingwebhookconfigurations",), ("apiservices", "v1beta1.")):
        assert position(writes, "delete", *step) < replaced
    assert (
        replaced
        < position(writes, "patch", "deployments")
        < position(writes, "patch", "validatingwebhookconfigurations")
    )
    assert not box.cluster.get(kinds.MUTATING_WEBHOOKS.named("kueue-mutating-webhook-configuration"))
    assert box.cluster.get(kinds.API_SERVICE.named("v1beta2.visibility.kueue.x-k8s.io"))
    assert authority() == injected
    for version in ("v1beta1", "v1beta2"):
        assert uid_of(box.cluster.get(Kind("kueue.x-k8s.io", "ClusterQueue", version).named("tenant"))) == uid_of(queue)
    stack.assert_no_changes()
    box.remove(Ref.of(queue))
    stack.destroy().ok()
    box.assert_as_before(before)


def test_a_selector_that_cannot_be_restored_stays_visible_as_drift(box, stack):
    ref, extra = kinds.DEPLOYMENT.named("csi-nfs-controller", "kube-system"), {"canary": "yes"}
    stack.configure({"csi-nfs": {"chart": str(SAMPLES["csi-nfs"])}}).up().ok()
    before = box.cluster.get(ref)
    copy = merge(before, {"spec": {"selector": {"matchLabels": extra}, "template": {"metadata": {"labels": extra}}}})
    copy["metadata"] = {key: copy["metadata"][key] for key in ("name", "namespace", "labels", "annotations")}
    box.remove(ref)
    edited = box.cluster.create(copy, manager="kubectl-replace")

    stack.up("--refresh").fails("field is immutable", "keeps its edits")

    assert uid_of(box.cluster.get(ref)) == uid_of(edited)
    assert FIELD_MANAGER not in set().union(*owners_by_field(box.cluster.get(ref)).values())
    assert "by kubectl-replace: spec.selector" in stack.cli("plan", "--stack", stack.name, "--drift").ok().stdout
    box.remove(ref)
    stack.up().ok()
    assert box.cluster.get(ref)["spec"]["selector"] == before["spec"]["selector"]
