"""What the sandbox's programs do that only a real control plane can show."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, holds
from tests.support import objects
from tests.support.admin import Admin
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES

pytestmark = pytest.mark.long
GPU_CLUSTER = Kind("nvidia.com", "GPUCluster", "v1alpha1").named("gpu-cluster")
CLAIM, SLICE = (Kind("resource.k8s.io", name) for name in ("ResourceClaim", "ResourceSlice"))


def test_the_ca_injector_fills_in_an_apiservice(box):
    injector = objects.workload(kinds.DEPLOYMENT, "injector")
    injector["spec"]["template"]["spec"]["containers"] = [{"name": "main", "image": "cert-manager-cainjector"}]
    api = objects.api_service("injected.example.com", "backend", "default")
    api["spec"].pop("insecureSkipTLSVerify", None)
    api["metadata"]["annotations"] = {"cert-manager.io/inject-ca-from-secret": "default/authority"}
    for obj in (injector, kinds.SECRET.new("authority", "default"), api):
        box.create(obj)

    assert eventually("the CA", lambda: dig(box.cluster.get(Ref.of(api)), "spec", "caBundle"))


def test_a_gpu_cluster_holds_claims_and_gives_them_back_before_it_goes(box, tmp_path):
    admin = Admin(box, tmp_path)
    admin.install("nfd", SAMPLES["nfd"], "nfd").ok()
    values = "clusterPolicy.deployCR=false,gpuCluster.deployCR=true,driver.nvidiaDriverCRD.enabled=true"
    admin.install("gpu-operator", SAMPLES["nvidia"], "gpu-operator", "--set", values).ok()

    def claimants():
        return [pod for pod in box.cluster.each(kinds.POD) if pod["spec"].get("resourceClaims")]

    eventually("two claimants per node", lambda: sum(holds(pod, "Ready") for pod in claimants()) == 4)
    eventually("it to be ready", lambda: dig(box.cluster.get(GPU_CLUSTER), "status", "state") == "ready")
    assert [each["spec"]["nodeName"] for each in box.cluster.each(SLICE)] == ["nvidia-0", "nvidia-1"]
    assert not any("nvidia.com/gpu" in node["status"]["allocatable"] for node in box.cluster.each(kinds.NODE))

    box.remove(GPU_CLUSTER)

    assert claimants() == []
    eventually("the claims and slices to go", lambda: not [*box.cluster.each(CLAIM), *box.cluster.each(SLICE)])
