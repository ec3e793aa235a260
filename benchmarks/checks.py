"""The checks of an upgrade or a destroy, and nothing else: `python -m benchmarks.checks RUN SETTINGS_JSON STACK`."""

import json
import sys
from pathlib import Path

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.prepare import connection_of, prepare
from gpu_lifecycle.teardown.assessment import Scope, assess
from gpu_lifecycle.teardown.safety import removal_findings


def upgrade(settings, stack):
    return prepare(settings, stack, Path.cwd(), Secrets()).plan.findings


def destroy(settings, stack):
    target = ClusterTarget(stack=stack, connection=connection_of(settings), cluster_uid="")
    return removal_findings(assess(Session(Cluster.connect(target.connection), target), Scope.of_stack([])))


# Each is refused, for what only a look at every Workload shows.
RUNS = {"upgrade": (upgrade, "crd-breaking-change"), "destroy": (destroy, "user-objects-at-risk")}

if __name__ == "__main__":
    check, expected = RUNS[sys.argv[1]]
    found = [finding.id for finding in check(StackSettings.model_validate(json.loads(sys.argv[2])), sys.argv[3])]
    assert expected in found, found
