"""Upgrades that change a CRD, a selector or a registration."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, uid_of
from tests.support import objects
from tests.support.clusters import eventually, position
from tests.support.sources import samples, variant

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
