"""AMD's renders, with stand-ins for its operator, KMM and cert-manager."""

import pytest
import yaml

from gpu_lifecycle.catalog import amd, kmm
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, dig, finalizers_of, labels_of, name_of
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.support.clusters import MIXED_NODES, eventually
from tests.support.sources import upstream

pytestmark = pytest.mark.sandbox(nodes=MIXED_NODES)
NAMESPACE, NODE = "kube-amd-gpu", kinds.NODE.named("amd-0")
CONFIG, MODULE = "DeviceConfig kube-amd-gpu/drivers", "Module kube-amd-gpu/drivers"


@pytest.mark.long
def test_a_device_config_is_finalized_by_the_living_and_stripped_for_the_dead(box, stack):
    box.patch(NODE, {"metadata": {"labels": {"amd.com/team": "vision"}}})
    pristine = box.inventory()
    base = {"nfd": upstream("nfd"), "cert-manager": upstream("cert-manager")}
    stack.configure(base).up().ok()
    before = box.inventory()
    spec = {"selector": {amd.GPU_LABELS[0]: "true"}, "driver": {"enable": True}}
    (stack.root / "own.yaml").write_text(
        yaml.safe_dump(Kind(amd.GROUP, "DeviceConfig", "v1alpha1").new("drivers", spec=spec))
    )
    module = kmm.MODULE.named("drivers", NAMESPACE)

    def install_and_drop(dead):
        stack.configure({**base, "amd": upstream("amd", objects=["own.yaml"], timeout=120)}).up().ok()
        eventually("KMM's finalizer", lambda: box.cluster.get(module) and finalizers_of(box.cluster.get(module)))
        assert labels_of(box.cluster.get(NODE))["amd.com/gpu.device-id"] == "74a1"
        for pod in box.cluster.each(kinds.POD, NAMESPACE):
            if dead(name_of(pod)):
                box.cluster.patch(pod, {"metadata": {"annotations": {FAULT_ANNOTATION: "ImagePullBackOff"}}})
        controllers = kinds.DEPLOYMENT, NAMESPACE
        eventually(
            "them to stop",
            lambda: (
                not any(dead(name_of(d)) and dig(d, "status", "readyReplicas") for d in box.cluster.each(*controllers))
            ),
        )
        result = stack.configure(base).up().ok()
        box.assert_as_before(before)
        return result

    assert install_and_drop(lambda name: False).logged("strip") == []
    assert install_and_drop(lambda name: "-kmm-" in name).logged("strip") == [MODULE]
    result = install_and_drop(lambda name: True)
    assert result.logged("strip") == [CONFIG, MODULE]
    assert "[reboot-may-be-needed]" in result.text

    stack.destroy().ok()
    box.assert_as_before(pristine)
    box.patch(NODE, {"metadata": {"labels": {"amd.com/team": None}}})
