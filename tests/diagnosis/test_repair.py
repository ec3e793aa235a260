"""What `doctor` and `repair` promise whatever the wedge, shown on wedges of owners that the catalog does not know."""

import itertools
import subprocess
import sys

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of
from tests.support import objects
from tests.support.admin import blockers, findings, steps
from tests.support.clusters import eventually
from tests.support.front import fronted

READ = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}
MANAGED = "kueue.x-k8s.io/managed"
NAMED = ("--target", "service/lost/gone")


@pytest.fixture
def dead(guest):
    """It is seconds old, so its Service may be still to come, and a repair needs NAMED."""
    ref = guest.create(objects.webhooks("dead", "gone", "lost"))
    yield ref
    if guest.cluster.get(ref):
        guest.box.remove(ref)


def restore_backend(admin, namespace):
    admin.namespace(namespace)
    admin.box.create(kinds.SERVICE.new("gone", namespace, spec={"type": "ExternalName", "externalName": "localhost"}))


def test_a_healthy_cluster_has_no_finding_and_is_read_by_lists_alone(guest):
    with fronted(guest) as front:
        front.admin.cli("doctor").ok()
        result = front.admin.doctor()

    assert (result.json["findings"], result.json["complete"]) == ([], True)
    assert {method for method, *_ in front.requests} == {"GET"}
    assert all("limit" in params for _, path, params, _ in front.requests if path not in ("/api", "/apis"))
    assert all("PartialObjectMetadata" in accept for _, path, _, accept in front.requests if path.endswith("/secrets"))


def test_a_namespace_behind_a_dead_apiservice_is_freed_by_the_printed_commands(guest):
    api = guest.create(objects.api_service("metrics.example.com", "adapter", "monitoring"))
    team = guest.namespace("team")
    guest.await_complaint(api, "ServiceNotFound")
    guest.delete(team)
    guest.await_complaint(team, "DiscoveryFailed")

    result = guest.doctor("-n", "team")
    (finding,) = result.json["findings"]
    assert finding["chain"] == [
        "Namespace team stays Terminating",
        f"deletion waits on {api}",
        "Service monitoring/adapter is gone",
    ]
    assert steps(result) == []  # Another team's APIService is not this namespace's business.
    named = ("--target", "service/monitoring/adapter")
    guest.cli("doctor").fails("blocker [dead-apiservice]", " ".join(named), code=3)
    guest.cli("doctor", *named).fails("-> Service monitoring/adapter is gone", "kubectl", code=3)
    for step in guest.doctor(*named).json["steps"]:
        guest.type_in(step["command"]).ok()

    guest.await_gone(team)


def test_what_may_not_be_read_is_unchecked_and_never_taken_for_gone(guest, dead):
    groups = ["admissionregistration.k8s.io", "apiregistration.k8s.io", "apiextensions.k8s.io", "apps"]
    blind = guest.limited("blind", {**READ, "apiGroups": groups})

    result = blind.doctor()

    (finding,) = result.json["findings"]
    assert (finding["id"], result.json["complete"], steps(result)) == ("unchecked", False, [])
    assert "among what could be checked" in blind.cli("doctor").stdout
    reader = guest.limited("reader", READ)
    assert blockers(reader.doctor()) == ["dead-webhook"]
    reader.repair(*NAMED).fails("1 step failed", "cannot delete resource", code=1)


def test_nothing_is_written_without_consent_or_a_backup(guest, dead):
    (guest.folder / "file").touch()
    with guest.no_writes():
        guest.cli("repair", *NAMED, "--dry-run").fails(
            f"unhook {dead}", "'sandbox' (https://127.0.0.1:", "Dry run", code=3
        )
        guest.cli("repair", *NAMED).fails("pass --yes", code=2)
        guest.cli("repair", *NAMED, "--yes", CI="true").refused("no-backup", "--backup-dir")
        guest.repair(*NAMED, "--backup-dir", "file/below").refused("no-backup")
        guest.repair("--only", "dead-webhok").fails("Did you mean 'dead-webhook'?", code=2)
        guest.repair("--namespace", "").fails("not a valid namespace name", code=2)
        assert steps(guest.repair(*NAMED, "--only", "dead-apiservice").ok()) == []
    assert not (guest.folder / "backups").exists()

    assert [step["outcome"] for step in guest.repair(*NAMED, "--only", "dead-webhook").ok().json["steps"]] == ["done"]
    guest.assert_repaired()
    guest.kubectl("create", "--validate=false", "-f", next(guest.folder.glob("backups/*/*.json"))).ok()
    assert guest.cluster.get(dead)


def test_a_backend_that_returns_while_the_user_is_asked_keeps_its_webhook(guest):
    ref = guest.create(objects.webhooks("returning", "gone", "returning"))
    command = [sys.executable, "-m", "gpu_lifecycle", "repair", "--stuck-after=0", "--kubeconfig", guest.kubeconfig]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=guest.folder, text=True, **pipes) as repair:
        assert any("kubectl --context" in line for line in repair.stdout)
        restore_backend(guest, "returning")
        with guest.no_writes():
            repair.communicate("y\n", timeout=120)

    assert repair.returncode == 0
    guest.box.remove(ref)


@pytest.mark.parametrize("moment", ["GET", "DELETE"])
def test_an_object_that_changes_at_the_last_moment_is_judged_afresh(guest, dead, moment):
    place = f"back-{moment.lower()}"
    restore_backend(guest, place)
    calls = itertools.count()

    def repoint(method, path):
        if (method, path.rpartition("/")[2]) == (moment, "dead") and next(calls) == 0:
            guest.box.patch(dead, {"webhooks": objects.webhooks("dead", "gone", place)["webhooks"]})

    with fronted(guest) as front:
        front.before = repoint
        assert "has changed since it was diagnosed" in front.admin.repair(*NAMED).ok().stderr

    assert guest.cluster.get(dead)


def test_only_a_known_finalizer_of_a_deleted_object_is_stripped(guest):
    team = guest.namespace("finalizers")
    held, living = objects.pod("held", "finalizers"), objects.pod("living")
    held["metadata"]["finalizers"] = [MANAGED, "example.com/audit"]
    living["metadata"]["finalizers"] = [MANAGED]
    guest.create(held), guest.create(living)
    guest.delete(team)
    eventually("the wedge", lambda: guest.is_stuck(Ref.of(held)))

    result = guest.repair("--stuck-after", "0").fails(code=3)

    assert steps(result) == [f"strip {Ref.of(held)}"]
    assert findings(result, "cleanup-skipped")[0]["objects"] == [Ref.of(held).to_json()]
    assert "example.com/audit" in findings(result, "stuck-finalizer")[0]["summary"]
    assert finalizers_of(guest.cluster.get(Ref.of(held))) == ["example.com/audit"]
    assert finalizers_of(guest.cluster.get(Ref.of(living))) == [MANAGED]
    assert guest.cluster.get(team)["spec"]["finalizers"] == ["kubernetes"]
    guest.box.patch(Ref.of(held), {"metadata": {"finalizers": None}})
    guest.await_gone(team)


def test_the_printed_patches_spare_what_the_steps_spare(guest):
    restore_backend(guest, "patches")
    mixed = objects.webhooks("mixed", "gone", "lost")
    mixed["webhooks"].append({**objects.webhooks("", "gone", "patches")["webhooks"][0], "name": "living.example.com"})
    held = objects.pod("held", "patches", schedulerName="none")
    held["metadata"]["finalizers"] = [MANAGED, "example.com/audit"]
    configuration, pod = guest.create(mixed), guest.create(held)
    guest.delete(pod)

    for step in guest.doctor(*NAMED).json["steps"]:
        guest.type_in(step["command"]).ok()

    assert [hook["name"] for hook in guest.cluster.get(configuration)["webhooks"]] == ["living.example.com"]
    assert finalizers_of(guest.cluster.get(pod)) == ["example.com/audit"]
    guest.box.patch(pod, {"metadata": {"finalizers": None}})
    guest.box.remove(configuration)
