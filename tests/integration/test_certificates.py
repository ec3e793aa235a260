"""Bad certificates, as a real API server meets them. The backends are this process's own TLS servers."""

import base64
import json
import tempfile
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme

from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.diagnose import diagnose
from gpu_lifecycle.doctor.diagnosis import Criteria
from gpu_lifecycle.install import registrations
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Refused
from gpu_lifecycle.model.objects import Kind, Ref, holds
from gpu_lifecycle.sandbox.controlplane import ControlPlane
from gpu_lifecycle.sandbox.egress import Egress
from gpu_lifecycle.sandbox.programs.serving import ServingProgram
from gpu_lifecycle.toolchain.tools import KUBERNETES
from tests.fake import addons
from tests.support import objects
from tests.support.admin import Admin, findings, our_command, steps
from tests.support.clusters import Box, eventually

pytestmark = pytest.mark.long
CA, NOW, DAY = trustme.CA(), datetime.now(UTC), timedelta(days=1)
FAULTS = {
    "has expired": lambda host: CA.issue_cert(host, not_before=NOW - 2 * DAY, not_after=NOW - DAY),
    "is not yet valid": lambda host: CA.issue_cert(host, not_before=NOW + DAY),
    "is of another CA": lambda host: trustme.CA().issue_cert(host),
    "is for another name": lambda host: CA.issue_cert("elsewhere.example.com"),
}


def encoded(pem):
    return base64.b64encode(pem.bytes()).decode()


class Backends:
    """A control plane with no nodes, whose Services lead to servers with the certificates that a test chooses."""

    def __init__(self, folder, egress):
        self.box, self.made, self._servers = Box(folder), [], {}
        egress.route = lambda address, port: address in self._servers and self._servers[address].loopback_port(port)

    def create(self, obj):
        self.made.append(Ref.of(self.box.create(obj)))
        return self.made[-1]

    def serve(self, issue):
        """Returns the `clientConfig`. A Deployment mounts the certificate, as one of cert-manager's would be."""
        name = f"backend-{len(self._servers)}"
        leaf = issue(f"{name}.default.svc")
        address = self.box.create(addons.service(name, "default", name))["spec"]["clusterIP"]
        world = SimpleNamespace(authority=SimpleNamespace(issue_cert=lambda host: leaf))
        self._servers[address] = ServingProgram(world, objects.pod(name, nodeName="none"))
        ready = {"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}], "ports": [{"port": 443}]}
        labels = {"kubernetes.io/service-name": name}
        self.create(kinds.ENDPOINT_SLICE.new(name, "default", metadata={"labels": labels}, **ready))
        self.create(kinds.SECRET.new(name, "default", data={"tls.crt": encoded(leaf.cert_chain_pems[0])}))
        volumes = [{"name": "tls", "secret": {"secretName": name}}]
        self.create(objects.workload(kinds.DEPLOYMENT, name, volumes=volumes))
        return {"service": {"name": name, "namespace": "default"}, "caBundle": encoded(CA.cert_pem)}

    def webhook(self, client, resource="configmaps", **more):
        name = client["service"]["name"]
        configuration = addons.webhooks(kinds.VALIDATING_WEBHOOKS, name, (name, "default"), ("", [resource]))
        selector = {"matchLabels": {"guarded-by": name}}
        configuration["webhooks"][0] |= {"clientConfig": client, "objectSelector": selector, **more}
        return self.create(configuration)

    def problems(self, **criteria):
        found = diagnose(Snapshot(self.box.cluster), Criteria(**criteria))
        return {each.finding.objects: each for each in found if each.finding.id == "bad-certificate"}

    def stop(self):
        for server in self._servers.values():
            server.stop()


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plane")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, Egress(Path(scratch) / "egress") as egress:
        control, backends = ControlPlane(folder, Path(scratch) / "egress", KUBERNETES), Backends(folder, egress)
        try:
            control.start()
            yield backends
        finally:
            control.stop()
            backends.stop()
            egress.shutdown()


@pytest.fixture
def backends(plane):
    yield plane
    plane.box.remove(*reversed(plane.made))
    plane.made.clear()


def called(backends, *configurations, **criteria):
    """The findings, once the API server has taken these configurations up."""

    def proven():
        found = backends.problems(**criteria)
        return all((ref,) in found and found[ref,].finding.blocks for ref in configurations) and found

    return eventually("the webhooks to be called", proven, 30)


def test_each_fault_is_named_whether_the_webhook_fails_closed_or_open(backends):
    closed = {fault: backends.webhook(backends.serve(issue)) for fault, issue in FAULTS.items()}
    ignored = {f: backends.webhook(backends.serve(issue), failurePolicy="Ignore") for f, issue in FAULTS.items()}
    for policy in ("Fail", "Ignore"):
        backends.webhook(backends.serve(CA.issue_cert), failurePolicy=policy)

    found = called(backends, *closed.values())

    assert found.keys() == {(ref,) for ref in (*closed.values(), *ignored.values())}
    for fault in FAULTS:
        blocker, warning = found[closed[fault],].finding, found[ignored[fault],].finding
        assert f"webhook {closed[fault].name}.example.com {fault}" in blocker.summary and "x509" in blocker.cause
        assert fault in warning.summary and "Secret default/backend-" in warning.cause and not warning.blocks


def test_a_webhook_for_a_kind_that_cannot_be_made_up_is_reached_by_an_update(backends):
    client = backends.serve(FAULTS["has expired"])
    guarded = addons.service("guarded", "default", "none")
    guarded["metadata"]["labels"] = {"guarded-by": client["service"]["name"]}
    backends.create(guarded)
    ref = backends.webhook(client, "services")

    assert "x509" in called(backends, ref)[ref,].finding.cause


def test_a_missing_or_expired_ca_is_named_and_a_new_webhook_is_given_time(backends):
    old = encoded(FAULTS["has expired"]("old-ca").cert_chain_pems[0])
    both = base64.b64encode(base64.b64decode(old) + CA.cert_pem.bytes()).decode()
    missing, expired, _ = (
        backends.webhook(backends.serve(CA.issue_cert) | {"caBundle": bundle}) for bundle in (None, old, both)
    )

    late, early = called(backends, missing, expired, stuck_after=0), backends.problems()

    assert early.keys() == late.keys() == {(missing,), (expired,)}
    assert "no CA in `caBundle` is valid" in early[expired,].finding.summary and early[expired,].finding.blocks
    assert "holds no CA" in late[missing,].finding.summary and late[missing,].finding.blocks
    assert not early[missing,].finding.blocks


@pytest.mark.parametrize("fault", ["has expired", ""])
def test_converters_and_apiservices_are_judged_too(backends, fault):
    client, group = backends.serve(FAULTS.get(fault, CA.issue_cert)), f"{len(fault)}.example.com"
    kind = Kind(f"widgets{group}", "Widget", "v2")
    crd = addons.crd(kind, versions=("v1", "v2"), converter=("", ""))
    crd["spec"]["conversion"]["webhook"]["clientConfig"] = client
    api = objects.api_service(f"metrics{group}", "", "")
    api["spec"] |= {**client, "insecureSkipTLSVerify": False}
    made = backends.create(crd), backends.create(api)
    eventually("its kind", lambda: backends.box.accepts(kind.new("one")))
    eventually("the API", lambda: holds(backends.box.cluster.get(made[1]), "Available"))

    found = backends.problems()

    assert found.keys() == ({(ref,) for ref in made} if fault else set())
    for problem in found.values():
        assert problem.finding.blocks and fault in problem.finding.summary and "x509" in problem.finding.cause
    backends.box.patch(made[0], {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


def test_repair_leaves_it_and_a_bundle_keeps_it(backends, tmp_path):
    admin, ref = Admin(backends.box, tmp_path), backends.webhook(backends.serve(FAULTS["has expired"]))
    called(backends, ref)

    with admin.no_writes():
        repair = admin.repair("--abandon", "default", "--target", f"service/default/{ref.name}")
        admin.cli("bundle", "--to", "new.zip")
    with zipfile.ZipFile(tmp_path / "new.zip") as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        manifest = json.loads(new.read("bundle.json"))
        manifest["answers"] = {key: file for key, file in manifest["answers"].items() if not key.startswith("probes/")}
        old.writestr("bundle.json", json.dumps(manifest))
        for member in manifest["answers"].values():
            old.writestr(member, new.read(member))
    offline, older = (
        our_command(tmp_path, "doctor", "--bundle", name, "-o", "json") for name in ("new.zip", "old.zip")
    )

    (finding,) = findings(repair, "bad-certificate", "blocker")
    assert repair.code == 3 and steps(repair) == []
    assert [each["summary"] for each in findings(offline)] == [finding["summary"]]
    assert findings(older.ok()) == [] and older.json["complete"]


def test_the_wait_for_a_webhook_gives_up_on_a_certificate_that_stays_bad(backends, monkeypatch):
    monkeypatch.setattr(registrations, "INJECTION_SECONDS", 0.5)
    ref = backends.webhook(backends.serve(FAULTS["is of another CA"]))
    probe = kinds.CONFIG_MAP.new("probe", "default", metadata={"labels": {"guarded-by": ref.name}})
    called(backends, ref)

    with pytest.raises(Refused, match=f"webhook {ref.name}.example.com is of another CA"):
        registrations.await_answer(
            ref, "to answer", lambda: registrations.silence(backends.box.cluster, ref, probe), 60
        )
