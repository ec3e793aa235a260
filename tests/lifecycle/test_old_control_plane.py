"""Kubernetes 1.31 collects no garbage while a dead conversion webhook keeps it from listing one kind."""

import time

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.fake import addons
from tests.support import objects
from tests.support.admin import Admin, findings
from tests.support.clusters import eventually
from tests.support.sources import samples

pytestmark = [pytest.mark.long, pytest.mark.sandbox(kubernetes="1.31")]
WIDGET = Kind("example.com", "Widget", "v1")


def stall_the_collector(box):
    """Returns an orphan that has shown the stall. The collector looks for new kinds every 30 seconds."""
    crd = Ref.of(box.create(addons.crd(WIDGET)))
    eventually("its kind", lambda: box.accepts(WIDGET.new("one")))
    # Only now, or the API server's cache would go on listing the kind as it was before that object.
    box.patch(crd, {"spec": addons.crd(WIDGET, versions=("v2", "v1"), converter=("gone", "default"))["spec"]})
    orphan = objects.pod("orphan")
    orphan["metadata"]["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "1"}]
    made = 0.0

    def outlives_its_owner():
        nonlocal made
        if not box.cluster.get(Ref.of(orphan)):
            box.create(orphan)
            made = time.monotonic()
        return time.monotonic() - made > 3

    eventually("the collector to stall", outlives_its_owner)
    return Ref.of(orphan)


def test_doctor_names_the_converter_and_a_destroy_still_ends(box, stack, tmp_path):
    admin = Admin(box, tmp_path)
    stack.configure(samples("csi-nfs")).up().ok()
    orphan = stall_the_collector(box)

    (finding,) = findings(admin.doctor(), severity="blocker")
    reaped = stack.destroy().ok().logged("reap")

    assert finding["id"] == "dead-conversion-webhook" and "Service default/gone" in finding["summary"]
    assert "has stalled garbage collection" in finding["cause"] and str(orphan) in finding["chain"][0]
    made = (kinds.POD, kinds.REPLICA_SET, kinds.CONTROLLER_REVISION)
    assert {each.split()[0] for each in reaped} >= {kind.name for kind in made}
    assert [Ref.of(obj) for kind in made for obj in box.cluster.each(kind)] == [orphan]
