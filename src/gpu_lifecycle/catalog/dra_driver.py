"""This module describes the DRA driver for NVIDIA GPUs, which hands out GPUs and ComputeDomains through claims.

From v26.7 NVIDIA's operator runs the same programs for a GPUCluster. That copy counts as someone else's DRA driver:
it finalizes ComputeDomains, so nothing is stripped or reaped beside it.
"""

import re
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog.composition import NfdNeeds, Planned
from gpu_lifecycle.catalog.entry import (
    Chart,
    Checks,
    CleanupPolicy,
    Controller,
    Entry,
    Neighbours,
    NodeMarks,
    Operands,
    Removal,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
    Verdict,
)
from gpu_lifecycle.catalog.gpu_pods import RESOURCE_CLAIM
from gpu_lifecycle.catalog.nvidia.gpus import plugin_resources
from gpu_lifecycle.catalog.nvidia.names import CLUSTER_POLICY, COMPUTE_DOMAIN, GPU, GPU_CLUSTER
from gpu_lifecycle.catalog.offers import RESOURCE_SLICE
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    dig,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, has_ended

NAME = "dra-driver"
GROUP = COMPUTE_DOMAIN.group
CLIQUE = Kind(GROUP, "ComputeDomainClique", "")
DEVICE_CLASS, CLAIM_TEMPLATE = (Kind(RESOURCE_CLAIM.group, n, "") for n in ("DeviceClass", "ResourceClaimTemplate"))
# It is the finalizer, and the label that ties nodes, DaemonSets and templates to a ComputeDomain's UID.
DOMAIN_KEY = f"{GROUP}/computeDomain"
GPU_DRIVER, DOMAIN_DRIVER = "gpu.nvidia.com", "compute-domain.nvidia.com"

# The DeviceClass that the chart has whenever that driver is turned on.
_DRIVER_OF_CLASS = {GPU_DRIVER: GPU_DRIVER, "compute-domain-daemon.nvidia.com": DOMAIN_DRIVER}
_CHART_NAMES = ("dra-driver-nvidia-gpu", "nvidia-dra-driver-gpu")  # Since 0.4, and in 25.x before it.
_OPERATORS_DRIVER_ROOT = "/run/nvidia/driver"


def _starts(workload: Obj, program: str) -> bool:
    """The chart starts its kubelet plugins from a shell script."""
    texts = (str(text) for each in containers(workload) for key in ("command", "args") for text in each.get(key) or [])
    return any(word.rpartition("/")[2] == program for text in texts for word in text.split())


def _in_use(reader: Reader, removal: Removal) -> list[Finding]:
    drivers = {driver for name, driver in _DRIVER_OF_CLASS.items() if name in removal.takes(DEVICE_CLASS)}
    if removal.whole and not drivers:
        drivers = {GPU_DRIVER, DOMAIN_DRIVER}
    going = set(map(uid_of, COMPUTE_DOMAIN.among(removal.objects)))

    def loses(claim: Obj) -> bool:
        devices = dig(claim, "status", "allocation", "devices", default={})
        domains = (dig(each, "opaque", "parameters", "domainID") for each in devices.get("config") or [])
        return any(each["driver"] in drivers for each in devices.get("results") or []) or not going.isdisjoint(domains)

    listed = reader.each(RESOURCE_CLAIM) if drivers or going else ()
    claims = [claim for claim in listed if loses(claim) and not _is_finished(reader, claim)]
    domains = [
        each
        for each in (reader.each(COMPUTE_DOMAIN) if DOMAIN_DRIVER in drivers else ())
        if not is_terminating(each) and not (marking_stack(each) and uid_of(each) in removal.going_uids)
    ]
    users = (
        count(len(found), what) for found, what in ((claims, "allocated claim"), (domains, "ComputeDomain")) if found
    )
    return Finding(
        "workloads-running",
        f"NVIDIA's DRA driver is in use by {' and '.join(users)}",
        cause="Without the driver, a pod with such a ResourceClaim can neither start nor terminate, and a "
        "ComputeDomain cannot be deleted.",
        fix="Let the pods finish, and have their owners delete the ComputeDomains.",
        objects=refs((*claims, *domains)),
        addon=NAME,
    ).if_any_objects()


def _is_finished(reader: Reader, claim: Obj) -> bool:
    """Kubernetes takes a moment to release the claim of a pod that has ended."""

    def has_finished(consumer: Obj) -> bool:
        is_pod = consumer.get("resource") == "pods" and not consumer.get("apiGroup")
        pod = reader.get(kinds.POD.named(consumer["name"], namespace_of(claim))) if is_pod else None
        return pod is not None and uid_of(pod) == consumer["uid"] and has_ended(pod)

    consumers = dig(claim, "status", "reservedFor", default=[])
    return bool(consumers) and all(map(has_finished, consumers))


def _review(planned: Planned) -> Iterator[Finding]:
    own, operators = planned[NAME], planned.get("nvidia", ())
    if clusters := GPU_CLUSTER.among(operators):
        yield Finding(
            "duplicate-controller",
            "nvidia's GPUCluster runs a DRA driver of its own",
            cause="The two DRA drivers would register under the same names on each node, and undo each other's work.",
            fix=f"Remove {NAME} from the stack, or use a ClusterPolicy in place of the GPUCluster.",
            objects=refs(clusters),
            addon=NAME,
        )
    policies, plugins = CLUSTER_POLICY.among(operators), kinds.DAEMON_SET.among(own)
    if any(_starts(each, "gpu-kubelet-plugin") for each in plugins) and any(map(plugin_resources, policies)):
        yield Finding(
            "duplicate-device-plugin",
            f"{NAME} and nvidia's device plugin would both allocate GPUs",
            cause="Neither knows what the other has allocated, so on a node that runs both, two pods can get the "
            "same GPU.",
            fix="Set `devicePlugin.enabled: false` in the values of nvidia, or `resources.gpus.enabled: false` in "
            f"those of {NAME}; or keep the two on different nodes.",
            objects=refs(policies),
            addon=NAME,
            severity=Severity.WARNING,
        )
    variables = (each for plugin in plugins for container in containers(plugin) for each in container.get("env") or [])
    roots = {each.get("value") for each in variables if each["name"] == "NVIDIA_DRIVER_ROOT"}
    # Only a warning, as the operator installs no driver on a node that already has one.
    if roots == {"/"} and any(dig(policy, "spec", "driver", "enabled", default=True) for policy in policies):
        yield Finding(
            "missing-dependency",
            f"{NAME} looks for a preinstalled driver, and nvidia installs one elsewhere",
            cause=f"Its kubelet plugin does not start on a node whose driver is in {_OPERATORS_DRIVER_ROOT}.",
            fix=f"Set `nvidiaDriverRoot: {_OPERATORS_DRIVER_ROOT}` in its values, unless the nodes have a driver.",
            objects=refs(plugins),
            addon=NAME,
            severity=Severity.WARNING,
        )


def _slices(reader: Reader) -> list[Obj]:
    return [each for each in reader.each(RESOURCE_SLICE) if each["spec"]["driver"] in (GPU_DRIVER, DOMAIN_DRIVER)]


def _readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    return Verdict() if _slices(reader) else Verdict(unverified="no node has published a ResourceSlice of the driver")


def _is_domains(obj: Obj, _: Footprint) -> bool:
    return DOMAIN_KEY in labels_of(obj) and DOMAIN_KEY in finalizers_of(obj)


def _is_domain_slice(obj: Obj, _: Footprint) -> bool:
    """Only the metadata is at hand. The name has an index before the driver's, or in earlier versions the node's."""
    nodes = (re.escape(owner["name"]) for owner in owners_of(obj) if owner["kind"] == kinds.NODE.name)
    return any(re.match(rf"([0-9a-f]+|{node})-{re.escape(DOMAIN_DRIVER)}-", name_of(obj)) for node in nodes)


def _slices_left(reader: Reader) -> list[Finding]:
    """A GPU plugin needs no controller, so that the last controller has gone does not prove whose these are."""
    left = refs(_slices(reader))
    return Finding(
        "left-to-others",
        f"NVIDIA's GPUs are still listed in {count(len(left), 'ResourceSlice')}",
        cause="Each node's kubelet deletes them itself, once no plugin of the driver has run there for 30 seconds.",
        fix="Nothing.",
        objects=left,
        addon=NAME,
        severity=Severity.INFO,
    ).if_any_objects()


ENTRY = Entry(
    name=NAME,
    role=Role.OPERATOR,
    tier=Tier.DRA,
    chart=Chart(
        name=_CHART_NAMES[0],
        repo="oci://registry.k8s.io/dra-driver-nvidia/charts",
        former_repo="https://helm.ngc.nvidia.com/nvidia",
        namespace=_CHART_NAMES[0],
        release=_CHART_NAMES[0],
        newest="0.4.0",
    ),
    neighbours=Neighbours(
        privileged=True,
        # Its plugin is placed by NFD's labels or by `nvidia.com/gpu.present`, so it can do without NFD.
        nfd_needs=NfdNeeds(tolerations=({"key": GPU, "operator": "Exists", "effect": "NoSchedule"},)),
        review=_review,
    ),
    controller=Controller(
        runs_in=lambda workload: _starts(workload, "compute-domain-controller"),
        is_optional=True,
        crd_groups=(GROUP,),
        other_kinds=(CLIQUE.name,),
    ),
    operands=Operands(pull_secrets_value="imagePullSecrets"),
    teardown=Teardown(
        in_use=_in_use,
        drain_order=(COMPUTE_DOMAIN,),
        finalizers=frozenset({DOMAIN_KEY}),
        runtime_objects=(
            *(RuntimeObject.named(kinds.LEASE, f"{name}-controller") for name in _CHART_NAMES),
            # What a ComputeDomain's finalizer would have deleted. They have no owner reference.
            RuntimeObject(kinds.DAEMON_SET, _is_domains, CleanupPolicy.ANYWHERE),
            RuntimeObject(CLAIM_TEMPLATE, _is_domains, CleanupPolicy.ANYWHERE),
            RuntimeObject(CLIQUE, lambda clique, _: DOMAIN_KEY in labels_of(clique), CleanupPolicy.ANYWHERE),
            RuntimeObject(RESOURCE_SLICE, _is_domain_slice, CleanupPolicy.ANYWHERE),
        ),
        node_marks=lambda node: NodeMarks(labels=frozenset(labels_of(node).keys() & {DOMAIN_KEY})),
        aftermath=_slices_left,
    ),
    checks=Checks(readiness=_readiness, related_kinds=(DEVICE_CLASS, RESOURCE_SLICE, RESOURCE_CLAIM)),
)
