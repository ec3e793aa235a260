"""Which write of which run is faulted, and how."""

import random
from dataclasses import dataclass, replace
from itertools import zip_longest

from tests.support.faults import FAULTS

# Where each starts, and where it is meant to end. None is an empty cluster.
OPERATIONS = {"install": (None, "old"), "upgrade": ("old", "new"), "destroy": ("old", None)}
# One write of each sort that a kill can keep out of Pulumi's state.
UNRECORDED = {
    "install": [
        "clusterqueues/main",
        "resourceflavors/racked",
        "deployments/kueue-controller-manager",
        "clusterpolicies/cluster-policy",
    ],
    "upgrade": [
        "namespaces/node-feature-discovery",
        "configmaps/added",
        "secrets/login",
        "runtimeclasses/immutable",
        "daemonsets/node-feature-discovery-worker",
        "deployments/kueue-controller-manager",
        "clusterpolicies/cluster-policy",
    ],
}


@dataclass(frozen=True)
class Case:
    operation: str
    write: int | str
    fault: str
    onward: bool  # Else the next run goes back to the start.

    @property
    def start(self):
        return OPERATIONS[self.operation][0]

    @property
    def goal(self):
        return OPERATIONS[self.operation][1]

    @property
    def twin(self):
        return replace(self, onward=not self.onward)


def extent(text):
    """`all`, N for the first N cases, or FIRST-LAST, counted from 1."""
    first, _, last = text.rpartition("-")
    return slice(int(first or 1) - 1, None if last == "all" else int(last))


def ordered_cases(writes, faults=FAULTS):
    """Every case once. Any beginning is a fair sample: first each write, then each write with each fault."""
    assert set(faults) <= set(FAULTS), f"The faults are {', '.join(FAULTS)}."
    ways = [(fault, onward) for fault in faults for onward in (False, True)]
    rounds = []
    for turn in (*range(0, len(ways), 2), *range(1, len(ways), 2)):
        columns = []
        for operation, total in writes.items():
            numbers = random.Random(operation).sample(range(1, total + 1), total)
            # Each column opens with the hardest kind: a late kill, and then the opposite run.
            numbers.insert(0, numbers.pop(numbers.index(total * 2 // 3)))
            columns.append([Case(operation, n, *ways[(turn + i * 7) % len(ways)]) for i, n in enumerate(numbers)])
        rounds += [case for row in zip_longest(*columns) for case in row if case]
    return rounds
