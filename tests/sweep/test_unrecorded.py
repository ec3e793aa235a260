"""Kills at writes that Pulumi's state never hears of. The run that goes back must undo them all the same."""

from itertools import count

import pytest
import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, labels_of, uid_of
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL
from tests.support.clusters import eventually
from tests.support.faults import faulty_proxy
from tests.support.sources import variant
from tests.sweep.cases import UNRECORDED, Case
from tests.sweep.trial import Trial

pytestmark = pytest.mark.long
# The fake tries every named write. These two leave the real engine an operation that is pending.
PENDING = {"install": ["clusterqueues/main"], "upgrade": ["configmaps/added"]}


@pytest.mark.parametrize("operation", ["install", pytest.param("upgrade", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "writes", [PENDING, pytest.param(UNRECORDED, marks=pytest.mark.exhaustive)], ids=["one", "all"]
)
def test_going_back_undoes_a_write_that_never_reached_state(box, tmp_path, writes, operation):
    with faulty_proxy(box, tmp_path / "proxied") as proxy:
        trial = Trial(box, proxy, tmp_path)
        for write in writes[operation]:
            print(write, flush=True)
            assert trial.run_faulted(Case(operation, write, "kill", onward=False)) == "stopped"

        assert "pending_operations" in trial.stack.state()
        if trial.now:
            trial.stack.pulumi("refresh", "--yes", "--clear-pending-creates").ok()
            assert "pending_operations" not in trial.stack.state()
            trial.stack.assert_no_changes()
        trial.reach(None)


@pytest.mark.exhaustive
def test_up_loosens_a_borrowed_namespace_again_after_a_killed_destroy_gave_its_level_back(box, tmp_path):
    theirs = Ref.of(box.create(kinds.NAMESPACE.new("gpu-operator", metadata={"labels": {ENFORCE_LABEL: "baseline"}})))
    eventually("its account", lambda: box.cluster.get(kinds.SERVICE_ACCOUNT.named("default", theirs.name)))
    eventually("its CA", lambda: box.cluster.get(kinds.CONFIG_MAP.named("kube-root-ca.crt", theirs.name)))
    with faulty_proxy(box, tmp_path / "proxied") as proxy:
        trial = Trial(box, proxy, tmp_path)

        assert trial.run_faulted(Case("destroy", f"namespaces/{theirs.name}", "kill", onward=False)) == "stopped"

        assert labels_of(box.cluster.get(theirs))[ENFORCE_LABEL] == "privileged"
        trial.stack.assert_no_changes()
        trial.reach(None)


def test_runs_that_were_refused_or_held_back_leave_nothing_to_undo(box, stack, tmp_path):
    """Preflight has noted what they meant to do, and none of it happened."""
    before, charts = box.inventory(), count()
    rule = Kind("nfd.k8s-sigs.io", "NodeFeatureRule", "v1alpha1").named("rule")
    immutable = kinds.RUNTIME_CLASS.named("immutable")

    def configure(secret, handler):
        rules = [{"name": "rule", "labelsTemplate": "from={{ .Values.token }}"}]
        manifests = [rule.kind.new(rule.name, spec={"rules": rules}), immutable.kind.new("immutable", handler=handler)]
        files = {"templates/extras.yaml": yaml.safe_dump_all(manifests)}
        stack.configure({"nfd": variant("nfd", tmp_path / f"chart-{next(charts)}", files=files)})
        stack.pulumi("config", "set", "--secret", "--path", "gpu-lifecycle:addons.nfd.values.token", secret).ok()
        return stack

    configure("first-secret", "old").up().ok()
    edited = [{"name": "edited", "labelsTemplate": "from=first-secret"}]
    box.patch(rule, {"spec": {"rules": edited}})
    configure("second-secret", "old").up().refused("live-edits")
    assert configure("first-secret", "old").up().ok().logged("restore") == []
    assert box.cluster.get(rule)["spec"]["rules"] == edited

    uid = uid_of(box.cluster.get(immutable))
    configure("first-secret", "new")
    for _ in range(2):
        stack.up("--exclude", "**::RuntimeClass.node.k8s.io/immutable").ok()
        assert uid_of(box.cluster.get(immutable)) == uid
    assert stack.up().ok().logged("reap") == []
    assert box.cluster.get(immutable)["handler"] == "new"
    stack.assert_no_changes()
    stack.destroy().ok()
    box.assert_as_before(before)
