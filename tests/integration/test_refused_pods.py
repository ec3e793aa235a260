"""Refused pods on a real API server that limits the critical priority classes as GKE does."""

import json

import pytest

from gpu_lifecycle.catalog.nvidia import CLUSTER_POLICY, DRIVER
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import load_file_credentials
from gpu_lifecycle.cluster.transport import Transport
from gpu_lifecycle.install.admission import refused_workloads
from gpu_lifecycle.install.planned_pods import PlannedPods
from gpu_lifecycle.install.priorities import quota_for
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig
from gpu_lifecycle.sandbox.supervisor import Options
from tests.support import objects
from tests.support.admin import Admin, findings, our_command
from tests.support.clusters import eventually
from tests.support.policies import CRITICAL, pod_policy

pytestmark = pytest.mark.long
NO_DAEMONS = "!has(object.metadata.ownerReferences) || object.metadata.ownerReferences[0].kind != 'DaemonSet'"


@pytest.fixture(scope="module")
def gke(pool):
    lease = pool.take(Options(limited_priority_classes=CRITICAL))
    lease[0].create(quota_for("kube-system", CRITICAL))
    yield lease[0]
    pool.give_back(lease)


@pytest.fixture
def admin(gke, tmp_path):
    return Admin(gke, tmp_path)


@pytest.fixture
def home(admin, request):
    return admin.namespace(f"team-{abs(hash(request.node.name))}").name


def agent(namespace, kind=kinds.DAEMON_SET, **spec):
    return objects.workload(kind, "agent", namespace, **spec)


def reader(admin, name):
    limited = admin.limited(name, {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]})
    cluster = Cluster(Transport(lambda: load_file_credentials(str(limited.kubeconfig), admin.box.context)))
    eventually("the role", lambda: cluster.may("list", kinds.POD.named("")))
    return cluster


def planned(cluster, obj, home, *coming):
    return PlannedPods(cluster, coming).findings([obj], home)


@pytest.mark.parametrize("reason", ["Invalid", "Forbidden", "RequestEntityTooLarge"])
def test_a_policys_denial_is_read_whatever_its_status(admin, home, reason):
    with pod_policy(admin.box, "no-agents", home, NO_DAEMONS, reason):
        (finding,) = planned(admin.cluster, agent(home), home)

        assert planned(admin.cluster, agent(home, kinds.DEPLOYMENT), home) == []

    assert finding.blocks and finding.objects == (Ref.of(agent(home)),)
    assert finding.cause.startswith("ValidatingAdmissionPolicy 'no-agents'") and "not on this cluster" in finding.cause
    assert f"ValidatingAdmissionPolicy no-agents exempt {home}" in finding.fix


def test_doctor_and_verify_name_the_daemonset_and_the_policy(admin, home):
    controller = objects.workload(kinds.DEPLOYMENT, "gpu-operator", home)
    controller["spec"]["template"]["spec"]["containers"][0]["command"] = ["gpu-operator"]
    with pod_policy(admin.box, "no-agents", home, NO_DAEMONS):
        made = [Ref.of(admin.box.create(obj)) for obj in (agent(home), controller)]
        admin.await_controllers(home)
        with admin.no_writes():
            (finding,) = findings(admin.doctor("-n", home), "pods-refused", "blocker")
            rows = findings(admin.cli("verify", "-o", "json"), "verify-pods")
            (row,) = (each for each in rows if each["objects"] == finding["objects"])
            admin.cli("bundle", "--to", "bundle.zip")
        offline = findings(our_command(admin.folder, "doctor", "--bundle", "bundle.zip", "-o", "json"))
        admin.box.remove(*made)

    assert list(map(Ref.from_json, finding["objects"])) == made[:1] and "'no-agents'" in finding["cause"]
    assert str(made[0]) in row["cause"] and "'no-agents'" in row["cause"] and row["fix"] == finding["fix"]
    assert finding in offline


@pytest.mark.parametrize("kind", kinds.LONG_RUNNING, ids=lambda kind: kind.name)
def test_the_controllers_report_shows_what_a_dry_run_cannot(admin, home, kind):
    """The policy spares administrators, and a reader may make no dry run at all."""
    with pod_policy(admin.box, "admins-only", home, "request.userInfo.username == 'admin'"):
        ref = Ref.of(admin.box.create(agent(home, kind)))
        (finding,) = eventually("the refusal", lambda: refused_workloads(admin.cluster, home))

        assert refused_workloads(reader(admin, home), home) == [finding]

    assert finding.blocks and finding.objects == (ref,)
    assert finding.cause.startswith("ValidatingAdmissionPolicy 'admins-only'")
    eventually("its pods", lambda: refused_workloads(admin.cluster, home) == [])


def test_a_rollout_whose_new_pods_are_refused_is_found_behind_the_old_ones(admin, home):
    ref = Ref.of(admin.box.create(agent(home, kinds.DEPLOYMENT)))
    admin.await_controllers(home)
    assert refused_workloads(admin.cluster, home) == []

    admin.box.patch(ref, {"spec": {"template": {"spec": {"priorityClassName": "urgent"}}}})

    (finding,) = eventually("the refusal", lambda: refused_workloads(admin.cluster, home))
    assert finding.blocks and "Create the PriorityClass urgent" in finding.fix


def test_a_statefulsets_claims_do_not_make_its_pod_invalid(admin, home):
    stateful = agent(home, kinds.STATEFUL_SET)
    stateful["spec"]["volumeClaimTemplates"] = [objects.claim("data", home)]
    stateful["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]

    assert planned(admin.cluster, stateful, home) == []


def test_a_policy_that_may_spare_what_the_run_brings_is_not_judged_ahead(admin, home):
    account, workload = kinds.SERVICE_ACCOUNT.new("trusted", home), agent(home, serviceAccountName="trusted")

    with pod_policy(admin.box, "by-account", home, "object.spec.serviceAccountName == 'trusted'"):
        assert planned(admin.cluster, workload, home, account) == []
    with pod_policy(admin.box, "no-agents", home, NO_DAEMONS):
        assert [each.blocks for each in planned(admin.cluster, workload, home, account)] == [True]
    assert "Create the ServiceAccount" in planned(admin.cluster, workload, home)[0].fix


@pytest.mark.parametrize(
    ("obj", "barred"),
    [
        (agent("absent", priorityClassName="system-cluster-critical"), "system-cluster-critical"),
        (CLUSTER_POLICY.new("cluster-policy", spec={}), "system-node-critical"),
        (DRIVER.new("default", spec={"priorityClassName": "system-cluster-critical"}), "system-cluster-critical"),
        (agent("absent"), ""),
        (agent("kube-system", priorityClassName="system-node-critical"), ""),
    ],
)
def test_a_barred_priority_class_is_named_before_its_namespace_exists(admin, obj, barred):
    found = planned(admin.cluster, obj, "absent")

    assert [(each.blocks, each.objects) for each in found] == ([(True, (Ref.of(obj),))] if barred else [])
    for finding in found:
        cure = json.loads(finding.fix[finding.fix.index("{") :])
        assert barred in finding.summary and "insufficient quota" in finding.cause
        assert planned(admin.cluster, obj, "absent", cure) == []
        assert planned(admin.cluster, obj, "absent", quota_for("absent", ["other"]), quota_for("b", CRITICAL)) == found


def test_an_ordinary_priority_class_needs_no_quota_but_must_exist(admin):
    policy = CLUSTER_POLICY.new("cluster-policy", spec={"daemonsets": {"priorityClassName": "gpus"}})
    priority = kinds.PRIORITY_CLASS.new("gpus", value=1000)

    assert "Create the PriorityClass gpus" in planned(admin.cluster, policy, "absent")[0].fix
    assert planned(admin.cluster, policy, "absent", priority) == []
    admin.box.create(priority)
    eventually("the class", lambda: planned(admin.cluster, policy, "absent") == [])


def test_a_reader_is_warned_of_the_bar_and_not_stopped(admin, home):
    found = planned(reader(admin, home), agent(home, priorityClassName="system-node-critical"), home)

    assert [(each.id, each.blocks) for each in found] == [("pods-refused", False)]


def test_the_quota_that_doctor_shows_cures_a_live_daemonset(admin, home):
    ref = Ref.of(admin.box.create(agent(home, priorityClassName="system-node-critical")))
    (finding,) = findings(admin.doctor("-n", home), "pods-refused", "blocker")

    admin.box.create(json.loads(finding["fix"][finding["fix"].index("{") :]))

    eventually("its pods", lambda: dig(admin.cluster.get(ref), "status", "currentNumberScheduled"))
    assert planned(admin.cluster, agent(home, priorityClassName="system-node-critical"), home) == []
