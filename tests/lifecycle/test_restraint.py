"""The real engine deletes nothing on a failed read."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of
from tests.support import objects
from tests.support.admin import Admin
from tests.support.clusters import eventually
from tests.support.faults import faulty_proxy
from tests.support.sources import sample

pytestmark = pytest.mark.long
FLAVOR, QUEUE = objects.flavor("plain"), objects.cluster_queue("main", "plain")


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


@contextmanager
def busy_for_queues(proxy, code, reason):
    relaying = proxy.RequestHandlerClass

    class Busy(relaying):
        def do_GET(self):
            return self._refuse(code, reason) if urlsplit(self.path).path.endswith("/clusterqueues") else self.relay()

    proxy.RequestHandlerClass = Busy
    yield
    proxy.RequestHandlerClass = relaying


def kill_converter(box, admin):
    admin.fault("kueue-system", "CrashLoopBackOff")
    eventually("Kueue to die", lambda: admin.refusal(objects.flavor("probe")))
    crd = box.cluster.get(kinds.CRD.named("clusterqueues.kueue.x-k8s.io"))
    versions = [{**each, "storage": not each["storage"]} for each in crd["spec"]["versions"]]
    box.patch(Ref.of(crd), {"spec": {"versions": versions}})
    eventually("unreadable queues", lambda: admin.kubectl("get", "clusterqueues.v1beta1.kueue.x-k8s.io").code)


def test_neither_a_busy_server_nor_a_waived_dead_converter_frees_a_queue_in_use(box, stack, admin, tmp_path):
    before, storage = box.inventory(), {"csi-nfs": sample("csi-nfs")}
    with faulty_proxy(box, tmp_path / "proxied") as proxy:
        stack.kubeconfig = proxy.kubeconfig
        configure(stack, FLAVOR, QUEUE, **storage).up().ok()
        await_finalizer(box, QUEUE)
        workload = admit_work(box)
        configure(stack, FLAVOR, **storage)

        with admin.no_writes():
            for refusal in ((429, "TooManyRequests"), (503, "ServiceUnavailable")):
                with busy_for_queues(proxy, *refusal):
                    assert "dead-conversion-webhook" not in stack.up().fails("ClusterQueue", refusal[1]).text
            stack.up().refused("workloads-running", str(workload))

        volume = admin.create(objects.volume("data", "nfs.csi.k8s.io"))
        kill_converter(box, admin)
        waivers = "dead-conversion-webhook,user-objects-at-risk"
        with admin.no_writes():
            plan = stack.cli("destroy", "--stack", "test", "--dry-run", GPU_LIFECYCLE_ALLOW=waivers)
            plan.refused("workloads-running", str(workload)).refused("volumes-in-use", str(volume))

        stack.destroy(allow=f"{waivers},workloads-running,volumes-in-use").ok()
    box.remove(volume)
    box.assert_as_before(before)
