"""What belongs to others comes through untouched."""

import pytest

from gpu_lifecycle.model.objects import Ref
from tests.support import objects
from tests.support.sources import samples

pytestmark = pytest.mark.long


def test_a_leftover_crd_that_would_reject_the_charts_resource_is_refused_before_any_write(box, stack):
    closed = {"type": "object", "properties": {"spec": {"type": "object", "properties": {"old": {"type": "string"}}}}}
    left = objects.crd("nvidia.com", "ClusterPolicy", closed, "Cluster")
    left["metadata"]["name"], left["spec"]["names"]["plural"] = "clusterpolicies.nvidia.com", "clusterpolicies"
    box.create(left)
    writes = box.writes()

    stack.configure(samples("nfd", "nvidia")).up().refused(
        "crd-incompatible", "spec.driver is not a known", "adopt: true"
    )

    assert box.writes() == writes
    box.remove(Ref.of(left))
