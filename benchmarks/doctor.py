"""How long `doctor` takes, beside kubectl fetching what the runbooks look at. Run `python -m benchmarks.doctor`."""

import json
import os
import statistics
import sys

from benchmarks.large import grow, sandbox
from benchmarks.usage import measure
from gpu_lifecycle.catalog import kueue
from tests.support import objects
from tests.support.admin import KUBECTL, Admin, installed
from tests.support.front import fronted
from tests.support.sources import SAMPLES

RUNS = 3
RUNBOOK = "nodes,namespaces,crds,apiservices,validatingwebhookconfigurations,deployments,pods,workloads.kueue.x-k8s.io"


def compare(name, admin):
    commands = {
        "doctor": [sys.executable, "-m", "gpu_lifecycle", "doctor"],
        "kubectl": [installed(KUBECTL), "get", RUNBOOK, "--all-namespaces", "--output=json"],
    }
    rounds = [
        {key: measure([*command, "--kubeconfig", admin.kubeconfig], admin.folder) for key, command in commands.items()}
        for _ in range(RUNS)
    ]
    seconds = {key: statistics.median(each[key][0] for each in rounds) for key in commands}
    with fronted(admin) as front:
        assert front.admin.doctor().json["findings"] == []
    row = {"cluster": name, "requests": len(front.requests), "ratio": round(seconds["doctor"] / seconds["kubectl"], 2)}
    for key in commands:
        cpu, peak = statistics.median(each[key][1] for each in rounds), max(each[key][2] for each in rounds)
        row[key] = {"seconds": round(seconds[key], 2), "cpuSeconds": round(cpu, 2), "peakMB": round(peak)}
    print(json.dumps({**row, "load": round(os.getloadavg()[0], 1)}), flush=True)


def main():
    with sandbox() as (box, folder):
        admin = Admin(box, folder)
        admin.install("gpu-operator", SAMPLES["nvidia"], "gpu-operator").ok()
        admin.create(objects.crd(kueue.GROUP, "Workload", version=objects.WORKLOAD.version))
        admin.diagnosis()
        compare("small", admin)
        grow(box)
        compare("large", admin)


if __name__ == "__main__":
    main()
