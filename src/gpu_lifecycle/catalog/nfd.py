"""This module describes Node Feature Discovery (NFD), which puts the labels on nodes that others schedule by."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_lifecycle.catalog import nfd_settings
from gpu_lifecycle.catalog.entry import (
    Chart,
    Checks,
    CleanupPolicy,
    Controller,
    Entry,
    Hook,
    Neighbours,
    NodeMarks,
    Removal,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
    Verdict,
)
from gpu_lifecycle.catalog.upgrades import Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, dig, labels_of, name_of, namespace_of, uid_of
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers

GROUP = "nfd.k8s-sigs.io"
NODE_FEATURE = Kind(GROUP, "NodeFeature", "")
RULE = Kind(GROUP, "NodeFeatureRule", "")
BOOKKEEPING = "nfd.node.kubernetes.io/"
NODE_NAME_LABEL = BOOKKEEPING + "node-name"
FEATURE_PREFIX = nfd_settings.FEATURE_PREFIX
# The annotations in which nfd-master lists what it wrote on a node.
LABEL_LIST, ANNOTATION_LIST, RESOURCE_LIST, TAINT_LIST = (
    BOOKKEEPING + name for name in ("feature-labels", "feature-annotations", "extended-resources", "taints")
)
_OWN_ANNOTATIONS = {LABEL_LIST, ANNOTATION_LIST, RESOURCE_LIST, TAINT_LIST, BOOKKEEPING + "master.version"}


def runs(workload: Obj, command: str) -> bool:
    return any(
        word.rpartition("/")[2] == command
        for container in containers(workload)
        for word in container.get("command") or []
    )


def _listed(node: Obj, annotation: str) -> list[str]:
    return [item for item in annotations_of(node).get(annotation, "").split(",") if item]


def _qualified(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name if "/" in name else FEATURE_PREFIX + name for name in names)


def node_marks(node: Obj) -> NodeMarks:
    """Return what NFD has put on a node, which is what its own prune would remove."""
    taints = (taint.rpartition(":") for taint in _listed(node, TAINT_LIST))
    return NodeMarks(
        labels=_qualified(_listed(node, LABEL_LIST)),
        annotations=_qualified(_listed(node, ANNOTATION_LIST)) | _OWN_ANNOTATIONS,
        taints=frozenset(f"{key_value.partition('=')[0]}:{effect}" for key_value, _, effect in taints),
        resources=_qualified(_listed(node, RESOURCE_LIST)),
    )


def _is_workers(feature: Obj) -> bool:
    return name_of(feature) == labels_of(feature).get(NODE_NAME_LABEL)


def _is_gpu_discoverys(feature: Obj) -> bool:
    """NVIDIA's feature discovery makes one per node, with no owner, so it outlives whatever installed that."""
    return name_of(feature) == f"nvidia-features-for-{labels_of(feature).get(NODE_NAME_LABEL)}"


def pci_devices(reader: Reader) -> dict[str, list[Obj]]:
    """Return the attributes of each node's PCI devices, as its worker published them."""
    return {
        name_of(feature): [
            element.get("attributes", {})
            for element in dig(feature, "spec", "features", "instances", "pci.device", "elements", default=[])
        ]
        for feature in filter(_is_workers, reader.each(NODE_FEATURE))
    }


def _labels_of_rules(rules: Iterable[Obj]) -> set[str]:
    listed = (rule for each in rules for rule in dig(each, "spec", "rules", default=[]))
    return set(_qualified(name for rule in listed for name in rule.get("labels", {})))


def _labels_of_going_rules(reader: Reader, removal: Removal) -> set[str]:
    rules = list(reader.each(RULE)) if removal.takes(RULE) else []
    going = [rule for rule in rules if uid_of(rule) in removal.going_uids]
    return _labels_of_rules(going) - _labels_of_rules(rule for rule in rules if rule not in going)


def _shortfalls(objects: Iterable[Obj], others: Sequence[Entry]) -> Iterator[Finding]:
    labelling = nfd_settings.Labelling.of(objects)
    for entry in others:
        needs = entry.neighbours.nfd_needs
        if labelling and needs and (problems := labelling.shortfalls(needs)):
            yield Finding(
                "missing-dependency",
                f"NFD would not set the node labels that {entry.name} uses to find its GPUs",
                cause=f"In NFD's configuration, {some(problems)}.",
                fix="Correct NFD's values. If the stack installs NFD's chart, leave these values unset and "
                "gpu-lifecycle sets them for you.",
                addon=entry.name,
            )


def _lost_labels(reader: Reader, live: Sequence[Obj], planned: Sequence[Obj]) -> set[str]:
    before, after = nfd_settings.Labelling.of(live), nfd_settings.Labelling.of(planned)
    if before is None or after is None or before == after:
        return set()
    devices = pci_devices(reader)
    return {
        label
        for node in reader.each(kinds.NODE, metadata_only=True)
        for label in node_marks(node).labels
        if after.drops(label, before, devices.get(name_of(node), ()))
    }


def _readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    """Wait for labels as well as pods: the vendors read them, and an NFD that is being replaced goes next."""
    daemons = filter(None, (reader.get(ref) for ref in inventory if ref.kind == kinds.DAEMON_SET))
    workers = next((each for each in daemons if runs(each, "nfd-worker")), None)
    if not workers or not (ready := dig(workers, "status", "numberReady")):
        return Verdict(unverified="no NFD worker runs on any node")
    features = list(filter(_is_workers, reader.each(NODE_FEATURE, metadata_only=True)))
    published = {name_of(feature) for feature in features if namespace_of(feature) == namespace_of(workers)}
    # Workers that talk to the master directly publish none at all.
    if features and len(published) < ready:
        return Verdict(waiting=f"{len(published)} of {ready} workers have published their node's features")
    nodes = reader.each(kinds.NODE, metadata_only=True)
    if any(BOOKKEEPING in key for node in nodes for key in annotations_of(node)):
        return Verdict()
    return Verdict(waiting="nfd-master has labelled no node yet")


ENTRY = Entry(
    name="nfd",
    role=Role.NFD,
    tier=Tier.NODE_SERVICES,
    chart=Chart(
        name="node-feature-discovery",
        repo="oci://registry.k8s.io/nfd/charts",
        repo_since="0.18.0",
        former_repo="https://kubernetes-sigs.github.io/node-feature-discovery/charts",
        namespace="node-feature-discovery",
        release="node-feature-discovery",
        newest="0.19.0",
        versioned_image="node-feature-discovery",
        hooks=(
            Hook("*-prune", "The teardown removes NFD's labels from the nodes, but only when the last NFD is removed."),
        ),
    ),
    neighbours=Neighbours(
        privileged=True,
        derive=nfd_settings.derive,
        shortfalls=_shortfalls,
        lost_labels=_lost_labels,
        may_move=True,
        duplicate_id="duplicate-nfd",
    ),
    controller=Controller(
        crd_groups=(GROUP,),
        other_kinds=(NODE_FEATURE.name, RULE.name, "NodeFeatureGroup"),
        runs_in=lambda deployment: runs(deployment, "nfd-master"),
    ),
    upgrades=Upgrades(tuple(Series(f"0.{minor}", "1.24") for minor in range(17, 20))),
    teardown=Teardown(
        dropped_labels=_labels_of_going_rules,
        runtime_objects=(
            RuntimeObject.named(kinds.LEASE, "nfd-master.nfd.kubernetes.io"),
            RuntimeObject(NODE_FEATURE, lambda feature, _: _is_workers(feature)),
            RuntimeObject(NODE_FEATURE, lambda feature, _: _is_gpu_discoverys(feature), CleanupPolicy.WITH_CRD),
        ),
        node_marks=node_marks,
    ),
    checks=Checks(readiness=_readiness),
)
