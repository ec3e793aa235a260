"""The stand-ins for NVIDIA's and AMD's operators and KMM do what the real ones were recorded doing."""

import pytest

from tests.recordings.replay import Replay, scenarios
from tests.recordings.stages import FakeStage


@pytest.mark.parametrize(("vendor", "scenario"), [(v, name) for v in ("nvidia", "amd") for name in scenarios(v)])
def test_each_object_takes_the_recorded_steps_and_ends_as_recorded(fake, vendor, scenario):
    replay = Replay(FakeStage(fake), vendor, scenario)
    replay.reach_start()
    replay.play(scenario)
