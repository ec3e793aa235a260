"""`up` names a refusal of its pods, or a bad certificate, and does not wait out its timeout."""

import pytest

from gpu_lifecycle.install.admission import refused_workloads
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, owners_of, uid_of
from tests.decisions.scenes import AN_HOUR, no_writes
from tests.fake import addons, api, world
from tests.fake.statuses import StatusError
from tests.fake.store import Store
from tests.support import objects
from tests.support.admin import findings

POLICY = "ValidatingAdmissionPolicy 'no-agents' with binding 'everywhere' denied request: no"
WEBHOOK = 'admission webhook "gate.example.com" denied the request: no'
EXPIRED = "tls: failed to verify certificate: x509: certificate has expired or is not yet valid: it is after 2020"


@pytest.fixture
def refuse(monkeypatch):
    """Refuses the requests for pods whose owner `chooses` picks."""

    def set_up(code, message, chooses=lambda owner: owner["kind"] == "DaemonSet"):
        def admit(store, operation, served, subresource, obj):
            if operation == "CREATE" and served.kind == kinds.POD and any(map(chooses, owners_of(obj))):
                raise StatusError(code, "", message)

        monkeypatch.setattr(api, "admit", admit)

    return set_up


@pytest.fixture
def no_pods(monkeypatch):
    idle = (world._make_pods, world._make_daemons, world._roll_deployments)
    monkeypatch.setattr(world, "_CONTROLLERS", [each for each in world._CONTROLLERS if each[1] not in idle])


@pytest.mark.parametrize(("code", "message"), [(422, POLICY), (401, POLICY), (500, "nein")])
def test_a_refusal_in_a_namespace_that_exists_comes_before_the_first_write(fake, fake_stack, refuse, code, message):
    refuse(code, message)

    with no_writes(fake):
        result = fake_stack.configure({"csi-nfs": addons.csi_nfs()}).up()

    result.refused("pods-refused", "DaemonSet kube-system/csi-nfs-node", message)


@pytest.mark.parametrize(("code", "message"), [(422, POLICY), (400, WEBHOOK), (401, WEBHOOK), (503, WEBHOOK)])
def test_a_first_install_stops_before_its_workloads_and_can_be_destroyed(fake, fake_stack, refuse, code, message):
    before = fake.inventory()
    refuse(code, message)

    fake_stack.configure({"nfd": addons.nfd()}).up().refused("pods-refused", "/nfd-worker", message)

    assert fake.clock.elapsed < 30 and fake.all(kinds.DAEMON_SET) == fake.all(kinds.DEPLOYMENT) == []
    fake_stack.destroy().ok()
    assert fake.inventory() == before
    fake_stack.up(allow="pods-refused").ok()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (403, 'pods is forbidden: User "reader" cannot create resource "pods"'),
        (503, "the server is currently unable to handle the request"),
        (500, "etcdserver: request timed out"),
        (500, 'Internal error occurred: failed calling webhook "a.example.com": connection refused'),
    ],
)
def test_an_answer_that_is_no_verdict_on_the_pod_stops_nothing(fake_stack, refuse, code, message):
    refuse(code, message)

    assert "pods-refused" not in fake_stack.configure({"nfd": addons.nfd()}).up().ok().text


def test_a_webhook_that_looks_for_the_made_up_owner_stops_nothing(fake_stack, refuse):
    missing = f'{WEBHOOK} owner: replicasets.apps "nfd-master-dry-run" not found'
    refuse(403, missing, lambda owner: owner["kind"] == "ReplicaSet" and owner["controller"])

    assert "pods-refused" not in fake_stack.configure({"nfd": addons.nfd()}).up().ok().text


@pytest.mark.parametrize(("age", "expected"), [(10, [True]), (600, [False]), (AN_HOUR, [])])
def test_a_refusal_that_a_dry_run_no_longer_meets_fades(fake, no_pods, age, expected):
    agent = fake.create(kinds.NAMESPACE.new("gpus"), objects.workload(kinds.DAEMON_SET, "agent", "gpus"))
    subject = {"kind": "DaemonSet", "name": "agent", "uid": uid_of(agent)}
    report = {"reason": "FailedCreate", "message": f'Error creating: pods "agent-x" is forbidden: {POLICY}'}
    fake.create(kinds.EVENT.new("agent.1", "gpus", involvedObject=subject, lastTimestamp=fake.clock.stamp(), **report))
    fake.clock.sleep(age)

    found = refused_workloads(fake.cluster, "gpus")

    assert [(each.cause, each.blocks) for each in found] == [(POLICY, blocks) for blocks in expected]


def test_a_refusal_of_the_operands_ends_the_last_wait_early(fake, fake_stack, refuse, monkeypatch):
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    refuse(422, POLICY, lambda owner: owner["name"].startswith("nvidia-"))
    monkeypatch.setattr(world, "_CONTROLLERS", [each for each in world._CONTROLLERS if each[1] != world._make_daemons])

    result = fake_stack.configure({"nfd": addons.nfd(), "nvidia": addons.nvidia()}).up()

    result.refused("pods-refused", "DaemonSet gpu-operator/nvidia-device-plugin-daemonset", "no-agents")
    assert fake.clock.elapsed < 60


def test_others_workloads_in_a_shared_namespace_do_not_stop_a_stack(fake, no_pods, refuse):
    refuse(422, POLICY)
    fake.create(objects.workload(kinds.DAEMON_SET, "theirs", "kube-system"))

    assert refused_workloads(fake.cluster, "kube-system") == []
    assert len(findings(fake.cli("doctor", "-o", "json"), "pods-refused")) == 1


def test_doctor_says_when_nothing_makes_an_addons_pods(fake, no_pods):
    fake.kubectl_apply(addons.nfd())
    assert findings(fake.cli("doctor", "-o", "json"), "pods-missing") == []

    fake.clock.sleep(AN_HOUR)
    fake.patch(kinds.DEPLOYMENT.named("nfd-master", "node-feature-discovery"), {"spec": {"paused": True}})

    paused, unseen = findings(fake.cli("doctor", "-o", "json"), "pods-missing", "warning")
    assert "paused" in paused["cause"] and "kube-controller-manager" in unseen["fix"]


def test_what_pods_need_in_objects_comes_before_the_workloads_and_goes_after(fake, fake_stack):
    home = "node-feature-discovery"
    needed = [
        kinds.SECRET.new("login", home),
        kinds.CONFIG_MAP.new("rules", home),
        kinds.SERVICE_ACCOUNT.new("a", home),
    ]
    token = kinds.SECRET.new("token", home, type="kubernetes.io/service-account-token")
    fake_stack.configure({"nfd": {"manifests": addons.nfd(), "objects": [token, *needed]}}).up().ok()
    fake_stack.destroy().ok()

    for verb, step in (("apply", 1), ("delete", -1)):
        order = [write.ref for write in fake.writes() if write.verb == verb][::step]
        worker = order.index(kinds.DAEMON_SET.named("nfd-worker", home))
        assert max(order.index(Ref.of(obj)) for obj in needed) < worker < order.index(Ref.of(token))


def fail_calls(fake, monkeypatch, seconds, error=EXPIRED):
    sound, end = Store.silence_of, fake.clock.elapsed + seconds
    monkeypatch.setattr(Store, "silence_of", lambda *call: sound(*call) or (error if fake.clock.elapsed < end else ""))


def test_up_gives_up_early_on_a_bad_certificate_and_takes_its_webhook_back(fake, fake_stack, monkeypatch):
    fail_calls(fake, monkeypatch, AN_HOUR)
    kueue = [obj for obj in addons.kueue() if obj["kind"] != "MutatingWebhookConfiguration"]
    for crd in kinds.CRD.among(kueue):
        crd["spec"].pop("conversion", None)

    fake_stack.configure({"kueue": kueue}).up().refused("bad-certificate", "configuration.example.com has expired")

    assert 120 <= fake.clock.elapsed < 140 and fake.all(kinds.VALIDATING_WEBHOOKS) == []


def test_up_waits_for_an_injection_that_is_under_way(fake, fake_stack, monkeypatch):
    fail_calls(fake, monkeypatch, 100)

    fake_stack.configure({"kueue": addons.kueue()}).up().ok()

    assert fake.clock.elapsed >= 100


def test_verify_names_the_certificates_fault(fake, monkeypatch):
    fake.kubectl_apply(addons.kueue())
    assert findings(fake.cli("verify", "-o", "json"), "verify-webhook") == []

    fail_calls(fake, monkeypatch, AN_HOUR)

    (finding,) = findings(fake.cli("verify", "-o", "json"), "verify-webhook", "blocker")
    assert len(finding["objects"]) == 2 and "has expired" in finding["cause"] and "renew" in finding["fix"]


def test_verify_judges_someone_elses_certificate_as_doctor_does(fake, monkeypatch):
    hooks = addons.webhooks(kinds.VALIDATING_WEBHOOKS, "gate", ("gate", "default"), ("", ["configmaps"]))
    fake.create(objects.workload(kinds.DEPLOYMENT, "gate"), addons.service("gate", "default", "gate"), hooks)
    fail_calls(fake, monkeypatch, AN_HOUR)

    (finding,) = findings(fake.cli("verify", "-o", "json"), "verify-webhook")

    (doctors,) = findings(fake.cli("doctor", "-o", "json"), "bad-certificate")
    assert finding["severity"] == doctors["severity"] and "gate.example.com has expired" in finding["cause"]


def test_doctor_tells_a_call_that_times_out_from_a_bad_certificate(fake, monkeypatch):
    fake.kubectl_apply(addons.kueue())
    assert findings(fake.cli("doctor", "-o", "json")) == []

    fail_calls(fake, monkeypatch, AN_HOUR, "context deadline exceeded")

    assert [each["id"] for each in findings(fake.cli("doctor", "-o", "json"))] == ["backend-unreachable"]


def test_pods_refused_for_a_dead_webhook_are_its_symptom(fake, no_pods):
    fake.create(addons.webhooks(kinds.MUTATING_WEBHOOKS, "inject", ("gone", "default"), ("", ["pods"])))
    fake.create(objects.workload(kinds.DAEMON_SET, "agent"))

    assert [each["id"] for each in findings(fake.cli("doctor", "-o", "json"))] == ["dead-webhook"]
