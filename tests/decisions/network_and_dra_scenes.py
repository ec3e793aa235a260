"""Upstream's renders of the network operator and the DRA driver, and stand-ins for what their controllers do."""

import json

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import (
    Kind,
    Ref,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    uid_of,
)
from tests.fake import addons, world
from tests.fake.acts import change, ensure, is_ready, owner_reference, report
from tests.fake.programs import GPU_NODE
from tests.support.objects import pod
from tests.support.sources import upstream

NODE = kinds.NODE.named(GPU_NODE)
NETWORK_HOME, DRA_HOME = "nvidia-network-operator", "dra-driver-nvidia-gpu"
OPERATOR = kinds.DEPLOYMENT.named("network-operator", NETWORK_HOME)
CONTROLLER = kinds.DEPLOYMENT.named(f"{DRA_HOME}-controller", DRA_HOME)
NIC_POLICY, MACVLAN = (Kind("mellanox.com", name, "v1alpha1") for name in ("NicClusterPolicy", "MacvlanNetwork"))
ATTACHMENT = Kind("k8s.cni.cncf.io", "NetworkAttachmentDefinition")
DOMAIN, CLIQUE = (Kind("resource.nvidia.com", name, "v1beta1") for name in ("ComputeDomain", "ComputeDomainClique"))
CLAIM, TEMPLATE, SLICE = (Kind("resource.k8s.io", f"Resource{name}") for name in ("Claim", "ClaimTemplate", "Slice"))
WAIT, DOMAIN_KEY = "network.nvidia.com/operator.mofed.wait", "resource.nvidia.com/computeDomain"


def image(name, **more):
    return {"image": name, "repository": "nvcr.io/nvidia/mellanox", "version": "v1", **more}


def nic_policy(name="nic-cluster-policy", **spec):
    shared = {"configList": [{"resourceName": "shared_a"}, {"resourceName": "ib", "resourcePrefix": "example.com"}]}
    sriov = {"resourceList": [{"resourceName": "hostdev", "resourcePrefix": "nvidia.com"}]}
    sections = {
        "ofedDriver": image("doca-driver"),
        "rdmaSharedDevicePlugin": image("k8s-rdma-shared-dev-plugin", config=json.dumps(shared)),
        "sriovDevicePlugin": image("sriov-network-device-plugin", config=json.dumps(sriov)),
    }
    return NIC_POLICY.new(name, spec=sections | spec)


def macvlan(name):
    return MACVLAN.new(name, spec={"networkNamespace": "default", "master": "eth0"})


def domain(name="team"):
    return DOMAIN.new(name, "default", spec={"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": name}}})


def network_operator(*objects):
    settings = upstream("", "network-operator/v26.4.1-no-nfd", objects=list(objects), timeout=100)
    return {"nfd": addons.nfd(), "network-operator": settings}


def dra_driver(*objects):
    return {"dra-driver": upstream("", "dra-driver-nvidia-gpu/v0.4.0", objects=list(objects), timeout=100)}


def user(name="trainer", namespace="default", *, networks=None, limits=None, phase=None, **spec):
    made = pod(name, namespace, **{"nodeName": GPU_NODE, "resources": {"limits": limits or {}}, **spec})
    made["metadata"]["annotations"] = {"k8s.v1.cni.cncf.io/networks": networks} if networks else {}
    return made | ({"status": {"phase": phase}} if phase else {})


def claim(driver, *pods, name="devices", **devices):
    allocation = {"devices": {"results": [{"driver": driver, "device": "0"}], **devices}}
    reserved = [{"resource": "pods", "name": name_of(each), "uid": uid_of(each)} for each in pods]
    return CLAIM.new(name, "default", spec={}, status={"allocation": allocation, "reservedFor": reserved})


def resource_slice(fake, name, driver, **spec):
    metadata = {"ownerReferences": [owner_reference(fake.get(NODE))]}
    spec |= {"driver": driver, "nodeName": GPU_NODE}
    return Ref.of(fake.create(SLICE.new(name, metadata=metadata, spec=spec)))


def _home_of(store, container):
    pods = (each for each in store.all(kinds.POD) if each["spec"]["containers"][0]["name"] == container)
    return next((namespace_of(each) for each in pods if is_ready(each)), None)


def _network_operator(store):
    if not (home := _home_of(store, "network-operator")):
        return
    ensure(store, kinds.LEASE.new("12620820.mellanox.com", home, spec={}))
    for policy in store.all(NIC_POLICY):
        driver = addons.workload(kinds.DAEMON_SET, "mofed", home, {"name": "mofed", "image": "doca-driver"})
        ensure(store, driver, policy)
        change(store, store.get(NODE), {"metadata": {"labels": {WAIT: "false"}}}, "manager")
        report(store, policy, state="ready")
    for network in store.all(MACVLAN):
        ensure(store, ATTACHMENT.new(name_of(network), network["spec"]["networkNamespace"], spec={}), network)
        report(store, network, state="ready")


def _domain_controller(store):
    """As upstream's does, it ties what it makes to a ComputeDomain by a label and a finalizer, and by no owner."""
    if not (home := _home_of(store, "compute-domain")):
        return
    for each in store.all(DOMAIN):
        marks = {"labels": {DOMAIN_KEY: uid_of(each)}, "finalizers": [DOMAIN_KEY]}
        daemons = addons.workload(kinds.DAEMON_SET, f"imex-{name_of(each)}", home, {"name": "imex", "image": "imex"})
        made = [daemons, TEMPLATE.new(name_of(each), namespace_of(each), spec={})]
        if not is_terminating(each):
            change(store, each, {"metadata": {"finalizers": [DOMAIN_KEY]}})
            for obj in made:
                ensure(store, {**obj, "metadata": obj["metadata"] | marks})
        elif DOMAIN_KEY in finalizers_of(each):
            for live in filter(None, map(store.get, map(Ref.of, made))):
                assert labels_of(live)[DOMAIN_KEY] == uid_of(each)
                change(store, live, {"metadata": {"finalizers": []}})
                store.delete(Ref.of(live))
            change(store, each, {"metadata": {"finalizers": []}})


def run_controllers(monkeypatch):
    watched = {kinds.POD, NIC_POLICY, MACVLAN, DOMAIN}
    added = ((watched, _network_operator), (watched, _domain_controller))
    monkeypatch.setattr(world, "_CONTROLLERS", (*world._CONTROLLERS, *added))
