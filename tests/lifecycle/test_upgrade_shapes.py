"""Upgrades that change a CRD, a selector or a registration."""

import json

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, uid_of
from tests.support import objects
from tests.support.clusters import eventually, position
from tests.support.sources import samples, variant

pytestmark = pytest.mark.long
WIDGETS = kinds.CRD.named("widgets.example.com")


def widgets(versions, fields, scope="Namespaced"):
    """The last version is the stored one."""
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    crd = objects.crd("example.com", "Widget", schema, scope)
    crd["spec"]["versions"] = [
        {**crd["spec"]["versions"][0], "name": v, "storage": v == versions[-1]} for v in versions
    ]
    return crd


def test_a_crd_change_blocks_only_where_a_stored_object_is_affected(box, stack, tmp_path):
    before, count = box.inventory(), iter(range(100))
    size, colour = {"size": {"type": "integer"}}, {"colour": {"type": "string"}}

    def with_crd(*definition):
        files = {"templates/widgets.yaml": json.dumps(widgets(*definition))} if definition else {}
        return stack.configure({"csi-nfs": variant("csi-nfs", tmp_path / f"chart-{next(count)}", files=files)})

    with_crd(["v1beta1", "v1alpha1"], size | colour).up().ok()
    old = Kind("example.com", "Widget", "v1alpha1")
    small, large = (box.create(old.new(name, "default", spec={"size": n})) for name, n in (("small", 1), ("large", 9)))
    writes = box.writes()

    refusal = with_crd(["v1beta1", "v1alpha1"], {"size": {"type": "integer", "maximum": 5}}).up()
    refusal.refused("crd-breaking-change", "1 stored object", "Widget default/large", "spec.size must be at most 5")
    assert "small" not in refusal.text
    with_crd(["v1"], size).up(allow="crd-breaking-change").refused("crd-incompatible", "It drops v1alpha1")
    with_crd().up().refused("user-objects-at-risk", "Widget default/small")
    assert box.writes() == writes

    assert with_crd(["v1beta1", "v1"], size).up().ok().logged("migrate") == [str(WIDGETS)] * 2

    assert box.cluster.get(WIDGETS)["status"]["storedVersions"] == ["v1"]
    with_crd(["v1"], size).up().ok()
    box.cluster.rediscover()
    kept = list(box.cluster.each(Kind("example.com", "Widget", "v1")))
    assert [(uid_of(obj), obj["spec"]) for obj in kept] == [(uid_of(obj), obj["spec"]) for obj in (large, small)]
    box.remove(*map(Ref.of, kept))
    with_crd(["v1"], size, "Cluster").up().ok()
    assert box.cluster.get(WIDGETS)["spec"]["scope"] == "Cluster"
    stack.destroy().ok()
    box.assert_as_before(before)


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
