"""NFD's render with the real nfd-master, which decides for itself what it writes on a node."""

import pytest
import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, annotations_of, dig, labels_of
from tests.support.clusters import eventually
from tests.support.sources import upstream

pytestmark = [pytest.mark.long, pytest.mark.sandbox(real_nfd=True)]
NODE, FEATURE = kinds.NODE.named("nvidia-0"), "feature.node.kubernetes.io/"


def test_a_destroy_takes_all_that_the_real_master_wrote_and_nothing_else(box, stack):
    box.patch(NODE, {"metadata": {"labels": {f"{FEATURE}hand-made": "true"}}})
    before = box.inventory()
    rule = {
        "name": "nvidia",
        "matchFeatures": [{"feature": "pci.device", "matchExpressions": {"vendor": {"op": "In", "value": ["10de"]}}}],
        "labels": {"example.com/accelerated": "true"},
        "annotations": {"example.com/rack": "7"},
        "extendedResources": {"example.com/links": "4"},
    }
    own = Kind("nfd.k8s-sigs.io", "NodeFeatureRule", "v1alpha1").new("own", spec={"rules": [rule]})
    (stack.root / "own.yaml").write_text(yaml.safe_dump(own))
    stack.configure({"nfd": upstream("nfd", objects=["own.yaml"])}).up().ok()

    def marks():
        node = box.cluster.get(NODE)
        return [
            labels_of(node).get(f"{FEATURE}pci-0302_10de.present"),
            labels_of(node).get("example.com/accelerated"),
            annotations_of(node).get("example.com/rack"),
            dig(node, "status", "capacity", "example.com/links"),
        ]

    # The stand-in writes neither annotations nor resources.
    eventually("the master's marks", lambda: marks() == ["true", "true", "7", "4"])

    stack.destroy().ok()

    box.assert_as_before(before)
    assert marks() == [None] * 4
