"""Which pods use a vendor's GPUs."""

import pytest

from gpu_lifecycle.catalog import CATALOG, amd, nvidia
from gpu_lifecycle.catalog.entry import Removal
from gpu_lifecycle.catalog.gpu_pods import RESOURCE_CLAIM
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.support import objects
from tests.support.listed import Listed, node, owned

VISIBLE = "NVIDIA_VISIBLE_DEVICES"


def pod(env=(), limits=(), annotations=(), **spec):
    made = objects.pod("work", **{"nodeName": "gpu", "resources": {"limits": dict(limits)}, **spec})
    made["spec"]["containers"][0]["env"] = [{"name": name, "value": value} for name, value in dict(env).items()]
    made["metadata"]["annotations"] = dict(annotations)
    return made


def claim(driver, **result):
    status = {
        "allocation": {"devices": {"results": [{"driver": driver, **result}]}},
        "reservedFor": [{"uid": kinds.POD.named("work", "default").key}],
    }
    return RESOURCE_CLAIM.new("gpu", "default", status=status)


def vendors_of(*listed):
    nodes = node("gpu", dict.fromkeys((nvidia.PCI_LABELS[0], amd.GPU_LABELS[0]), "true")), node("cpu")
    cluster = Listed(*nodes, kinds.RUNTIME_CLASS.new("accelerated", handler="nvidia"), *listed)
    found = {name: CATALOG[name].teardown.in_use(cluster, Removal(name, [], True)) for name in ("nvidia", "amd")}
    assert all(finding.objects == (Ref.of(listed[0]),) for each in found.values() for finding in each)
    return " ".join(name for name, findings in found.items() if findings)


@pytest.mark.parametrize(
    ("settings", "vendor"),
    [
        *(({"limits": {f"nvidia.com/{n}": "1"}}, "nvidia") for n in ("gpu", "gpu.shared", "mig-1g.5gb", "GA102GL_A10")),
        *(({"limits": {f"amd.com/{name}": "1"}}, "amd") for name in ("gpu", "cpx_nps4")),
        *(
            ({"limits": {name: "1"}}, "")
            for name in ("nvidia.com/hostdev", "nvidia.com/mlnx_sriov_rdma", "amd.com/nic")
        ),
        ({"limits": {"nvidia.com/gpu": "0"}}, ""),
        ({"limits": {"deviceclass.resource.kubernetes.io/gpu.nvidia.com": "1"}}, "nvidia"),
        ({"limits": {"deviceclass.resource.kubernetes.io/nic.example.com": "1"}}, ""),
        *(({"runtimeClassName": name}, "nvidia") for name in ("nvidia", "nvidia-cdi", "accelerated")),
        ({"runtimeClassName": "gvisor"}, ""),
        *(({"env": {VISIBLE: value}}, "nvidia") for value in ("all", "0,1", "GPU-fef8089b")),
        *(({"env": {VISIBLE: value}, "runtimeClassName": "nvidia"}, "") for value in ("void", "none", "")),
        ({"env": {VISIBLE: "all"}, "nodeName": "cpu"}, ""),
        ({"env": {VISIBLE: "all"}, "nodeName": ""}, ""),
        ({"env": {"AMD_VISIBLE_DEVICES": "all"}}, "amd"),
        ({"annotations": {"cdi.k8s.io/gpus": "nvidia.com/gpu=all"}}, "nvidia"),
        ({"volumes": [{"name": "kfd", "hostPath": {"path": "/dev/kfd"}}]}, "amd"),
        ({"volumes": [{"name": "log", "hostPath": {"path": "/var/log"}}]}, ""),
    ],
    ids=str,
)
def test_by_its_spec(settings, vendor):
    assert vendors_of(pod(**settings)) == vendor


@pytest.mark.parametrize(
    ("held", "vendor"),
    [
        (claim("gpu.nvidia.com"), "nvidia"),
        (claim("gpu.amd.com"), "amd"),
        (claim("gpu.nvidia.com", adminAccess=True), ""),
        (claim("dra.net"), ""),
    ],
)
def test_by_its_claim(held, vendor):
    assert vendors_of(pod(resourceClaims=[{"name": "gpu"}]), held) == vendor
    assert vendors_of(pod(limits={"deviceclass.resource.kubernetes.io/ours": "1"}), held) == vendor


@pytest.mark.parametrize("kind", ["ClusterPolicy", "NVIDIADriver", "GPUCluster"])
def test_operands_do_not_count_and_a_users_daemon_set_does(kind):
    resource, daemons = Kind("nvidia.com", kind).new("main"), kinds.DAEMON_SET.new("agent", "default")
    agent = owned(pod(env={VISIBLE: "all"}, runtimeClassName="nvidia"), daemons)

    assert vendors_of(agent, daemons) == "nvidia"
    assert vendors_of(agent, owned(daemons, resource)) == ""
    assert vendors_of(agent) == ""
    assert vendors_of(owned(pod(limits={"nvidia.com/gpu": "1"}), resource)) == ""


def test_gpustacks_device_manager_does_not_count():
    daemons = objects.workload(kinds.DAEMON_SET, "manager")
    daemons["metadata"]["labels"] = {"app.kubernetes.io/component": "device-manager"}
    daemons["spec"]["template"]["spec"]["containers"][0] |= {
        "image": "gpustack-operator",
        "args": ["gpustack-operator", "device-manager"],
    }

    assert vendors_of(owned(pod(runtimeClassName="nvidia"), daemons), daemons) == ""
