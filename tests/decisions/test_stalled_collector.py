"""With no garbage collector a teardown still ends, and deletes only what has provably lost its owner."""

import pytest

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import DeadlineError, Unreadable
from gpu_lifecycle.model.objects import Kind, Ref, name_of
from gpu_lifecycle.teardown.garbage import await_collected
from tests.decisions.scenes import no_writes
from tests.fake import addons, api, world
from tests.fake.statuses import answer
from tests.support import objects
from tests.support.admin import findings

WEB = kinds.DEPLOYMENT.named("web", "default")


@pytest.fixture(autouse=True)
def stalled(monkeypatch):
    running = [each for each in world._CONTROLLERS if each[1] is not world._collect_garbage]
    monkeypatch.setattr(world, "_CONTROLLERS", running)


def await_all_pods(fake):
    await_collected(fake.cluster, "pods to end", lambda: fake.all(kinds.POD), 30)


def test_a_destroy_ends_and_leaves_others_orphans(fake, fake_stack):
    fake.create(objects.workload(kinds.DEPLOYMENT, "theirs", "kube-system"))
    fake.delete(kinds.DEPLOYMENT.named("theirs", "kube-system"))
    before = fake.inventory()
    fake_stack.configure({"csi-nfs": addons.csi_nfs()}).up().ok()

    assert len(fake_stack.destroy().ok().logged("reap")) == 5

    assert fake.inventory() == before


def test_pods_stay_whose_owner_lives_or_is_no_workload_or_who_have_none(fake):
    fake.create(objects.workload(kinds.DEPLOYMENT, "web"), objects.workload(kinds.DAEMON_SET, "agent"))
    gone = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "gone", "uid": "1"}
    other = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "2"}
    for name, owners in (("bare", []), ("of-a-job", [other]), ("shared", [gone, other])):
        pod = objects.pod(name)
        pod["metadata"]["ownerReferences"] = owners
        fake.create(pod)
    before = fake.inventory()

    with pytest.raises(DeadlineError):
        await_all_pods(fake)

    assert fake.inventory() == before


@pytest.mark.parametrize("failure", ["403", "404", "500"])
def test_an_owner_that_cannot_be_read_is_not_gone(fake, failure):
    fake.create(objects.workload(kinds.DEPLOYMENT, "web"))
    fake.fail(failure, when=lambda request: request.path.endswith("/deployments/web"), for_good=True)
    cluster = Cluster.connect(None)  # The product's own, as no fault strikes the test's.

    with no_writes(fake), pytest.raises(Unreadable):
        await_collected(cluster, "pods to end", lambda: fake.all(kinds.POD), 30)


def test_a_pod_that_lost_its_owner_reference_since_it_was_read_stays(fake):
    fake.create(objects.workload(kinds.DAEMON_SET, "agent"))
    as_read = fake.all(kinds.POD)
    fake.delete(kinds.DAEMON_SET.named("agent", "default"))
    fake.patch(Ref.of(as_read[0]), {"metadata": {"ownerReferences": None}})

    with pytest.raises(DeadlineError):
        await_collected(fake.cluster, "pods to end", lambda: as_read, 30)

    assert list(map(name_of, fake.all(kinds.POD))) == [name_of(as_read[0])]


@pytest.mark.parametrize(("version", "stored", "blames"), [("31", "v1", True), ("32", "v1", False), ("31", "", False)])
def test_doctor_blames_a_converter_only_where_it_stalls_the_collector(fake, monkeypatch, version, stored, blames):
    monkeypatch.setattr(api, "_VERSION", answer({"gitVersion": f"v1.{version}.4-gke.100"}))
    kind = Kind("example.com", "Widget", "v1")
    fake.create(addons.crd(kind, versions=("v2", "v1"), converter=("gone", "default")), *[kind.new("a")] * bool(stored))
    fake.create(objects.workload(kinds.DEPLOYMENT, "web"))
    fake.patch(WEB, {"metadata": {"finalizers": ["foregroundDeletion"]}})
    fake.delete(WEB)

    found = {each["id"]: each for each in findings(fake.cli("doctor", "--stuck-after", "0", "-o", "json"))}

    converter = found["dead-conversion-webhook"]
    assert ("has stalled garbage collection" in converter["cause"]) == blames == (str(WEB) in converter["chain"][0])
    assert (converter["severity"] == "blocker") == blames == ("stuck-finalizer" not in found)
    (row,) = findings(fake.cli("verify", "-o", "json"), "verify-webhook", converter["severity"])
    assert converter["cause"] in row["cause"]
