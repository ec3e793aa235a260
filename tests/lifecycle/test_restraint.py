"""The real engine deletes nothing on a failed read, or on a guess about someone else's controller."""

import json
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of, name_of
from tests.support import objects
from tests.support.admin import Admin
from tests.support.clusters import eventually
from tests.support.faults import faulty_proxy
from tests.support.sources import SAMPLES, sample

pytestmark = pytest.mark.long
FLAVOR, QUEUE = objects.flavor("plain"), objects.cluster_queue("main", "plain")
QUEUES_CRD = kinds.CRD.named("clusterqueues.kueue.x-k8s.io")


@pytest.fixture
def admin(box, tmp_path):
    return Admin(box, tmp_path)


def await_finalizer(box, obj):
    eventually("Kueue's finalizer", lambda: kueue.IN_USE in finalizers_of(box.cluster.get(Ref.of(obj))))


def configure(stack, *listed, **others):
    return stack.configure({"kueue": sample("kueue", objects=[stack.objects_file(listed)]), **others})


def admit_work(box):
    workload = box.create(objects.WORKLOAD.new("train", "default", spec={}))
    box.cluster.patch(workload, {"status": {"admission": {"clusterQueue": "main"}}}, subresource="status")
    return Ref.of(workload)


def images_in(box, namespace):
    return [pod["spec"]["containers"][0]["image"] for pod in box.cluster.each(kinds.POD, namespace)]


@contextmanager
def busy_for_queues(proxy, code, reason):
    relaying = proxy.RequestHandlerClass

    class Busy(relaying):
        def do_GET(self):
            return self._refuse(code, reason) if urlsplit(self.path).path.endswith("/clusterqueues") else self.relay()

    proxy.RequestHandlerClass = Busy
    yield
    proxy.RequestHandlerClass = relaying


def test_a_busy_server_neither_frees_a_queue_in_use_nor_passes_for_a_dead_converter(box, stack, admin, tmp_path):
    before = box.inventory()
    with faulty_proxy(box, tmp_path / "proxied") as proxy:
        stack.kubeconfig = proxy.kubeconfig
        configure(stack, FLAVOR, QUEUE).up().ok()
        await_finalizer(box, QUEUE)
        workload = admit_work(box)
        configure(stack, FLAVOR)

        with admin.no_writes():
            for refusal in ((429, "TooManyRequests"), (503, "ServiceUnavailable")):
                with busy_for_queues(proxy, *refusal):
                    assert "dead-conversion-webhook" not in stack.up().fails("ClusterQueue", refusal[1]).text
            stack.up().refused("workloads-running", str(workload))

        box.remove(workload)
        stack.destroy().ok()
    box.assert_as_before(before)


def test_someone_elses_kueue_keeps_its_finalizer_when_stopped_or_renamed(box, stack, admin):
    admin.install("kueue", SAMPLES["kueue"], "batch").ok()
    theirs = kinds.DEPLOYMENT.named("kueue-controller-manager", "batch")
    ours = sample("csi-nfs", objects=[stack.objects_file([FLAVOR])], timeout=15)
    stack.configure({"csi-nfs": ours, "kueue": {"external": True}}).up().ok()
    await_finalizer(box, FLAVOR)
    # The Lease is then all that tells what a renamed image runs.
    box.remove(*(Ref.of(obj) for kind in kinds.WEBHOOKS for obj in box.cluster.each(kind)))
    for crd in box.cluster.each(kinds.CRD):
        box.cluster.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})

    def run(image, replicas):
        template = {"spec": {"containers": [{"name": "manager", "image": image}]}}
        box.patch(theirs, {"spec": {"replicas": replicas, "template": template}})

        eventually("the rollout", lambda: images_in(box, "batch") == [image] * replicas)
        admin.await_controllers("batch")

    for image in ("kueue:v0.17.0", "mirror.example/renamed"):
        run(image, 0)
        with admin.no_writes():
            stack.destroy().refused("stuck-finalizer", f"{theirs} is scaled to zero")

    run("mirror.example/renamed", 1)
    (pod,) = box.cluster.each(kinds.POD, "batch")
    box.patch(kinds.LEASE.named(kueue.LEADER_LEASE, "batch"), {"spec": {"holderIdentity": f"{name_of(pod)}_1"}})
    result = stack.destroy().fails("ResourceFlavor plain is held by")
    assert result.logged("strip") == result.logged("stop") == []
    admin.repair("--stuck-after", "0", "--only", "stuck-finalizer").ok()
    assert finalizers_of(box.cluster.get(Ref.of(FLAVOR))) == [kueue.IN_USE]

    run("kueue:v0.17.0", 1)
    assert stack.destroy().ok().logged("strip") == []
    assert not box.cluster.get(Ref.of(FLAVOR))


def test_neither_a_dead_owner_api_nor_a_waived_dead_converter_skips_a_check(box, stack, admin):
    before = box.inventory()
    configure(stack, FLAVOR, QUEUE, **{"csi-nfs": sample("csi-nfs")}).up().ok()
    api = admin.create(objects.api_service("teams.example.com", "api", "default"))
    admin.await_complaint(api, "ServiceNotFound")
    tenants = objects.cluster_queue("tenant", "plain")
    owner = {"apiVersion": "teams.example.com/v1", "kind": "Team", "name": "a", "uid": "a"}
    tenants["metadata"]["ownerReferences"] = [owner]
    tenant = admin.create(tenants)
    await_finalizer(box, tenants)

    with admin.no_writes():
        stack.destroy().refused("user-objects-at-risk", str(tenant))

    box.remove(api)
    workload, volume = admit_work(box), admin.create(objects.volume("data", "nfs.csi.k8s.io"))
    admin.fault("kueue-system", "CrashLoopBackOff")
    eventually("Kueue to die", lambda: admin.refusal(objects.flavor("probe")))
    versions = [{**each, "storage": not each["storage"]} for each in box.cluster.get(QUEUES_CRD)["spec"]["versions"]]
    box.patch(QUEUES_CRD, {"spec": {"versions": versions}})
    eventually("unreadable queues", lambda: admin.kubectl("get", "clusterqueues.v1beta1.kueue.x-k8s.io").code)
    waivers = "dead-conversion-webhook,user-objects-at-risk"

    with admin.no_writes():
        plan = stack.cli("destroy", "--stack", "test", "--dry-run", GPU_LIFECYCLE_ALLOW=waivers)
        for result in (plan, stack.destroy(allow=waivers)):
            result.refused("workloads-running", str(workload)).refused("volumes-in-use", str(volume))

    stack.destroy(allow=f"{waivers},workloads-running,volumes-in-use").ok()
    files = stack.root.glob("backups/*/*.json")
    assert {tenant, workload} <= {Ref.of(obj) for file in files for obj in json.loads(file.read_text())["items"]}
    box.remove(volume)
    box.assert_as_before(before)
