"""Kills at writes that Pulumi's state never hears of. The run that goes back must undo them all the same."""

import pytest

from tests.support.faults import faulty_proxy
from tests.sweep.cases import Case
from tests.sweep.trial import Trial

WRITES = {
    "install": ["deployments/kueue-controller-manager", "clusterpolicies/cluster-policy"],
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


@pytest.mark.parametrize("operation", WRITES)
@pytest.mark.long
def test_going_back_undoes_a_write_that_never_reached_state(box, tmp_path, operation):
    with faulty_proxy(box, tmp_path / "proxied") as proxy:
        trial = Trial(box, proxy, tmp_path)
        for write in WRITES[operation]:
            print(write, flush=True)
            assert trial.run_spoiled(Case(operation, write, "kill", onward=False)) == "stopped"

        assert "pending_operations" in trial.stack.state()
        if trial.now:
            trial.stack.pulumi("refresh", "--yes", "--clear-pending-creates").ok()
            assert "pending_operations" not in trial.stack.state()
            trial.stack.assert_no_changes()
        trial.reach(None)
