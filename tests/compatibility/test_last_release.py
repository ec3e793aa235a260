"""What the latest release installed and saved, by its own code from this repository's history, works with today's."""

import json
import os
import subprocess

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import uid_of
from tests.support import objects
from tests.support.sources import CHECKOUT, sample, variant
from tests.support.stacks import Stack

RELEASE = "93d5dfe"
PACKAGES = ("src", "components", "policies")


@pytest.fixture
def released(stack, tmp_path):
    """The variables under which Pulumi and the command line run the release's code."""
    archive = subprocess.run(["git", "archive", RELEASE, *PACKAGES], cwd=CHECKOUT, capture_output=True)
    assert archive.returncode == 0, f"This test needs the commit {RELEASE}. Run `git fetch --unshallow`."
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return {
        "PYTHONPATH": os.pathsep.join([*(str(tmp_path / name) for name in PACKAGES), stack.variables["PYTHONPATH"]])
    }


@pytest.mark.long
def test_a_released_stack_previews_no_change_applies_its_plan_and_destroys_clean(box, stack, released, tmp_path):
    before, queues = box.inventory(), [stack.objects_file(objects.queue_chain())]
    # The release applied these last, and today they precede the workloads.
    needed = [kinds.SECRET.new("login", "default"), kinds.CONFIG_MAP.new("a"), kinds.PRIORITY_CLASS.new("a", value=1)]
    nfd = sample("nfd", objects=[stack.objects_file(needed, "needed.yaml")])
    addons = {"kueue": sample("kueue", objects=queues), "nfd": nfd, "nvidia": sample("nvidia")}
    stack.configure(addons).up(**released).ok()
    assert "StackLease" not in stack.state()
    controllers = {uid_of(pod) for pod in box.cluster.each(kinds.POD, "gpu-operator")}

    assert stack.cli("plan", "--stack", "test", "-o", "json").ok().json["changes"] == []

    stack.configure({**addons, "kueue": variant("kueue", tmp_path / "kueue", "0.17.1", objects=queues)})
    stack.cli("plan", "--stack", "test", "--save", "plan.json", **released).ok()
    assert json.loads((stack.root / "plan.json").read_text())["changes"]
    stack.cli("up", "--stack", "test", "--plan", "plan.json", "--yes").ok()

    assert {uid_of(pod) for pod in box.cluster.each(kinds.POD, "gpu-operator")} == controllers
    stack.assert_no_changes()
    twin = Stack(tmp_path / "twin", box.kubeconfig).configure({"nfd": sample("nfd")})
    twin.up().refused("foreign-owner", "Lease kube-system/gpu-lifecycle-")
    stack.destroy().ok()
    box.assert_as_before(before)
