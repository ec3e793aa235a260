"""Up, an empty preview, destroy and an equal inventory for upstream's renders, several to a stack."""

import pytest
from packaging.version import Version

from gpu_lifecycle.catalog import CATALOG
from tests.support.clusters import MIXED_NODES
from tests.support.sources import CURRENT, render_path, upstream

AMD, NVIDIA, CERTIFICATES = "amd-gpu-operator/", "nvidia-gpu-operator/", {"cert-manager": "cert-manager/v1.21.1"}
# With the stack in test_round_trip.py and the one in test_shared_nfd.py, these hold every render.
STACKS = [
    {"nvidia": NVIDIA + "v23.9.0", "kueue": "kueue/v0.19.2"},
    {"nvidia": NVIDIA + "v25.3.4", "kueue": "kueue/v0.14.8"},
    {"nvidia": NVIDIA + "v25.10.1", "amd": AMD + "v1.5.1-no-nfd", **CERTIFICATES},
    {"nvidia": NVIDIA + "v26.3.3"},
    {"nvidia": NVIDIA + "v25.10.1-no-nfd", "nfd": "node-feature-discovery/v0.17.4"},
    {"amd": AMD + "v1.2.0", "nvidia": NVIDIA + "v26.7.0-no-nfd", **CERTIFICATES},
    {"amd": AMD + "v1.4.1", **CERTIFICATES},
    {"amd": AMD + "v1.5.1", **CERTIFICATES},
]


def test_no_render_that_the_catalog_was_written_for_is_left_out():
    covered = {*CURRENT.items(), ("amd", AMD + "v1.4.1-no-nfd"), *(item for stack in STACKS for item in stack.items())}
    known = {
        path
        for addon, render in covered
        for path in render_path(render).parent.glob("*.yaml")
        if Version(path.stem.removesuffix("-no-nfd")) <= Version(CATALOG[addon].chart.newest)
    }
    assert {render_path(render) for _, render in covered} == known


@pytest.mark.sandbox(nodes=MIXED_NODES)
@pytest.mark.parametrize("renders", STACKS, ids=lambda renders: "+".join(renders.values()))
@pytest.mark.exhaustive
@pytest.mark.long
def test_a_round_trip_leaves_nothing(box, stack, renders):
    before = box.inventory()
    stack.configure({addon: upstream(addon, render) for addon, render in renders.items()}).up().ok()
    stack.assert_no_changes()
    stack.destroy().ok()
    box.assert_as_before(before)
