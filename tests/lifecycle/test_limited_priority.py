"""NVIDIA's operator on a cluster that, like GKE, admits critical pods only where a ResourceQuota selects them."""

import pytest

from gpu_lifecycle.install.priorities import quota_for
from tests.support.clusters import position
from tests.support.policies import CRITICAL
from tests.support.sources import sample


@pytest.mark.long
@pytest.mark.sandbox(limited_priority_classes=CRITICAL)
def test_the_bar_is_named_before_the_first_write_and_a_quota_in_objects_lifts_it(box, stack):
    before, start = box.inventory(), len(box.writes())
    addons = {"nfd": sample("nfd"), "nvidia": sample("nvidia")}

    stack.configure(addons).up().refused("pods-refused", "system-node-critical", "ClusterPolicy", '"ResourceQuota"')
    assert box.writes()[start:] == []

    quota = stack.objects_file([quota_for("gpu-operator", CRITICAL)])
    stack.configure({**addons, "nvidia": sample("nvidia", objects=[quota])}).up().ok()
    stack.destroy().ok()

    writes = box.writes()[start:]
    assert position(writes, "patch", "resourcequotas") < position(writes, "patch", "deployments", "gpu-operator")
    assert position(writes, "delete", "deployments", "gpu-operator") < position(writes, "delete", "resourcequotas")
    box.assert_as_before(before)
