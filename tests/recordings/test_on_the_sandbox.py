"""The same holds with real caches, CRDs, evictions, scheduling and garbage collection."""

import pytest

from tests.recordings.replay import Replay
from tests.recordings.stages import SandboxStage

pytestmark = [pytest.mark.long, pytest.mark.sandbox(nodes=())]


@pytest.mark.parametrize(
    ("vendor", "sequence"),
    [
        ("nvidia", ("install", "driver-upgrade", "removal")),
        ("amd", ("install-driver", "driver-upgrade", "removal-driver")),
    ],
    ids=["nvidia", "amd"],
)
def test_an_install_an_upgrade_and_a_removal_go_as_recorded(box, vendor, sequence):
    replay = Replay(SandboxStage(box), vendor, sequence[0])
    for scenario in sequence:
        replay.play(scenario)
