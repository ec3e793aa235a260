"""How the checks' time and memory grow with ten times the cluster. Run `python -m benchmarks.scaling`."""

import json
import sys

from benchmarks.checks import RUNS
from benchmarks.figures import print_table, ratios, spread
from benchmarks.large import grow, sandbox
from benchmarks.usage import UNITS, measure
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.ownership import install_of, stack_id
from tests.support.sources import sample, samples, variant
from tests.support.stacks import Stack

ROUNDS = 3
STRICTER = {"{type: object, x-kub": "{required: [next], type: object, x-kub"}


def usage(settings, folder):
    """Return each round's figure, by run and unit."""
    command = [sys.executable, "-m", "benchmarks.checks"]
    arguments = [json.dumps(settings), stack_id("gpu-lifecycle", "test")]
    rounds = {run: [measure([*command, run, *arguments], folder) for _ in range(ROUNDS)] for run in RUNS}
    return {(run, unit): [each[index] for each in rounds[run]] for run in RUNS for index, unit in enumerate(UNITS)}


def sizes(box, folder):
    Stack(folder, box.kubeconfig).configure(samples("kueue", "nfd", "nvidia")).up().ok()
    addons = {
        "kueue": variant("kueue", folder / "kueue", "0.17.1", STRICTER),
        "nfd": sample("nfd"),
        "nvidia": variant("nvidia", folder / "nvidia", "v26.3.4", {"580.126.20": "590.48.01"}),
    }
    settings = {"cluster": {"context": "sandbox", "kubeconfig": str(box.kubeconfig)}, "addons": addons}
    # `grow` pauses the simulated pods, and these would then refuse its objects.
    box.remove(
        *(Ref.of(obj) for kind in kinds.REGISTRATIONS for obj in box.cluster.each(kind) if install_of(obj) == "kueue")
    )
    for start, end in ((0, 0.1), (0.1, 1)):
        grow(box, start, end)
        yield usage(settings, folder)


def main():
    with sandbox() as (box, folder):
        tenth, full = sizes(box, folder)
    rows = [[*key, spread(tenth[key]), spread(full[key]), spread(ratios(full[key], tenth[key]))] for key in full]
    print_table(f"The median and range of {ROUNDS} rounds", ["Checks", "", "100 nodes", "1,000 nodes", "Factor"], rows)


if __name__ == "__main__":
    main()
