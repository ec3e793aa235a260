"""Upgrades of upstream's renders. Kueue 0.17.0 is the real controller, and the rest are stand-ins."""

import pytest

from gpu_lifecycle.catalog import amd, nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, finalizers_of, uid_of
from tests.support import objects
from tests.support.clusters import MIXED_NODES, eventually
from tests.support.installed import installed
from tests.support.sources import upstream

QUEUES = kinds.CRD.named("clusterqueues.kueue.x-k8s.io")


def stack_of(nvidia, nfd, kueue, amd):
    return {
        "nvidia": upstream("nvidia", f"nvidia-gpu-operator/{nvidia}"),
        "nfd": upstream("nfd", f"node-feature-discovery/{nfd}"),
        "kueue": upstream("kueue", f"kueue/{kueue}"),
        "amd": upstream("amd", f"amd-gpu-operator/{amd}"),
        "cert-manager": upstream("cert-manager"),
    }


def as_v1beta1(obj):
    return {**obj, "apiVersion": "kueue.x-k8s.io/v1beta1"}


@pytest.mark.timeout(2400)
@pytest.mark.sandbox(real_kueue=True, nodes=MIXED_NODES)
@pytest.mark.long
def test_each_upgrade_equals_a_fresh_install_and_keeps_every_resource(box, stack):
    before = box.inventory()
    first = stack_of("v25.10.1", "v0.17.4", "v0.14.8", "v1.4.1")
    last = stack_of("v26.3.3", "v0.19.0", "v0.17.0", "v1.5.1")
    stack.configure(first).up().ok()
    tenants = [
        Ref.of(box.create(as_v1beta1(obj)))
        for obj in (objects.cluster_queue("tenant", "plain"), objects.flavor("plain"))
    ]
    eventually("Kueue's finalizer", lambda: finalizers_of(box.cluster.get(tenants[0])))
    resources = [
        *tenants,
        nvidia.CLUSTER_POLICY.named("cluster-policy"),
        amd.DEVICE_CONFIG.named("default", "kube-amd-gpu"),
    ]
    uids = [uid_of(box.cluster.get(ref)) for ref in resources]

    assert str(QUEUES) in stack.configure(last).up().ok().logged("migrate")

    assert [uid_of(box.cluster.get(ref)) for ref in resources] == uids
    assert not list(box.cluster.each(kinds.JOB))
    crd = box.cluster.get(QUEUES)
    assert crd["status"]["storedVersions"] == ["v1beta2"]
    assert dig(crd, "spec", "conversion", "webhook", "clientConfig", "caBundle")
    box.cluster.rediscover()
    for version in ("v1beta1", "v1beta2"):
        assert box.cluster.get(Kind("kueue.x-k8s.io", "ClusterQueue", version).named("tenant"))["apiVersion"].endswith(
            version
        )
    stack.assert_no_changes()
    upgraded = installed(box)
    box.remove(*tenants)
    stack.destroy().ok()
    box.assert_as_before(before)
    stack.up().ok()
    assert sorted(map(str, installed(box) ^ upgraded)) == []
