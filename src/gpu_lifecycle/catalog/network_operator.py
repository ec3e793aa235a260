"""This module describes the NVIDIA Network Operator, whose policies own the NIC driver, device plugins and Multus."""

import json
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.catalog.composition import NfdNeeds, Planned
from gpu_lifecycle.catalog.entry import (
    Bundled,
    Chart,
    Checks,
    Controller,
    Entry,
    Hook,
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
from gpu_lifecycle.catalog.gpu_pods import limited_resources
from gpu_lifecycle.catalog.nvidia.images import image_field, image_sections
from gpu_lifecycle.catalog.nvidia.marks import NODE_POOLS, DriverUpgrade
from gpu_lifecycle.catalog.operands import first_lag, operands_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind, without_schemas
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.images import ImageField
from gpu_lifecycle.model.managed import label_writers
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    dig,
    is_owned_by,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, has_ended

NAME = "network-operator"
GROUP = "mellanox.com"
CLUSTER_POLICY, NODE_POLICY = POLICIES = tuple(Kind(GROUP, name, "") for name in ("NicClusterPolicy", "NicNodePolicy"))
NETWORKS = tuple(Kind(GROUP, name, "") for name in ("HostDeviceNetwork", "IPoIBNetwork", "MacvlanNetwork"))
ATTACHMENT = Kind("k8s.cni.cncf.io", "NetworkAttachmentDefinition", "")
POLICY_NAME = "nic-cluster-policy"  # The operator ignores a NicClusterPolicy of any other name.
HAS_NIC = f"{nfd.FEATURE_PREFIX}pci-15b3.present"
# DaemonSets select nodes on which these are `false`: the driver is loaded, and the NICs are configured.
WAIT_LABELS = tuple(f"network.nvidia.com/operator.{what}.wait" for what in ("mofed", "nic-configuration"))

_SRIOV = "sriovnetwork.openshift.io"  # The group of the SR-IOV subchart.
_SRIOV_NETWORKS = tuple(Kind(_SRIOV, name, "") for name in ("SriovNetwork", "SriovIBNetwork", "OVSNetwork"))
_UPGRADE = DriverUpgrade(NAME, "nvidia.com/ofed-driver-upgrade")
# Each device plugin's section of a policy, the list in its `config`, and the prefix that it gives resources by default.
_PLUGINS = (("rdmaSharedDevicePlugin", "configList", "rdma"), ("sriovDevicePlugin", "resourceList", "intel.com"))
# Multus' annotations, each with the namespace of a bare name. The pod's own is "".
_SELECTIONS = (("k8s.v1.cni.cncf.io/networks", ""), ("v1.multus-cni.io/default-network", "kube-system"))


def _is_operator(workload: Obj) -> bool:
    """The image proves nothing: AMD, OpenShift and the SR-IOV project each have a `network-operator` too."""
    return any(each["name"] == "STATE_MANIFEST_BASE_DIR" for c in containers(workload) for each in c.get("env") or [])


def _operand_images(policy: Obj) -> Iterator[ImageField]:
    for name, section, _ in image_sections("spec", policy.get("spec") or {}):
        shared = dig(policy, "spec", "global", default={})
        yield from image_field(section, shared, per_os=name == "ofedDriver")


def _use_pull_secrets(policy: Obj, names: Sequence[str]) -> None:
    for _, section, _ in image_sections("spec", policy.get("spec") or {}):
        listed = section.get("imagePullSecrets") or dig(policy, "spec", "global", "imagePullSecrets", default=[])
        section["imagePullSecrets"] = list(dict.fromkeys([*listed, *names]))


def _parsed(text: str, *path: str) -> list[Obj]:
    """Return the objects of a list in JSON text. What is malformed configures and attaches nothing."""
    try:
        listed = dig(json.loads(text), *path)
    except ValueError:
        return []
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _resources(policy: Obj) -> Iterator[str]:
    for section, key, prefix in _PLUGINS:
        for each in _parsed(dig(policy, "spec", section, "config", default=""), key):
            yield f"{each.get('resourcePrefix') or prefix}/{each.get('resourceName')}"


def _attachment_of(network: Obj) -> str:
    return f"{dig(network, 'spec', 'networkNamespace') or namespace_of(network) or 'default'}/{name_of(network)}"


def _attachments(pod: Obj) -> Iterator[str]:
    """Yield the NetworkAttachmentDefinitions that a pod names, as namespace/name."""
    for annotation, home in _SELECTIONS:
        text, home = annotations_of(pod).get(annotation, "").strip(), home or namespace_of(pod)
        if text.startswith("["):
            yield from (f"{each.get('namespace') or home}/{each.get('name')}" for each in _parsed(text))
        else:
            names = filter(None, (each.partition("@")[0].replace(" ", "").strip() for each in text.split(",")))
            yield from (name if "/" in name else f"{home}/{name}" for name in names)


def _in_use(reader: Reader, removal: Removal) -> list[Finding]:
    def going(among: Sequence[Kind], *, everything: bool) -> list[Obj]:
        listed = (obj for kind in among if everything or removal.takes(kind) for obj in reader.each(kind))
        return [obj for obj in listed if everything or name_of(obj) in removal.takes(Kind.of(obj))]

    policies = [each for each in going(POLICIES, everything=removal.whole) if not _is_ignored(each)]
    # Every network relies on the driver and the CNI plugins that the NicClusterPolicy installs.
    networks = going(NETWORKS, everything=removal.whole or bool(CLUSTER_POLICY.among(policies)))
    if removal.whole:
        networks += [obj for kind in _SRIOV_NETWORKS for obj in reader.each(kind) if uid_of(obj) in removal.going_uids]
    elif not (policies or networks):
        return []
    return _pods_using(reader, policies, networks, whole=removal.whole) + _objects_in_owned_crds(reader, policies)


def _pods_using(reader: Reader, policies: Sequence[Obj], networks: Sequence[Obj], *, whole: bool) -> list[Finding]:
    resources = {name for policy in policies for name in _resources(policy)}
    made = set(map(_attachment_of, networks))
    runs_multus = any(dig(policy, "spec", "secondaryNetwork", "multus") for policy in policies)

    def uses(pod: Obj) -> bool:
        has_device = any(name in resources or (whole and name.startswith("rdma/")) for name in limited_resources(pod))
        return has_device or any(runs_multus or name in made for name in _attachments(pod))

    pods = refs(
        pod for pod in reader.each(kinds.POD) if pod["spec"].get("nodeName") and not has_ended(pod) and uses(pod)
    )
    return Finding(
        "workloads-running",
        f"The network operator's networks or devices are in use by {count(len(pods), 'pod')}",
        cause="Removing the add-on removes the networks, or the driver and plugins behind them.",
        fix="Let the pods finish, or move them to another cluster.",
        objects=pods,
        addon=NAME,
    ).if_any_objects()


def _is_ignored(policy: Obj) -> bool:
    return Kind.of(policy) == CLUSTER_POLICY and name_of(policy) != POLICY_NAME


def _review(planned: Planned) -> list[Finding]:
    return Finding(
        "conflicting-resources",
        f"The network operator serves only the NicClusterPolicy named {POLICY_NAME}",
        cause="The operator sets the state of any other NicClusterPolicy to `ignore`, and starts nothing for it.",
        fix="Rename it.",
        objects=refs(filter(_is_ignored, planned[NAME])),
        addon=NAME,
    ).if_any_objects()


def _objects_in_owned_crds(reader: Reader, policies: Sequence[Obj]) -> list[Finding]:
    """The CRDs of its IPAM and its NIC configuration belong to the policy. What describes a node is no user's."""
    listed = reader.each(kinds.CRD, metadata_only=True) if policies else ()
    owned = (without_schemas(reader, crd) for crd in listed if any(is_owned_by(crd, policy) for policy in policies))
    contents = (obj for crd in owned if crd for obj in reader.each(stored_kind(crd), metadata_only=True))
    theirs = refs(
        obj
        for obj in contents
        if not (marking_stack(obj) or is_terminating(obj) or any(o["kind"] == kinds.NODE.name for o in owners_of(obj)))
    )
    return Finding(
        "user-objects-at-risk",
        f"Removing {some(refs(policies))} would delete {count(len(theirs), 'object')} that this stack did not create",
        cause="The policy owns their CRDs, so Kubernetes deletes the CRDs with it. These objects are not backed up "
        "if you waive this finding.",
        fix="Ask their owners to back them up and delete them.",
        objects=theirs,
        addon=NAME,
    ).if_any_objects()


def _readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    resources = list(filter(None, (reader.get(ref) for ref in inventory if ref.kind in (*POLICIES, *NETWORKS))))
    if not resources:
        return Verdict(unverified="the stack has no NicClusterPolicy")
    nodes = list(reader.each(kinds.NODE))
    # The operator counts a DaemonSet without pods as not ready.
    if not any(labels_of(node).get(HAS_NIC) == "true" for node in nodes):
        return Verdict(unverified="no node has an NVIDIA network card")
    # The state names no generation, so only the DaemonSets tell whether it is that of an earlier spec.
    return Verdict(
        waiting=next(filter(None, map(_unready, resources)), "") or first_lag(operands_of(reader, resources), nodes)
    )


def _unready(resource: Obj) -> str:
    status = resource.get("status") or {}
    if status.get("state") == "ready":
        return ""
    behind = [each for each in status.get("appliedStates") or [] if each["state"] not in ("ready", "ignore")]
    detail = status.get("reason") or some(": ".join(filter(None, (s["name"], s.get("message")))) for s in behind)
    return f"{Ref.of(resource)} is {status.get('state') or 'not processed yet'}" + (f" ({detail})" if detail else "")


def _node_marks(node: Obj) -> NodeMarks:
    def is_by_hand(label: str) -> bool:
        """With a preinstalled driver, `false` is how an administrator lets others' DaemonSets onto a node."""
        writers = label_writers(node, label)
        return labels_of(node)[label] == "false" and any(w in NODE_POOLS or w.startswith("kubectl") for w in writers)

    waits = (label for label in WAIT_LABELS if label in labels_of(node) and not is_by_hand(label))
    return NodeMarks(
        labels=frozenset({*waits, *labels_of(node).keys() & {_UPGRADE.state}}),
        annotations=_UPGRADE.annotations(node),
        cordon=_UPGRADE.has_cordoned(node),
    )


ENTRY = Entry(
    name=NAME,
    role=Role.OPERATOR,
    tier=Tier.NETWORK,
    timeout=1800,  # The driver is compiled on each node.
    chart=Chart(
        name=NAME,
        repo="https://helm.ngc.nvidia.com/nvidia",
        namespace="nvidia-network-operator",
        release=NAME,
        newest="26.4.1",
        hooks=(
            Hook("*-upgrade-crd", "gpu-lifecycle applies the rendered CRDs first and waits for them."),
            Hook(
                "*-keep-ncp",
                "This hook keeps Helm from deleting a NicClusterPolicy. gpu-lifecycle deletes only the stack's own.",
            ),
            Hook("*-hooks-*", "These are the permissions of the hook Jobs, which do not run."),
            Hook(
                "*sriov*-pre-delete-hook",
                "The teardown deletes the SriovOperatorConfig while its operator is still running.",
            ),
        ),
        bundles=(
            Bundled("node-feature-discovery", "nfd", "nfd.enabled"),
            # Each has a controller of its own, which lives or dies apart from this one. They are treated as any chart.
            Bundled("sriov-network-operator", "sriov-network-operator", "sriovNetworkOperator.enabled"),
            Bundled("maintenance-operator-chart", "maintenance-operator", "maintenanceOperator.enabled"),
        ),
    ),
    neighbours=Neighbours(
        requires=("nfd",),
        privileged=True,
        # The chart's own NodeFeatureRule finds the cards, whatever PCI classes the worker labels.
        nfd_needs=NfdNeeds(
            labels=tuple(
                nfd.FEATURE_PREFIX + name
                for name in ("kernel-version.full", "system-os_release.ID", "system-os_release.VERSION_ID")
            ),
            tolerations=tuple(
                {"key": key, "operator": "Exists", "effect": "NoSchedule"}
                for key in ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane", "nvidia.com/gpu")
            ),
        ),
        review=_review,
        node_selectors=((NODE_POLICY, "nodeSelector"),),
    ),
    controller=Controller(
        runs_in=_is_operator,
        crd_groups=(GROUP,),
        shared_crd_groups=(ATTACHMENT.group,),  # Multus defines it, and many clusters have their own.
    ),
    operands=Operands(
        kinds=(
            *(kinds.DAEMON_SET, kinds.DEPLOYMENT, kinds.SERVICE, kinds.CONFIG_MAP),
            *(*kinds.RBAC, kinds.VALIDATING_WEBHOOKS, ATTACHMENT),
        ),
        images=_operand_images,
        use_pull_secrets=_use_pull_secrets,
    ),
    teardown=Teardown(
        in_use=_in_use,
        drain_order=(*NETWORKS, NODE_POLICY, CLUSTER_POLICY),
        runtime_objects=(RuntimeObject.named(kinds.LEASE, f"12620820.{GROUP}"),),
        node_marks=_node_marks,
        aftermath=_UPGRADE.doubtful_cordons,
    ),
    checks=Checks(readiness=_readiness, status_kinds=POLICIES),
)
