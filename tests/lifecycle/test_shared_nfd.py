"""One NFD for all add-ons: a mixed cluster, and changes to NFD's source."""

import threading
from contextlib import contextmanager

import pytest

from gpu_lifecycle.catalog import amd, nfd
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of, name_of, uid_of
from tests.support import objects
from tests.support.clusters import MIXED_NODES, eventually
from tests.support.sources import samples, upstream

pytestmark = pytest.mark.long


def pods_in(box, namespace):
    return set(map(uid_of, box.cluster.each(kinds.POD, namespace)))


@contextmanager
def labels_ever_absent(box):
    """Sees every change of every node, through a watch."""
    wanted = {name_of(node): set(labels_of(node)) for node in box.cluster.each(kinds.NODE)}
    absent, last = set(), {"metadata": {"annotations": {"example.com/last-change": "true"}}}

    def follow():
        while True:
            for events in box.cluster.watch(kinds.NODE):
                for _, node in events:
                    absent.update(wanted[name_of(node)] - set(labels_of(node)))
                    if "example.com/last-change" in node["metadata"].get("annotations", {}):
                        return

    watcher = threading.Thread(target=follow, daemon=True)
    watcher.start()
    yield absent
    box.patch(kinds.NODE.named("cpu-0"), last)
    watcher.join(120)
    assert not watcher.is_alive()
    box.patch(kinds.NODE.named("cpu-0"), {"metadata": {"annotations": {"example.com/last-change": None}}})


@pytest.mark.sandbox(nodes=MIXED_NODES)
@pytest.mark.exhaustive
def test_in_a_mixed_cluster_one_vendor_goes_and_the_other_is_untouched(box, stack):
    before = box.inventory()
    addons = {name: upstream(name) for name in ("nvidia", "amd", "nfd", "cert-manager")}
    stack.configure(addons).up().ok()
    stack.assert_no_changes()
    for node, resource in (("nvidia-0", "nvidia.com/gpu"), ("amd-0", amd.GPU)):
        assert box.cluster.get(kinds.NODE.named(node))["status"]["allocatable"][resource] == "8"
    agent = objects.workload(kinds.DAEMON_SET, "agent", nodeSelector={amd.GPU_LABELS[0]: "true"})
    agent = Ref.of(box.create(agent))
    pods, labels = pods_in(box, "gpu-operator"), labels_of(box.cluster.get(kinds.NODE.named("nvidia-0")))
    stack.configure({name: addon for name, addon in addons.items() if name != "amd"})

    stack.up().refused("workloads-running", "amd-gpu-label-nfd-rule", str(agent))
    stack.destroy().refused("workloads-running", str(agent))
    box.remove(agent)
    stack.up().ok()

    assert pods_in(box, "gpu-operator") == pods
    assert labels_of(box.cluster.get(kinds.NODE.named("nvidia-0"))) == labels
    eventually(
        "AMD's labels to go", lambda: "amd-gpu" not in str(labels_of(box.cluster.get(kinds.NODE.named("amd-0"))))
    )
    stack.destroy().ok()
    box.assert_as_before(before)


def test_no_label_is_absent_from_bundled_nfd_to_shared_and_back(box, stack):
    before, bundled = box.inventory(), {"nvidia": upstream("nvidia", "nvidia-gpu-operator/v26.3.3")}
    stack.configure(bundled).up().ok()
    eventually("GFD", lambda: "nvidia.com/gpu.product" in labels_of(box.cluster.get(kinds.NODE.named("nvidia-1"))))
    drivers = {uid_of(pod) for pod in box.cluster.each(kinds.POD, labels="app=nvidia-driver-daemonset")}

    with labels_ever_absent(box) as absent:
        for addons, namespace in (({**bundled, **samples("nfd")}, "node-feature-discovery"), (bundled, "gpu-operator")):
            stack.configure(addons).up().ok()
            masters = filter(nfd.ENTRY.is_controller, box.cluster.each(kinds.DEPLOYMENT))
            assert [Ref.of(master).namespace for master in masters] == [namespace]

    assert absent == set()
    assert len(drivers & pods_in(box, "gpu-operator")) == 2
    stack.destroy().ok()
    box.assert_as_before(before)


def test_an_operator_that_olm_manages_is_refused_with_the_reason(box, stack):
    operator = objects.workload(kinds.DEPLOYMENT, "certified")
    operator["spec"]["template"]["spec"]["containers"][0]["command"] = ["gpu-operator"]
    operator["spec"]["template"]["spec"]["nodeSelector"] = {"never": "true"}
    operator["metadata"]["labels"] = {"olm.owner": "gpu-operator-certified.v25.3.4"}
    box.create(operator)
    writes = box.writes()

    stack.configure(samples("nfd", "nvidia")).up().refused(
        "duplicate-controller", "OLM operator gpu-operator-certified"
    )

    assert box.writes() == writes
    box.remove(Ref.of(operator))
