"""What the sandbox's programs do that only a real control plane can show."""

import base64

import pytest
import trustme

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError, Unreadable
from gpu_lifecycle.model.objects import Kind, Ref, condition, dig, holds
from gpu_lifecycle.model.ownership import INSTALL_LABEL
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from gpu_lifecycle.sandbox.logs import LOG_ANNOTATION
from tests.fake import addons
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


def hook(name, **pod_annotations):
    job = objects.job(name)
    job["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    job["spec"]["backoffLimit"] = 0
    job["spec"]["template"]["metadata"] = {"annotations": pod_annotations}
    job["spec"]["template"]["spec"]["containers"][0]["command"] = ["certgen", f"--secret-name={name}"]
    return job


def test_a_hook_makes_its_secret_or_fails_with_a_log(box):
    good = box.create(hook("good"))
    bad = box.create(hook("bad", **{FAULT_ANNOTATION: "Error", LOG_ANNOTATION: "first\nlast\n"}))

    eventually("one to complete", lambda: holds(box.cluster.get(Ref.of(good)), "Complete"))
    eventually("one to fail", lambda: holds(box.cluster.get(Ref.of(bad)), "Failed"))

    assert [Ref.of(each).name for each in box.cluster.each(kinds.SECRET, "default")] == ["good"]
    failed, completed = map(Ref.of, box.cluster.each(kinds.POD, "default"))
    assert box.cluster.log(failed, "main", 1) == "last\n"
    with pytest.raises(Unreadable):
        box.cluster.log(completed, "main", 1)


def backend(box, name, labels, **pod):
    deployment = objects.workload(kinds.DEPLOYMENT, name, **pod)
    deployment["metadata"]["labels"] = labels
    box.create(addons.service(name, "default", name))
    return Ref.of(box.create(deployment))


def test_only_a_stacks_pod_answers_its_registrations_and_only_while_it_lives(box):
    ours = backend(box, "ours", {INSTALL_LABEL: "widgets"})
    backend(box, "theirs", {})
    old, new = (Kind("example.com", "Widget", version) for version in ("v1", "v2"))
    crd = addons.crd(new, versions=("v1", "v2"), converter=("ours", "default"))
    del crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]
    box.create(crd)
    hooks = Ref.of(box.create(objects.webhooks("ours", "ours", "default")))
    apis = {name: box.create(objects.api_service(f"{name}.example", name, "default")) for name in ("ours", "theirs")}

    def availability(name):
        return condition(box.cluster.get(Ref.of(apis[name])), "Available").get("reason")

    eventually("the CA", lambda: box.cluster.get(hooks)["webhooks"][0]["clientConfig"].get("caBundle"))
    eventually("admission and conversion", lambda: box.accepts(old.new("first")))
    eventually("discovery", lambda: availability("ours") == "Passed")
    eventually("silence", lambda: availability("theirs") == "FailedDiscoveryCheck")

    box.patch(ours, {"spec": {"replicas": 0}})

    eventually(
        "its end", lambda: availability("ours") != "Passed" and not list(box.cluster.each(kinds.POD, labels="app=ours"))
    )
    assert not box.accepts(new.new("second"))


def test_a_stacks_pod_serves_the_certificate_that_it_mounts(box):
    authority = trustme.CA()
    leaf = authority.issue_cert("ours.default.svc")
    blobs = (authority.cert_pem, leaf.cert_chain_pems[0], leaf.private_key_pem)
    bundle, certificate, key = (base64.b64encode(blob.bytes()).decode() for blob in blobs)
    box.create(kinds.SECRET.new("tls", "default", data={"tls.crt": certificate, "tls.key": key}))
    backend(box, "ours", {INSTALL_LABEL: "widgets"}, volumes=[{"name": "tls", "secret": {"secretName": "tls"}}])
    api = objects.api_service("ours.example", "ours", "default")
    api["spec"] |= {"insecureSkipTLSVerify": False, "caBundle": bundle}
    box.create(api)

    # The availability probe verifies no certificate, but a proxied request does.
    eventually("an answer", lambda: answers(box, "/apis/ours.example/v1"))
    assert box.cluster.get(Ref.of(api))["spec"]["caBundle"] == bundle


def answers(box, path):
    try:
        return box.cluster.transport.request("GET", path, retry=False)
    except ClusterError:
        return None
