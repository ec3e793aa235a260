"""A rollout over three real control planes."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import dig
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.support.clusters import eventually
from tests.support.sources import sample
from tests.support.stacks import RUN_SECONDS, Stack, run
from tests.support.workflows import run_step

NAMES = ("canary", "east", "west")
MASTER = kinds.DEPLOYMENT.named("node-feature-discovery-master", "node-feature-discovery")


def states(result):
    return [entry["state"] for entry in result["stacks"]]


@pytest.mark.long
def test_a_bad_canary_leaves_the_other_clusters_without_a_write(new_box, tmp_path):
    boxes = canary, east, west = [new_box(nodes=("cpu",)) for _ in NAMES]
    for name, box in zip(NAMES, boxes, strict=True):
        stack = Stack(tmp_path, box.kubeconfig, name).configure({}, extends=["profile.yaml"])

    def propose(registry, soak=0, timeout=120):
        nfd = sample("nfd", values={"registry": registry}, timeout=timeout)
        (stack.root / "profile.yaml").write_text(yaml.safe_dump({"addons": {"nfd": nfd}}))
        waves = [{"name": "first", "stacks": "canary", "soak": soak}, {"name": "rest"}]
        (stack.root / "stacks/fleet.yaml").write_text(json.dumps({"stacks": dict.fromkeys(NAMES), "waves": waves}))

    def fleet(*arguments):
        return stack.cli("fleet", *arguments, "--output", "json")

    def image(box):
        return dig(box.cluster.get(MASTER), "spec", "template", "spec", "containers")[0]["image"]

    propose("first.invalid")
    assert states(fleet("status").fails(code=1).json) == ["absent"] * 3
    asked = subprocess.run(
        [sys.executable, "-m", "gpu_lifecycle", "fleet", "up", "--output", "json"],
        cwd=stack.root,
        env=stack.variables,
        input="y\n",
        capture_output=True,
        text=True,
        timeout=RUN_SECONDS,
    )
    assert "to create (canary, east, west)" in asked.stderr
    assert states(json.loads(asked.stdout)) == ["updated"] * 3, asked.stderr
    assert all(image(box).startswith("first.invalid") for box in boxes)
    writes = [east.writes(), west.writes()]

    # A canary that never becomes ready.
    propose("unpullable.invalid", timeout=5)
    halted = fleet("up", "--yes").fails(code=1).json
    assert (states(halted), halted["haltedAt"]) == (["failed", "skipped", "skipped"], "first")
    # Both workloads are broken. Which is named depends on whether pulumi-kubernetes or Readiness notices.
    assert re.search("node-feature-discovery-(master|worker)", halted["stacks"][0]["detail"])

    # One that installs well, and crashes while it soaks.
    propose("second.invalid", soak="1h")
    with stack.started("fleet", "up", "--yes", "--output", "json") as rollout:
        eventually("the soak", lambda: "[canary] soaking" in rollout.said(), RUN_SECONDS)
        with stack.started("fleet", "soak", "--wave", "first") as watcher:
            eventually("a second watcher", lambda: "[canary] soaking" in watcher.said(), RUN_SECONDS)
            watcher.process.terminate()
            watcher.result().fails("Interrupted. Nothing was changed.", "Soak of 1 stack", code=1)
        for pod in canary.cluster.each(kinds.POD, MASTER.namespace):
            canary.cluster.patch(pod, {"metadata": {"annotations": {FAULT_ANNOTATION: "CrashLoopBackOff"}}})
        assert states(rollout.result().fails(code=1).json) == ["unhealthy", "skipped", "skipped"]

    # The pipeline's rerun finds nothing to change on it, and still does not pass it.
    run_step(stack.root, "gpu-wave", "Up", stack.variables, STACK="canary").ok()
    run_step(stack.root, "gpu-wave", "Soak", stack.variables, WAVE="first").fails("0 of 1 pods ready", code=1)
    assert [east.writes(), west.writes()] == writes

    assert run(["pulumi", "stack", "--show-name"], stack.root, stack.variables).ok().stdout.strip() == "west"

    west.stop()
    on_terminal = stack.cli("fleet", "status", "--output", "json", TTY_COMPATIBLE="1", TERM="xterm").fails(code=1)
    assert "WAVE" in on_terminal.stderr
    status = on_terminal.json
    assert states(status) == ["unhealthy", "healthy", "unknown"]
    assert status["stacks"][1]["result"]["addons"] == {"nfd": "0.19.0"}

    east.cluster.patch(east.cluster.get(MASTER), {"spec": {"replicas": 2}}, manager="kubectl")
    run_step(stack.root, "gpu-drift", "Drift", stack.variables).fails(code=1)
    summary = (tmp_path / "runner/summary").read_text()
    assert "3 stacks: 1 unknown, 1 drifted, 1 unchanged" in summary
    assert "by kubectl: spec.replicas: " in summary
