"""Outages that `doctor` and `verify` both report, and that `repair` leaves alone."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from tests.decisions import charts
from tests.decisions.nvidia_scenes import NODE, POLICY, label, named, nvidia_with
from tests.decisions.scenes import AN_HOUR, lists, no_writes
from tests.fake import addons
from tests.fake.store import Store
from tests.support import objects
from tests.support.admin import blockers, findings, our_command

KUEUE = kinds.DEPLOYMENT.named("kueue-controller-manager", "kueue-system")
OPERATOR = kinds.DEPLOYMENT.named("gpu-operator", "gpu-operator")
MIG = "nvidia.com/mig.config"


@pytest.fixture
def installed(fake, fake_stack):
    fake_stack.configure({**nvidia_with(), "kueue": addons.kueue()}).up().ok()
    assert diagnosed(fake) == {}


def diagnosed(fake):
    """Return `doctor`'s findings, once `verify` has been seen to give each of them and the same exit code."""
    with no_writes(fake):
        doctor, verify = (fake.cli(command, "-o", "json") for command in ("doctor", "verify"))
    assert doctor.code == verify.code == (3 if blockers(doctor) else 0)
    assert len(findings(doctor, severity="blocker")) == len(findings(verify, severity="blocker"))
    for finding in findings(doctor):
        (row,) = (each for each in findings(verify) if f"[{finding['id']}] {finding['summary']}" in each["cause"])
        assert finding["cause"] in row["cause"] and (row["fix"], row["objects"]) == (finding["fix"], finding["objects"])
    return {each["id"]: each for each in findings(doctor)}


def behind_the_controllers(fake, ref, changes):
    fake.store.patch(ref, changes)
    fake.store.dirty.clear()


@pytest.mark.parametrize(
    ("changes", "finding_id", "cause"),
    [
        (
            {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"}}},
            "driver-upgrade-failed",
            "upgrade-failed",
        ),
        ({"metadata": {"labels": {MIG: "all-1g.10gb", f"{MIG}.state": "failed"}}}, "mig-config-failed", "'failed'"),
        ({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}, "too-few-gpus", "has 7 of 8 nvidia.com/gpu"),
        ({"metadata": {"labels": {"nvidia.com/gpu.count": "9"}}}, "too-few-gpus", "has 8 of 9 nvidia.com/gpu"),
        ({"spec": {"unschedulable": True}}, "no-usable-gpu", "is cordoned"),
    ],
)
def test_an_incident_fails_both_commands_and_no_repair(fake, installed, changes, finding_id, cause):
    behind_the_controllers(fake, NODE, changes)

    (finding,) = diagnosed(fake).values()

    assert (finding["id"], finding["severity"], named(finding)) == (finding_id, "blocker", [NODE.name])
    assert cause in finding["cause"]
    with no_writes(fake):
        assert findings(fake.cli("repair", "--yes", "-o", "json").ok()) == []


def test_an_incident_does_not_stop_up_and_is_in_a_bundle(fake, fake_stack, installed, tmp_path):
    label(fake, NODE, {f"{MIG}.state": "failed"}, "nvidia-mig-manager")
    fake_stack.up().ok()
    fake.delete(OPERATOR)

    fake.cli("bundle", "--to", tmp_path / "case.zip").ok()

    offline = our_command(tmp_path, "doctor", "--bundle", "case.zip", "-o", "json")
    assert blockers(offline) == sorted(diagnosed(fake)) == ["mig-config-failed", "missing-controller"]
    assert offline.json["complete"]


def test_many_nodes_make_one_finding_one_row_and_no_more_requests(fake, installed):
    def requests():
        before = len(fake.api.requests)
        fake.cli("doctor")
        return len(fake.api.requests) - before

    behind_the_controllers(fake, NODE, {"status": {"allocatable": {"nvidia.com/gpu": "7"}}})
    few, model = requests(), fake.get(NODE)
    for index in range(60):
        status = {**model["status"], "allocatable": {"nvidia.com/gpu": str(6 + index % 3)}}
        fake.store.create(kinds.NODE.new(f"n{index}", metadata={"labels": model["metadata"]["labels"]}, status=status))
    fake.store.dirty.clear()

    finding = diagnosed(fake)["too-few-gpus"]

    assert finding["summary"].endswith("on 41 nodes") and len(finding["objects"]) == 41
    assert requests() <= few + 2  # Which check lists a kind first decides whether another needs its own list.
    rows = [row for row in fake.cli("verify", "-o", "json").json["checks"] if row["check"] == "gpus"]
    assert [(row["subject"], row["status"]) for row in rows] == [("20 nodes (nvidia)", "ok"), ("nvidia", "failed")]


@pytest.mark.parametrize(("addon", "controller"), [("kueue", KUEUE), ("nvidia", OPERATOR)])
def test_a_stacks_deleted_controller_is_missed_until_up_brings_it_back(fake, fake_stack, installed, addon, controller):
    fake.delete(controller)
    assert diagnosed(fake)["missing-controller"]["addon"] == addon

    fake_stack.up().ok()

    assert diagnosed(fake) == {}


def test_kueue_is_still_missed_once_its_webhooks_are_gone(fake, installed):
    fake.delete(KUEUE, *(Ref.of(obj) for kind in kinds.WEBHOOKS for obj in fake.all(kind)))

    assert diagnosed(fake)["missing-controller"]["severity"] == "blocker"


def test_the_controller_of_any_chart_is_missed(fake, fake_stack):
    fake_stack.configure({**nvidia_with(), "widgets": {"manifests": charts.widgets()}}).up().ok()
    assert diagnosed(fake) == {}

    fake.delete(charts.CONTROLLER)

    assert diagnosed(fake)["missing-controller"]["addon"] == "widgets"


def test_one_of_several_controllers_is_missed_and_a_service_for_others_pods_is_not(fake, fake_stack):
    helper = kinds.DEPLOYMENT.named("helper", charts.HOME)
    more = [
        kinds.SERVICE_ACCOUNT.new("helper", charts.HOME, metadata={"labels": {"app": "helper"}}),
        kinds.SERVICE_ACCOUNT.new("for-operands", charts.HOME),
        objects.workload(helper.kind, helper.name, helper.namespace, serviceAccountName="helper"),
        *(addons.service(name, charts.HOME, name) for name in ("helper", "scraped")),
    ]
    fake_stack.configure({**nvidia_with(), "widgets": {"manifests": [*charts.widgets(), *more]}}).up().ok()
    assert diagnosed(fake) == {}

    fake.delete(helper)

    assert named(diagnosed(fake)["missing-controller"]) == ["helper"]


def test_a_helm_releases_deleted_controller_is_named(fake, fake_stack):
    fake_stack.configure(nvidia_with()).up().ok()
    fake.helm_install(addons.kueue(), "kueue", "kueue-system")
    assert diagnosed(fake) == {}

    fake.delete(KUEUE)

    finding = diagnosed(fake)["missing-controller"]
    assert finding["objects"] == [KUEUE.to_json()] and "helm upgrade" in finding["fix"]


def test_an_operator_from_plain_manifests_is_missed_by_its_operands(fake):
    fake.kubectl_apply([*addons.nfd(), *addons.nvidia()])
    assert diagnosed(fake) == {}

    fake.delete(OPERATOR)
    fake.clock.elapsed += AN_HOUR  # Its Lease runs out.

    assert "cluster-policy still has operands" in diagnosed(fake)["missing-controller"]["cause"]


def test_a_destroyed_stack_misses_nothing(fake, fake_stack, installed):
    fake_stack.destroy().ok()

    assert findings(fake.cli("doctor", "-o", "json")) == []


def test_an_operator_whose_cluster_policy_was_deleted(fake, installed):
    fake.delete(POLICY)
    assert "Create a ClusterPolicy" in diagnosed(fake)["no-usable-gpu"]["fix"]


def test_an_operator_with_no_gpu_node_is_a_warning_that_verify_shows_too(fake, installed):
    fake.delete(NODE)

    (finding,) = findings(fake.cli("doctor", "-o", "json").ok())

    assert (finding["id"], finding["severity"], named(finding)) == ("no-usable-gpu", "warning", [POLICY.name])
    fake.cli("verify").fails(finding["summary"], code=3)


def test_an_operator_that_is_scaled_to_zero(fake, installed):
    fake.patch(OPERATOR, {"spec": {"replicas": 0}})

    assert named(diagnosed(fake)["controller-scaled-down"]) == [OPERATOR.name]


def test_a_webhook_whose_ready_pods_refuse_the_connection(fake, installed, monkeypatch):
    monkeypatch.setattr(Store, "silence_of", lambda *call: "dial tcp 10.0.0.7:9443: connect: connection refused")

    (finding,) = diagnosed(fake).values()

    assert finding["id"] == "backend-silent" and "connection refused" in finding["cause"]


def test_queues_block_only_when_none_is_active(fake, installed):
    def hold(name):
        idle = [{"type": "Active", "status": "False", "reason": "Stopped"}]
        behind_the_controllers(fake, queues[name], {"status": {"conditions": idle}})
        return diagnosed(fake)["inactive-queue"]

    fake.create(objects.flavor("plain"))
    queues = {name: Ref.of(fake.create(objects.cluster_queue(name, "plain"))) for name in "ab"}
    for queue in queues.values():
        behind_the_controllers(fake, queue, {"status": {"conditions": [{"type": "Active", "status": "True"}]}})

    assert [hold(name)["severity"] for name in "ab"] == ["warning", "blocker"]


def test_verify_fails_where_it_cannot_read_the_nodes(fake, installed):
    fake.fail("403", when=lists("nodes"), for_good=True)

    assert not fake.cli("doctor", "-o", "json").json["complete"]
    fake.cli("verify").fails("[unchecked]", "Run as a user with permission to read it", code=3)
