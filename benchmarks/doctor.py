"""How long `doctor` takes, beside kubectl fetching what the runbooks look at. Run `python -m benchmarks.doctor`."""

import os
import sys

from benchmarks.figures import print_table, ratios, spread, verdict
from benchmarks.large import grow, sandbox
from benchmarks.usage import UNITS, measure
from gpu_lifecycle.catalog import kueue
from tests.support import objects
from tests.support.admin import KUBECTL, Admin, installed
from tests.support.front import fronted
from tests.support.sources import SAMPLES

RUNS = 3
LARGE_TARGETS = {"seconds": 0.2, "peak MB": 200}  # The first is a ratio to kubectl, and the second is doctor's own.
RUNBOOK = "nodes,namespaces,crds,apiservices,validatingwebhookconfigurations,deployments,pods,workloads.kueue.x-k8s.io"


def compare(name, admin, targets, expected):
    commands = {
        "doctor": [sys.executable, "-m", "gpu_lifecycle", "doctor"],
        "kubectl": [installed(KUBECTL), "get", RUNBOOK, "--all-namespaces", "--output=json"],
    }
    rounds = [
        {key: measure([*command, "--kubeconfig", admin.kubeconfig], admin.folder) for key, command in commands.items()}
        for _ in range(RUNS)
    ]
    with fronted(admin) as front:
        report = front.admin.doctor().ok().json
    assert report["complete"] and expected <= {finding["id"] for finding in report["findings"]}, report
    rows = []
    for index, unit in enumerate(UNITS):
        ours, theirs = ([each[key][index] for each in rounds] for key in commands)
        judged = ratios(ours, theirs) if unit == "seconds" else ours
        rows.append(
            [unit, spread(ours), spread(theirs), spread(ratios(ours, theirs)), verdict(judged, targets.get(unit))]
        )
    title = f"{name}: {len(front.requests)} requests, {RUNS} rounds, at a load average of {os.getloadavg()[0]:.1f}"
    print_table(title, ["", "doctor", "kubectl", "Ratio", "Target"], rows)


def main():
    with sandbox() as (box, folder):
        admin = Admin(box, folder)
        admin.install("gpu-operator", SAMPLES["nvidia"], "gpu-operator").ok()
        admin.create(objects.crd(kueue.GROUP, "Workload", version=objects.WORKLOAD.version))
        admin.diagnosis()
        compare("small", admin, {}, set())
        grow(box)
        # Kueue's finalizer is on every Workload, and Kueue does not run here.
        compare("large", admin, LARGE_TARGETS, {"orphaned-finalizer"})


if __name__ == "__main__":
    main()
