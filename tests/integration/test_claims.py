"""`reset` tells an install's objects from a user's by claims, so every way to read must carry them."""

from gpu_lifecycle.cluster.claims import ClaimingCluster
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.objects import Ref, name_of, refs, uid_of
from gpu_lifecycle.model.ownership import STACK_LABEL, owned_by
from tests.support import objects
from tests.support.clusters import eventually


def test_every_read_claims_the_chosen_objects_and_no_others(box):
    crd = box.create(objects.crd("example.com", "Gadget", scope="Cluster"))
    kind = stored_kind(crd)
    chosen, other = (eventually("a gadget", lambda n=name: box.accepts(kind.new(n))) for name in ("chosen", "other"))
    cluster, both = ClaimingCluster(box.cluster, "ours", {uid_of(chosen): "kueue"}), refs([chosen, other])

    for found in (map(cluster.get, both), cluster.each(kind), cluster.lookup(both).values(), cluster.contents(crd)):
        assert {name_of(obj): owned_by(obj, "ours") for obj in found} == {"chosen": True, "other": False}
    assert refs(cluster.each(kind, labels=f"{STACK_LABEL}=ours", page_size=1)) == refs([chosen])

    box.remove(Ref.of(crd))
