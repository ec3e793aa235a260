"""Filling a sandbox with as many objects as a large cluster has."""

import os
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.sandbox.nodes import simulated_node
from gpu_lifecycle.sandbox.supervisor import Options
from tests.support import objects
from tests.support.clusters import Box

NODES, NAMESPACES, WORKLOADS, OPERANDS_PER_NODE = 1000, 500, 10_000, 5


@contextmanager
def sandbox():
    """Yields it, with a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        box = Box(Path(scratch) / "sandbox")
        box.start(Options())
        try:
            yield box, Path(scratch)
        finally:
            os.kill(box.pid, signal.SIGCONT)
            box.stop()


def node(index):
    """With as many labels and images as a GPU node has."""
    obj = simulated_node(f"gpu-{index}", "nvidia")
    obj["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-cpuid.F{n}": "true" for n in range(100)}
    obj["status"]["images"] = [
        {"names": [f"registry.example/image-{n}@sha256:{n:064}"], "sizeBytes": n} for n in range(50)
    ]
    return obj


def pod_spec():
    spec = objects.pod_spec(
        schedulerName="none", volumes=[{"name": f"v{n}", "hostPath": {"path": "/run"}} for n in range(8)]
    )
    spec["containers"][0]["env"] = [{"name": f"SETTING_{n}", "value": "some value"} for n in range(15)]
    spec["containers"][0]["volumeMounts"] = [{"name": f"v{n}", "mountPath": f"/v{n}"} for n in range(8)]
    return spec


def grow(box, start=0.0, end=1.0):
    """From one fraction of the full size to another."""
    # The simulated pods are no part of what is measured, and would take a core.
    os.kill(box.pid, signal.SIGSTOP)

    def operand(index):
        live = box.create(kinds.POD.new(f"operand-{index}", "gpu-operator", spec=pod_spec()))
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        box.cluster.patch(live, {"status": ready}, subresource="status")

    def workload(index):
        spec = {"queueName": "main", "podSets": [{"count": 1, "template": {"spec": pod_spec()}}]}
        held, team = {"finalizers": [kueue.IN_USE]}, f"team-{index * NAMESPACES // WORKLOADS}"
        box.create(objects.WORKLOAD.new(f"job-{index}", team, metadata=held, spec=spec))

    for name, number, create in (
        ("nodes", NODES, lambda index: box.create(node(index))),
        ("namespaces", NAMESPACES, lambda index: box.create(kinds.NAMESPACE.new(f"team-{index}"))),
        ("Workloads", WORKLOADS, workload),
        ("operand pods", NODES * OPERANDS_PER_NODE, operand),
    ):
        say(f"creating {name}, up to {number * end:.0f}")
        concurrently(create, range(round(number * start), round(number * end)))
