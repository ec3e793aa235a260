"""NVIDIA's stack on the in-memory cluster, and writes made as its operator."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind
from tests.fake import addons
from tests.fake.fields import merged
from tests.fake.programs import CLUSTER_POLICY, GPU_NODE

POLICY, NODE, HOME = CLUSTER_POLICY.named("cluster-policy"), kinds.NODE.named(GPU_NODE), "gpu-operator"
DRIVER, GPU_CLUSTER = (Kind("nvidia.com", name, "v1alpha1") for name in ("NVIDIADriver", "GPUCluster"))
OPERATOR = "gpu-operator"


def nvidia_with(*objects, timeout=1800, **spec):
    *others, policy = addons.nvidia()
    manifests = [*others, addons.crd(DRIVER), addons.crd(GPU_CLUSTER), merged(policy, {"spec": spec})]
    return {"nfd": addons.nfd(), "nvidia": {"manifests": manifests, "objects": list(objects), "timeout": timeout}}


def label(fake, ref, labels, manager=OPERATOR):
    fake.patch(ref, {"metadata": {"labels": labels}}, manager)


def findings(fake, command="doctor"):
    return {each["id"]: each for each in fake.cli(command, "-o", "json").json["findings"]}


def named(finding):
    return [each["name"] for each in finding["objects"]]
