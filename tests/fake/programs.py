"""These stand-ins do what Kueue, NFD and NVIDIA's operator do, each only while a pod of it is ready.

A pod runs a program if one of its containers has that program's name, whatever its image is.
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
from tests.fake.acts import change, conditions, ensure, is_ready, report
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
_PLUGIN = "nvidia-device-plugin-daemonset"


def _running(store, program):
    named = (pod for pod in store.all(kinds.POD) if any(each["name"] == program for each in pod["spec"]["containers"]))
    return list(filter(is_ready, named))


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
        labels = {f"{_FEATURE}system-os_release.ID": "ubuntu", **({PCI_LABEL: "true"} if node == GPU_NODE else {})}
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


def _nvidia(store):
    pod = _leader(store, "gpu-operator", "53822513.nvidia.com")
    policy = next(iter(store.all(CLUSTER_POLICY)), None)
    if not pod or not policy or is_terminating(policy):
        return
    switch, gpu_nodes = f"{GPU}.deploy.device-plugin", 0
    for node in store.all(kinds.NODE):
        if labels_of(node).get(PCI_LABEL) == "true":
            labels = {f"{GPU}.present": "true", switch: labels_of(node).get(switch, "true")}
            gpu_nodes += labels[switch] == "true"
            change(store, node, {"metadata": {"labels": labels}}, "gpu-operator")
        elif labels_of(node).get(switch) == "true":
            change(store, node, {"metadata": {"labels": {f"{GPU}.present": "false", switch: None}}}, "gpu-operator")
    labels, containers = {"app": _PLUGIN}, [{"name": _PLUGIN, "image": "example.com/k8s-device-plugin:v1"}]
    template = {"metadata": {"labels": labels}, "spec": {"nodeSelector": {switch: "true"}, "containers": containers}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    operand = ensure(store, kinds.DAEMON_SET.new(_PLUGIN, namespace_of(pod), spec=spec), policy)
    is_done = dig(operand, "status", "numberReady") == gpu_nodes
    ready = conditions(store, policy, Ready=(is_done, "Reconciled" if is_done else "OperandNotReady"))
    report(store, policy, conditions=ready, state="ready" if is_done else "notReady", namespace=namespace_of(pod))


def _device_plugin(store):
    served = {pod["spec"]["nodeName"] for pod in _running(store, _PLUGIN)}
    for node in store.all(kinds.NODE):
        gpus = {GPU: "8" if name_of(node) in served else None}
        report(store, node, capacity=gpus, allocatable=gpus)


_ALWAYS = {kinds.POD, kinds.CRD, kinds.LEASE}
PROGRAMS = (
    ({*_ALWAYS, CLUSTER_QUEUE, LOCAL_QUEUE, FLAVOR, TOPOLOGY, WORKLOAD}, _kueue),
    ({*_ALWAYS, NODE_FEATURE}, _nfd_workers),
    ({*_ALWAYS, NODE_FEATURE, RULE, kinds.NODE}, _nfd_master),
    ({*_ALWAYS, CLUSTER_POLICY, kinds.NODE, kinds.DAEMON_SET}, _nvidia),
    ({kinds.POD}, _device_plugin),
)
