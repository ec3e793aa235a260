"""These stand-ins do what the add-ons' controllers do, each only while a pod of it is ready.

A pod runs a program if one of its containers has that program's name or command, whatever its image is.
Those for NVIDIA's and AMD's operators and for KMM are the sandbox's own.
"""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import (
    Kind,
    annotations_of,
    dig,
    finalizers_of,
    holds,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
)
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs import kmm
from gpu_lifecycle.sandbox.programs.amd import operator as amd
from gpu_lifecycle.sandbox.programs.amd.node_programs import Labeller
from gpu_lifecycle.sandbox.programs.nvidia import operator as nvidia
from gpu_lifecycle.sandbox.programs.nvidia.drivers import NVIDIA_DRIVER
from gpu_lifecycle.sandbox.programs.nvidia.gpu_cluster import GPU_CLUSTER
from gpu_lifecycle.sandbox.programs.nvidia.node_programs import FeatureDiscovery
from tests.fake.acts import change, conditions, ensure, is_ready, report
from tests.fake.stand_ins import StoreWorld
from tests.support.objects import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE, TOPOLOGY, WORKLOAD

IN_USE = "kueue.x-k8s.io/resource-in-use"
KUEUE_LEASE = "c1f6bfd2.kueue.x-k8s.io"
NODE_FEATURE = Kind("nfd.k8s-sigs.io", "NodeFeature", "v1alpha1")
RULE = Kind("nfd.k8s-sigs.io", "NodeFeatureRule", "v1alpha1")
CLUSTER_POLICY = Kind("nvidia.com", "ClusterPolicy")
GPU_NODE = "gpu-0"
GPU = "nvidia.com/gpu"
_FEATURE = "feature.node.kubernetes.io/"
PCI_LABEL = f"{_FEATURE}pci-10de.present"
_LABEL_LIST, _NODE_NAME = "nfd.node.kubernetes.io/feature-labels", "nfd.node.kubernetes.io/node-name"
_PLUGINS = {GPU: "nvidia-device-plugin-daemonset", "amd.com/gpu": "amd-device-plugin"}
_SYSTEM = {f"{_FEATURE}system-os_release.ID": "ubuntu", f"{_FEATURE}system-os_release.VERSION_ID": "24.04"}
_VENDOR_LABELS = {"10de": {PCI_LABEL: "true"}, "1002": {f"{_FEATURE}amd-gpu": "true"}}


def _running(store, program):
    def runs_it(container):
        return container["name"] == program or container.get("command") == [program]

    return [pod for pod in store.all(kinds.POD) if any(map(runs_it, pod["spec"]["containers"])) and is_ready(pod)]


def _leader(store, program, lease):
    """Each namespace has an election of its own."""
    pods = _running(store, program)
    for namespace, pod in {namespace_of(pod): pod for pod in reversed(pods)}.items():
        spec = {"holderIdentity": f"{name_of(pod)}_0", "leaseDurationSeconds": 15, "renewTime": store.clock.stamp()}
        ensure(store, kinds.LEASE.new(lease, namespace, spec=spec))
    return pods[0] if pods else None


def _kueue(store):
    if not _leader(store, "kueue", KUEUE_LEASE):
        return
    queues, flavors = store.all(CLUSTER_QUEUE), store.all(FLAVOR)
    groups = [group for queue in queues for group in dig(queue, "spec", "resourceGroups", default=[])]
    unfinished = [each for each in store.all(WORKLOAD) if not holds(each, "Finished")]
    used = {
        CLUSTER_QUEUE: {dig(each, "status", "admission", "clusterQueue") for each in unfinished},
        FLAVOR: {flavor["name"] for group in groups for flavor in group["flavors"]},
        TOPOLOGY: {dig(flavor, "spec", "topologyName") for flavor in flavors},
    }
    for queue in (*queues, *store.all(LOCAL_QUEUE)):
        report(store, queue, conditions=conditions(store, queue, Active=(True, "Ready")))
    for kind, names in used.items():
        for obj in store.all(kind):
            held = finalizers_of(obj)
            if not is_terminating(obj) and IN_USE not in held:
                change(store, obj, {"metadata": {"finalizers": [*held, IN_USE]}}, "kueue")
            elif is_terminating(obj) and name_of(obj) not in names:
                change(store, obj, {"metadata": {"finalizers": [each for each in held if each != IN_USE]}}, "kueue")


def _nfd_workers(store):
    for pod in _running(store, "nfd-worker"):
        node, namespace = pod["spec"]["nodeName"], namespace_of(pod)
        hardware = hardware_of(store.get(kinds.NODE.named(node)) or kinds.NODE.new(node))
        labels = _SYSTEM | _VENDOR_LABELS.get(hardware.pci_vendor, {})
        feature = NODE_FEATURE.new(node, namespace, metadata={"labels": {_NODE_NAME: node}}, spec={"labels": labels})
        if daemons := store.get(kinds.DAEMON_SET.named(owners_of(pod)[0]["name"], namespace)):
            ensure(store, feature, daemons)


def _nfd_master(store):
    """A rule matches every node that has a worker."""
    if not _leader(store, "nfd-master", "nfd-master.nfd.kubernetes.io"):
        return
    rules = [rule for each in store.all(RULE) for rule in dig(each, "spec", "rules", default=[])]
    for node in store.all(kinds.NODE):
        own = [each["spec"] for each in store.all(NODE_FEATURE) if labels_of(each).get(_NODE_NAME) == name_of(node)]
        labels = {_qualified(k): v for source in own and own + rules for k, v in source.get("labels", {}).items()}
        stale = dict.fromkeys(map(_qualified, filter(None, annotations_of(node).get(_LABEL_LIST, "").split(","))))
        listed = ",".join(sorted(key.removeprefix(_FEATURE) for key in labels))
        if labels or stale:
            metadata = {"labels": stale | labels, "annotations": {_LABEL_LIST: listed or None}}
            change(store, node, {"metadata": metadata}, "nfd-master")


def _qualified(label):
    return label if "/" in label else _FEATURE + label


def _controller(name, stand_in):
    def run(store):
        if pod := _leader(store, name, stand_in.lease):
            stand_in(StoreWorld(store), pod).reconcile()

    return run


def _on_each_node(name, stand_in):
    def run(store):
        for pod in _running(store, name):
            stand_in(StoreWorld(store), pod).step()

    return run


def _device_plugins(store):
    served = {gpu: {pod["spec"]["nodeName"] for pod in _running(store, name)} for gpu, name in _PLUGINS.items()}
    for node in store.all(kinds.NODE):
        gpus = {gpu: "8" if name_of(node) in nodes else None for gpu, nodes in served.items()}
        report(store, node, capacity=gpus, allocatable=gpus)


_ALWAYS = {kinds.POD, kinds.CRD, kinds.LEASE}
_OPERATORS = {*_ALWAYS, kinds.NODE, kinds.NAMESPACE, kinds.DAEMON_SET}
PROGRAMS = (
    ({*_ALWAYS, CLUSTER_QUEUE, LOCAL_QUEUE, FLAVOR, TOPOLOGY, WORKLOAD}, _kueue),
    ({*_ALWAYS, NODE_FEATURE}, _nfd_workers),
    ({*_ALWAYS, NODE_FEATURE, RULE, kinds.NODE}, _nfd_master),
    (
        {*_OPERATORS, CLUSTER_POLICY, NVIDIA_DRIVER, GPU_CLUSTER, kinds.RUNTIME_CLASS},
        _controller("gpu-operator", nvidia.Operator),
    ),
    ({*_ALWAYS, NODE_FEATURE}, _on_each_node("gpu-feature-discovery", FeatureDiscovery)),
    ({*_OPERATORS, amd.DEVICE_CONFIG, kmm.MODULE, kmm.NODE_CONFIG}, _controller("amd-operator", amd.Operator)),
    ({*_OPERATORS, kmm.MODULE, kmm.NODE_CONFIG}, _controller("kmm", kmm.Controller)),
    ({kinds.POD}, _on_each_node("amd-node-labeller", Labeller)),
    ({kinds.POD}, _device_plugins),
)
