"""These are the smallest object lists that pass for the add-ons, and the record that Helm would keep of one."""

import base64
import json

import trustme

from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.objects import Kind, name_of
from gpu_lifecycle.sandbox.programs.amd.operands import REMEDIATION_STATUS
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from gpu_lifecycle.sandbox.programs.kmm import MODULE, NODE_CONFIG
from gpu_lifecycle.sandbox.programs.nvidia.drivers import NVIDIA_DRIVER
from tests.fake.programs import CLUSTER_POLICY, NODE_FEATURE, RULE
from tests.support import objects as tenants

AUTHORITY = base64.b64encode(trustme.CA().cert_pem.bytes()).decode()
_RBAC = "rbac.authorization.k8s.io"
_OPTIONAL_OPERANDS = ("driver", "toolkit", "validator", "dcgmExporter", "gfd", "migManager")


def crd(kind, scope="Cluster", versions=(), converter=None):
    """The last of `versions` is stored. `converter` is a (name, namespace) pair."""
    versions = versions or (kind.version,)
    plural = kind.name.lower().removesuffix("y") + {"y": "ies", "s": "es"}.get(kind.name[-1], "s")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    listed = [
        {
            "name": name,
            "served": True,
            "storage": name == versions[-1],
            "schema": schema,
            "subresources": {"status": {}},
        }
        for name in versions
    ]
    spec = {"group": kind.group, "names": {"kind": kind.name, "plural": plural}, "scope": scope, "versions": listed}
    if converter:
        client = {"service": {"name": converter[0], "namespace": converter[1]}, "caBundle": AUTHORITY}
        spec["conversion"] = {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client},
        }
    return kinds.CRD.new(f"{plural}.{kind.group}", spec=spec)


def workload(kind, name, namespace, *containers, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": list(containers), **spec}}
    return kind.new(name, namespace, spec={"selector": {"matchLabels": {"app": name}}, "template": template})


def service(name, namespace, app):
    return kinds.SERVICE.new(name, namespace, spec={"selector": {"app": app}, "ports": [{"port": 443}]})


def webhooks(kind, name, backend, *rules):
    """`backend` is a (name, namespace) pair, and each rule a (group, plurals) pair."""
    common = {"apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    hook = {
        "name": f"{name}.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "clientConfig": {"service": {"name": backend[0], "namespace": backend[1]}, "caBundle": AUTHORITY},
        "rules": [{"apiGroups": [group], "resources": list(plurals), **common} for group, plurals in rules],
    }
    return kind.new(name, webhooks=[hook])


def _rbac(name, namespace, group):
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
    return [
        kinds.SERVICE_ACCOUNT.new(name, namespace),
        kinds.CLUSTER_ROLE.new(name, rules=[{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]),
        kinds.CLUSTER_ROLE_BINDING.new(name, roleRef=role, subjects=subjects),
    ]


def kueue(version="0.17.0", namespace="kueue-system", image="registry.k8s.io/kueue/kueue"):
    """Before 0.16 it stores v1beta1."""
    name, backend, group = "kueue-controller-manager", ("kueue-webhook-service", namespace), tenants.FLAVOR.group
    versions = ("v1beta2", "v1beta1") if int(version.split(".")[1]) < 16 else ("v1beta1", "v1beta2")
    container = {"name": "kueue", "image": f"{image}:v{version}"}
    guarded = (group, ["clusterqueues", "resourceflavors", "workloads"])
    return [
        *(crd(kind, "Cluster", versions, backend) for kind in (tenants.CLUSTER_QUEUE, tenants.FLAVOR)),
        *(crd(kind, "Namespaced", versions, backend) for kind in (tenants.LOCAL_QUEUE, tenants.WORKLOAD)),
        crd(tenants.TOPOLOGY, "Cluster", versions),
        *_rbac(name, namespace, group),
        workload(kinds.DEPLOYMENT, name, namespace, container, serviceAccountName=name),
        service(*backend, name),
        webhooks(kinds.MUTATING_WEBHOOKS, "kueue-mutating-webhook-configuration", backend, ("batch", ["jobs"])),
        webhooks(kinds.VALIDATING_WEBHOOKS, "kueue-validating-webhook-configuration", backend, guarded),
    ]


def nfd(version="0.19.0", namespace="node-feature-discovery", image="registry.k8s.io/nfd/node-feature-discovery"):
    def running(kind, name):
        container = {"name": name, "image": f"{image}:v{version}", "command": [name]}
        return workload(kind, name, namespace, container, serviceAccountName="nfd")

    return [
        *(crd(NODE_FEATURE, "Namespaced"), crd(RULE), *_rbac("nfd", namespace, RULE.group)),
        *(running(kinds.DEPLOYMENT, "nfd-master"), running(kinds.DAEMON_SET, "nfd-worker")),
    ]


def nvidia(version="v26.3.3", namespace="gpu-operator", image="nvcr.io/nvidia/gpu-operator", **spec):
    """`spec` replaces sections of the ClusterPolicy, in which most operands are off so that tests stay fast."""
    name = "gpu-operator"
    container = {"name": name, "image": f"{image}:{version}", "command": [name]}
    operator = workload(kinds.DEPLOYMENT, name, namespace, container, serviceAccountName=name)
    operator["metadata"]["labels"] = {"helm.sh/chart": f"{name}-{version}", "app.kubernetes.io/version": version}
    off = {section: {"enabled": False} for section in _OPTIONAL_OPERANDS}
    policy = CLUSTER_POLICY.new("cluster-policy", spec={**off, "devicePlugin": {"enabled": True}, **spec})
    return [crd(CLUSTER_POLICY), *_rbac(name, namespace, CLUSTER_POLICY.group), operator, policy]


def nvidia_driver(name="default", version="580.126.20", **spec):
    """It needs `crd(NVIDIA_DRIVER)`, and a ClusterPolicy with `driver.useNvidiaDriverCRD` or a GPUCluster."""
    return NVIDIA_DRIVER.new(name, spec={"driverType": "gpu", "image": "driver", "version": version, **spec})


def amd(version="v1.5.1", namespace="kube-amd-gpu", **spec):
    """AMD's operator with KMM's controller and a DeviceConfig, whose sections `spec` gives."""

    def controller(name, image, **more):
        container = {"name": name, "image": f"docker.io/rocm/{image}:{version}", **more}
        return workload(kinds.DEPLOYMENT, name, namespace, container, serviceAccountName="amd")

    namespaced = (DEVICE_CONFIG, REMEDIATION_STATUS, MODULE, Kind("argoproj.io", "WorkflowTemplate", "v1alpha1"))
    selector = {"feature.node.kubernetes.io/amd-gpu": "true"}
    return [
        *(crd(kind, "Namespaced") for kind in namespaced),
        crd(NODE_CONFIG),
        *_rbac("amd", namespace, DEVICE_CONFIG.group),
        controller("amd-operator", "gpu-operator", args=["--config=controller_manager_config.yaml"]),
        controller("kmm", "kernel-module-management-operator"),
        DEVICE_CONFIG.new("default", namespace, spec={"selector": selector, **spec}),
    ]


def csi_nfs(version="4.13.4", namespace="kube-system", image="registry.k8s.io/sig-storage/nfsplugin"):
    def running(kind, name, sidecar):
        plugin = {"name": "nfs", "image": f"{image}:v{version}"}
        helper = {"name": sidecar, "image": f"registry.k8s.io/sig-storage/{sidecar}:v2.0.0"}
        return workload(kind, name, namespace, helper, plugin, serviceAccountName="csi-nfs")

    return [
        *_rbac("csi-nfs", namespace, "storage.k8s.io"),
        kinds.CSI_DRIVER.new("nfs.csi.k8s.io", spec={"attachRequired": False}),
        running(kinds.DEPLOYMENT, "csi-nfs-controller", "csi-provisioner"),
        running(kinds.DAEMON_SET, "csi-nfs-node", "csi-node-driver-registrar"),
    ]


def all_four():
    return {"kueue": kueue(), "nfd": nfd(), "nvidia": nvidia(), "csi-nfs": csi_nfs()}


def release_record(objects, name, namespace, clock, *, chart, version, status, hooks, revision):
    """`hooks` are objects that bear the annotation `helm.sh/hook`."""
    labels = {"owner": "helm", "name": name, "status": status, "version": str(revision)}
    metadata = {"labels": {**labels, "modifiedAt": str(int(clock.time()))}}
    record = kinds.SECRET.new(f"sh.helm.release.v1.{name}.v{revision}", namespace, metadata=metadata)
    content = {
        "name": name,
        "namespace": namespace,
        "version": revision,
        "info": {"status": status, "description": "", "last_deployed": clock.stamp()},
        "chart": {"metadata": {"name": chart, "version": version, "appVersion": version}},
        "config": {},
        "manifest": manifest_text(objects),
        "hooks": [
            {
                "name": name_of(hook),
                "kind": Kind.of(hook).name,
                "events": sorted(releases.hook_events(hook)),
                "manifest": json.dumps(hook),
            }
            for hook in hooks
        ],
    }
    return {**record, "type": "helm.sh/release.v1", "data": {"release": releases.encode(record, content)}}


def manifest_text(objects):
    return "".join(f"---\n{json.dumps(obj)}\n" for obj in objects)
