"""Install, no-change preview and destroy, beside Helm and a plain `helm.v4.Chart` program. Run `make bench`.

All three get the same objects, on a fresh sandbox each, and take turns.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.timeline import timeline
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.sandbox.handle import running_sandbox
from gpu_lifecycle.sandbox.supervisor import Options
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM
from tests.support.clusters import MIXED_NODES
from tests.support.plans import plan_of
from tests.support.sources import render_path, upstream
from tests.support.stacks import SHORTCUTS, Stack, heed_interrupts, run


def nvidia_stack(folder):
    return {name: upstream(name) for name in ("nfd", "nvidia", "csi-nfs", "kueue")}


def amd_stack(folder):
    """Without what Chart never finishes. It awaits KMM's webhook before it makes the webhook's Certificate, and it
    deletes the operator before the DeviceConfig's finalizer has gone.
    """
    parts = render_path("amd-gpu-operator/v1.5.1-no-nfd").read_text().split("\n# Source: ")
    kept = (part for part in parts if not re.match(r".*(kmm/|default-deviceconfig)", part))
    (folder / "amd.yaml").write_text("\n# Source: ".join(kept))
    return {"nfd": upstream("nfd"), "amd": {"manifests": str(folder / "amd.yaml")}}


STACKS = {"nvidia": nvidia_stack, "amd": amd_stack}
STEPS = ("install", "preview", "destroy")
PEER_TIMEOUT = "120s"
CHART_PROGRAM = """
import json, pathlib, pulumi, pulumi_kubernetes as k8s
setup = json.loads(pathlib.Path("setup.json").read_text())
provider = k8s.Provider("cluster", kubeconfig=setup["kubeconfig"], context="sandbox")
options = pulumi.ResourceOptions(provider=provider)
made = [(0, k8s.core.v1.Namespace(name, metadata={"name": name}, opts=options)) for name in setup["namespaces"]]
for name, chart, namespace, tier in setup["charts"]:
    options = pulumi.ResourceOptions(provider=provider, depends_on=[each for rank, each in made if rank < tier])
    made.append((tier, k8s.helm.v4.Chart(name, chart=chart, name=name, namespace=namespace, opts=options)))
"""


def write_charts(addons, folder):
    """One per install, in the order of installing. Only a CRD that another kind of the chart needs is under crds/."""
    plan, charts = plan_of(addons), []
    for install in plan.installs:
        chart = folder / install.name
        crds = kinds.CRD.among(install.objects) if install.name != "kueue" else []
        files = {
            "Chart.yaml": json.dumps({"apiVersion": "v2", "name": install.name, "version": "1.0.0"}),
            "templates/all.yaml": '{{ .Files.Get "objects" }}',
            "objects": "\n---\n".join(json.dumps(obj) for obj in install.objects if obj not in crds),
            **{f"crds/{index}.yaml": json.dumps(crd) for index, crd in enumerate(crds)},
        }
        for name, text in files.items():
            (chart / name).parent.mkdir(parents=True, exist_ok=True)
            (chart / name).write_text(text)
        charts.append((install.name, str(chart), install.namespace, int(install.entry.tier)))
    return charts, [namespace["metadata"]["name"] for namespace in plan.namespaces]


def pulumi_steps(stack):
    preview = partial(stack.pulumi, "preview", "--expect-no-changes")
    return {"install": stack.up, "preview": preview, "destroy": stack.destroy}


def product(stack, addons, charts, namespaces):
    del stack.configure(addons).variables["PULUMI_SKIP_CHECKPOINTS"]
    return pulumi_steps(stack)


def chart_program(stack, addons, charts, namespaces):
    (stack.root / "__main__.py").write_text(CHART_PROGRAM)
    setup = {"kubeconfig": str(stack.kubeconfig), "charts": charts, "namespaces": namespaces}
    (stack.root / "setup.json").write_text(json.dumps(setup))
    return pulumi_steps(stack)


def helm(stack, addons, charts, namespaces):
    homes = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(stack.root))

    def install():
        for name, chart, namespace, _ in charts:
            flags = [
                "-n",
                namespace,
                "--create-namespace",
                "--wait=legacy",
                "--timeout",
                PEER_TIMEOUT,
                "--kubeconfig",
                stack.kubeconfig,
            ]
            result = run([program(HELM), "install", name, chart, *flags], stack.root, {**stack.variables, **homes})
            if result.code:
                break
        return result

    return {"install": install}


@contextmanager
def fresh_stack():
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_sandbox(Path(scratch) / "sandbox", Options(nodes=MIXED_NODES)) as box,
    ):
        stack = Stack(Path(scratch), box.kubeconfig)
        # The tests' tuning is not a user's.
        stack.variables = {key: value for key, value in stack.variables.items() if key not in SHORTCUTS}
        stack.variables |= {key: os.environ[key] for key in SHORTCUTS if key in os.environ}
        yield stack


def measure(installer, setup, profiling):
    """Seconds per step, and the state's size. A step that fails has no figure, and ends the round."""
    figures = {}
    with fresh_stack() as stack:
        for step, action in installer(stack, *setup).items():
            started = time.monotonic()
            try:
                with timeline(f"{installer.__name__}, {step}") if profiling else nullcontext():
                    failure = result.text[-600:] if (result := action()).code else ""
            except subprocess.TimeoutExpired:
                failure = "it timed out"
            if failure:
                say(f"{installer.__name__} failed to {step}: {failure}")
                break
            figures[step] = time.monotonic() - started
            if step == "install" and installer is not helm:
                figures["state MB"] = len(stack.state()) / 1e6
    if figures.keys() >= set(STEPS):
        figures["cycle"] = sum(figures[step] for step in STEPS)
    say(f"{installer.__name__}: {json.dumps({key: round(value, 2) for key, value in figures.items()})}")
    return figures


def report(name, rounds):
    print(f"\n{name}: medians of {len(rounds)} rounds, in seconds")
    print(f"{'':10}{'product':>9}{'Chart':>9}{'ratio':>7}{'Helm':>9}{'ratio':>7}")
    for step in (*STEPS, "cycle", "state MB"):
        columns = [[figures[step] for figures in column if step in figures] for column in zip(*rounds, strict=True)]
        short = "  (a round failed, and is left out)" if any(0 < len(each) < len(rounds) for each in columns) else ""
        ours, *peers = (statistics.median(column) if column else None for column in columns)
        cells = (f"{peer:9.2f}{ours / peer:7.2f}" if ours and peer else f"{'-':>9}{'':7}" for peer in peers)
        print(f"{step:10}{ours or float('nan'):9.2f}{''.join(cells)}{short}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stack", choices=STACKS, action="append")
    parser.add_argument("--timeline", action="store_true", help="Show where each run's time goes.")
    arguments = parser.parse_args()
    heed_interrupts()
    for name in arguments.stack or STACKS:
        with tempfile.TemporaryDirectory() as scratch:
            addons = STACKS[name](Path(scratch))
            setup = addons, *write_charts(addons, Path(scratch))
            turns = (product, chart_program, helm)
            rounds = [[measure(each, setup, arguments.timeline) for each in turns] for _ in range(arguments.rounds)]
            report(name, rounds)


if __name__ == "__main__":
    main()
