"""Install, no-change preview and destroy, beside Helm and a plain `helm.v4.Chart` program. Run `make bench`.

All three get the same objects, on a fresh sandbox each, and take turns. The stack of ten add-ons is compared with the
product's own figures for the NVIDIA stack instead, to show how time and state grow.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from benchmarks.figures import print_table, ratios, spread, verdict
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


def ten_stack(folder):
    others = {
        "jobset": ("jobset/v0.12.0", "jobset-system"),
        "lws": ("lws/v0.10.0", "lws-system"),
        "kuberay": ("kuberay-operator/v1.7.0", "kuberay-operator"),
        "prometheus-adapter": ("prometheus-adapter/v5.3.0", "monitoring"),
    }
    return {
        **nvidia_stack(folder),
        **{name: upstream(name) for name in ("cert-manager", "csi-s3")},
        **{name: upstream(name, render, namespace=namespace) for name, (render, namespace) in others.items()},
    }


STACKS = {"nvidia": nvidia_stack, "ten": ten_stack, "amd": amd_stack}
STEPS = ("install", "preview", "destroy")
STATE = "state MB"
# By stack, peer and figure: the highest ratio of the product's figure to the peer's.
TARGETS = {
    ("nvidia", "Chart", "install"): 0.45,
    ("nvidia", "Chart", "preview"): 0.5,
    ("nvidia", "Chart", "destroy"): 0.45,
    ("nvidia", "Helm", "install"): 1.1,
    ("amd", "Chart", "cycle"): 0.4,
}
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


def write_charts(plan, folder):
    """One per install, in the order of installing. Only a CRD that another kind of the chart needs is under crds/."""
    charts = []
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
                figures[STATE] = len(stack.state()) / 1e6
    if figures.keys() >= set(STEPS):
        figures["cycle"] = sum(figures[step] for step in STEPS)
    say(f"{installer.__name__}: {json.dumps({key: round(value, 2) for key, value in figures.items()})}")
    return figures


PEERS = {"Chart": chart_program, "Helm": helm}


def column(rounds, figure):
    return [figures.get(figure) for figures in rounds]


def cell(rounds, figure):
    found = list(filter(None, column(rounds, figure)))
    return spread(found) + (f", {len(rounds) - len(found)} failed" if 0 < len(found) < len(rounds) else "")


def compare(name, ours, peers):
    rows = []
    for figure in (*STEPS, "cycle", STATE):
        rows.append([figure, cell(ours, figure)])
        for peer, theirs in peers.items():
            each = ratios(column(ours, figure), column(theirs, figure))
            rows[-1] += [cell(theirs, figure), spread(each), verdict(each, TARGETS.get((name, peer, figure)))]
    header = ["", "Product", *(title for peer in peers for title in (peer, "Ratio", "Target"))]
    print_table(f"{name}: seconds, as the median and range of {len(ours)} rounds", header, rows)


def show_growth(small, large, objects):
    """`objects` has the count of each stack. No figure should grow by more than that does."""
    limit = objects["ten"] / objects["nvidia"]
    rows = [["objects", str(objects["nvidia"]), str(objects["ten"]), f"{limit:.2f}", ""]]
    for figure in (*STEPS, STATE):
        each = ratios(column(large, figure), column(small, figure))
        rows.append([figure, cell(small, figure), cell(large, figure), spread(each), verdict(each, limit)])
    header = ["", "Four add-ons", "Ten add-ons", "Factor", "Target"]
    print_table(f"ten: seconds, as the median and range of {len(large)} rounds", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stack", choices=STACKS, action="append", help="By default all. `ten` brings `nvidia` along.")
    parser.add_argument("--no-peers", action="store_true", help="Run neither Chart nor Helm.")
    parser.add_argument("--timeline", action="store_true", help="Show where each run's time goes.")
    arguments = parser.parse_args()
    heed_interrupts()
    chosen = set(arguments.stack or STACKS)
    chosen |= {"nvidia"} if "ten" in chosen else set()
    ours, objects = {}, {}
    for name in filter(chosen.__contains__, STACKS):
        peers = {} if arguments.no_peers or name == "ten" else PEERS
        with tempfile.TemporaryDirectory() as scratch:
            addons = STACKS[name](Path(scratch))
            plan = plan_of(addons)
            setup = addons, *write_charts(plan, Path(scratch))
            turns = (product, *peers.values())
            rounds = [[measure(each, setup, arguments.timeline) for each in turns] for _ in range(arguments.rounds)]
        ours[name], *theirs = zip(*rounds, strict=True)
        objects[name] = len(plan.objects)
        if name == "ten":
            show_growth(ours["nvidia"], ours[name], objects)
        else:
            compare(name, ours[name], dict(zip(peers, theirs, strict=True)))


if __name__ == "__main__":
    main()
