"""A read that fails is never taken for "there is nothing", nor blamed on a converter without proof."""

import pytest
import urllib3

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.objects import Kind, Ref
from tests.decisions.scenes import KUEUE, admit, backed_up, gpu_pod, kueue_with, lists, no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.fake.served import AGGREGATED_KINDS
from tests.support.objects import CLUSTER_QUEUE, WORKLOAD, api_service, cluster_queue, flavor, pod, volume

QUEUES = kinds.CRD.named("clusterqueues.kueue.x-k8s.io")


@pytest.mark.parametrize("failure", ["429", "500", "503"])
def test_a_busy_server_neither_frees_a_queue_in_use_nor_is_called_a_dead_converter(fake, fake_stack, failure):
    fake_stack.configure(kueue_with("main")).up().ok()
    admit(fake, "main")
    fake.fail(failure, when=lists("clusterqueues"), for_good=True)

    with no_writes(fake):
        for result in (fake_stack.configure(kueue_with()).up(), fake_stack.destroy(allow="dead-conversion-webhook")):
            assert "dead-conversion-webhook" not in result.fails("Could not read ClusterQueue").text
        assert "dead-conversion-webhook" not in fake.cli("doctor").text


@pytest.mark.parametrize("plural", ["pods", "persistentvolumes", "csidrivers"])
def test_a_404_on_a_kind_that_discovery_lists_passes_no_check(fake, fake_stack, plural):
    fake_stack.configure(addons.all_four()).up().ok()
    gpu_pod(fake) if plural == "pods" else fake.create(volume("data", "nfs.csi.k8s.io"))
    fake.fail("404", when=lists(plural), for_good=True)

    with no_writes(fake):
        fake_stack.destroy().fails("Could not read", "discovery lists it")


def test_a_crd_that_serves_no_version_is_not_empty(fake, fake_stack):
    fake_stack.configure({"kueue": addons.kueue()}).up().ok()
    fake.create(cluster_queue("tenant", "plain"))
    versions = [{**each, "served": False} for each in fake.get(QUEUES)["spec"]["versions"]]
    fake.patch(QUEUES, {"spec": {"versions": versions}})

    with no_writes(fake):
        fake_stack.destroy().fails("serves no version")


def test_stored_versions_stay_listed_if_a_rewrite_answers_404(fake, fake_stack):
    fake_stack.configure({"kueue": addons.kueue("0.15.0")}).up().ok()
    fake.create(cluster_queue("tenant", "plain"))
    fake.fail("404", when=lambda request: request.method == "PATCH" and request.path.endswith("/tenant"), for_good=True)

    assert "storage-not-migrated" in fake_stack.configure({"kueue": addons.kueue("0.16.0")}).up().ok().text

    assert fake.get(QUEUES)["status"]["storedVersions"] == ["v1beta1", "v1beta2"]


def test_a_refused_connection_gets_five_attempts(fake, monkeypatch):
    cluster, attempts = Cluster.connect(None), []

    def refuse(*request):
        attempts.append(request)
        raise urllib3.exceptions.NewConnectionError(None, "Connection refused")

    monkeypatch.setattr(cluster.transport, "_open", refuse)

    with pytest.raises(ClusterError, match="Cannot reach"):
        cluster.uid()
    assert len(attempts) == 5


def test_an_object_whose_owners_api_is_down_is_a_users(fake, fake_stack):
    fake.create(kinds.NAMESPACE.new("kueue-system"))
    fake_stack.configure({"kueue": addons.kueue()}).up().ok()
    api = api_service("teams.example", "api", "default")
    api["metadata"]["annotations"] = {AGGREGATED_KINDS: "Team"}
    server = addons.workload(kinds.DEPLOYMENT, "api", "default", {"name": "api", "image": "api"})
    team = fake.create(server, addons.service("api", "default", "api"), api, Kind("teams.example", "Team").new("a"))
    queue = cluster_queue("tenant", "plain")
    queue["metadata"]["ownerReferences"] = [owner_reference(team)]
    fake.create(queue)
    fake.break_pods(Ref.of(server))

    with no_writes(fake):
        fake_stack.destroy().refused("user-objects-at-risk", "ClusterQueue tenant")
    fake_stack.destroy(allow="user-objects-at-risk").ok()
    assert Ref.of(queue) in backed_up(fake)


def kill_converter(fake, *kinds_stored_in_the_old_version):
    """The storage version changes under the stored objects, and then Kueue dies."""
    for crd in fake.all(kinds.CRD):
        if crd["spec"]["names"]["kind"] in [kind.name for kind in kinds_stored_in_the_old_version]:
            versions = [{**each, "storage": not each["storage"]} for each in crd["spec"]["versions"]]
            fake.patch(Ref.of(crd), {"spec": {"versions": versions}})
    fake.break_pods(KUEUE)


@pytest.mark.parametrize("hidden", [[CLUSTER_QUEUE], [CLUSTER_QUEUE, WORKLOAD]], ids=["queues", "queues-and-workloads"])
def test_a_waived_dead_converter_stays_on_until_every_other_check_has_passed(fake, fake_stack, hidden):
    fake_stack.configure({**kueue_with("main"), "csi-nfs": addons.csi_nfs()}).up().ok()
    workload = admit(fake, "main")
    fake.create(volume("data", "nfs.csi.k8s.io"))
    kill_converter(fake, *hidden)
    waivers = ["dead-conversion-webhook", "workloads-running", "volumes-in-use", "user-objects-at-risk"]

    with no_writes(fake):
        for missing in waivers:
            fake_stack.destroy(allow=",".join(set(waivers) - {missing})).refused(missing)
    fake_stack.destroy(allow=",".join(waivers)).ok()

    assert workload in backed_up(fake)
    assert not fake.all(kinds.CRD)


def test_an_object_that_a_dead_converter_hides_is_not_dropped_unchecked(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    kill_converter(fake, CLUSTER_QUEUE)

    with no_writes(fake):
        fake_stack.configure(kueue_with()).up().refused("unchecked", "ClusterQueue main")


def test_reset_and_repair_give_no_all_clear_on_a_failed_read(fake):
    fake.helm_install(addons.kueue(), "kueue", "kueue-system")
    fake.create(flavor("tenant"), pod("web"))
    fake.fail("503", when=lists("resourceflavors"), for_good=True)

    with no_writes(fake):
        fake.cli("reset", "-n", "kueue-system", "--yes").refused("unchecked")
        assert "Nothing to repair" not in fake.cli("repair", "--yes").fails("reads failed", code=1).text
