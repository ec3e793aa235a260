import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError, DeadlineError
from gpu_lifecycle.model.findings import Finding, Waiver, apply_waivers
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.waivers import parse_waivers


def finding(finding_id="workloads-running", summary="busy", **fields):
    return Finding(finding_id, summary, "because", "wait", **{"addon": "kueue", **fields})


@pytest.mark.parametrize(
    ("allowed", "blocks"),
    [
        ("", True),
        ("workloads-running", False),
        (" volumes-in-use , workloads-running:kueue,", False),
        ("workloads-running:nvidia", True),
        ("volumes-in-use", True),
    ],
)
def test_a_waiver_covers_its_id_and_addon_only(allowed, blocks):
    assert apply_waivers([finding()], parse_waivers([allowed], "--allow"))[0].blocks == blocks


@pytest.mark.parametrize("finding_id", ["wrong-cluster", "foreign-owner", "*"])
def test_some_findings_cannot_be_waived(finding_id):
    assert apply_waivers([finding(finding_id)], [Waiver(finding_id)])[0].blocks
    with pytest.raises(ConfigError, match="not a finding that can be waived"):
        parse_waivers([finding_id], "--allow")


def test_text_shows_the_id_and_the_way_on_and_cannot_steer_a_terminal():
    pods = tuple(kinds.POD.named(f"p{number}", "ml") for number in range(30))
    original = finding(summary="\x1b[2Jbusy", objects=pods)

    lines = original.text().splitlines()

    assert lines[:2] == ["blocker [workloads-running] \\x1b[2Jbusy", "  - Pod ml/p0"]
    assert "and 5 more" in lines[-4]
    assert lines[-1].endswith("GPU_LIFECYCLE_ALLOW=workloads-running:kueue")
    assert Finding.from_json(original.to_json()) == original


def test_a_wait_that_runs_out_names_goal_obstacle_and_advice():
    with pytest.raises(DeadlineError, match=r"waiting for pods: one is left\. Look at it\."):
        wait_until("pods", lambda: "one is left", 0, "Look at it.")
