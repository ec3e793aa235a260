"""Taking an add-on's labels, annotations, taints, extended resources and cordons off the nodes."""

from collections.abc import Collection, Iterable

from gpu_lifecycle.catalog.entry import Entry, NodeMarks
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, annotations_of, dig, labels_of, refs, uid_of
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import required_node_labels

# By node UID and then by field of NodeMarks: the marks that were there before the install.
Baseline = dict[str, dict[str, list[str]]]


def _taint_key(taint: Obj) -> str:
    return f"{taint['key']}:{taint['effect']}"


def _present(entry: Entry, node: Obj) -> dict[str, set[str]]:
    marks = entry.teardown.node_marks(node) if entry.teardown.node_marks else NodeMarks()
    existing = {
        "labels": labels_of(node),
        "annotations": annotations_of(node),
        "taints": map(_taint_key, dig(node, "spec", "taints", default=[])),
        "resources": dig(node, "status", "capacity", default={}),
    }
    found = {field: set(getattr(marks, field)).intersection(keys) for field, keys in existing.items()}
    return {**found, "cordon": {"unschedulable"} if marks.cordon else set()}


def marked_labels(entry: Entry, node: Obj) -> set[str]:
    return _present(entry, node)["labels"]


def label_consumers(workloads: Iterable[Obj], entry: Entry, labels: Collection[str]) -> list[Obj]:
    """Those that select nodes by these labels, apart from the add-on's own operands."""
    selecting = (obj for obj in workloads if not required_node_labels(obj).isdisjoint(labels))
    return [obj for obj in selecting if not entry.owns(obj)]


def take_baseline(reader: Reader, entry: Entry) -> Baseline:
    found = (
        {uid_of(node): _present(entry, node) for node in reader.each(kinds.NODE)} if entry.teardown.node_marks else {}
    )
    return {
        uid: {field: sorted(keys) for field, keys in marks.items()}
        for uid, marks in found.items()
        if any(marks.values())
    }


def clear_nodes(
    cluster: Cluster, entry: Entry, baseline: Baseline, timeout: float, *, cordons_only: bool = False
) -> None:
    def clear(node: Obj) -> bool:
        staying = {field: sorted(keys) for field, keys in _present(entry, node).items() if field != "cordon"}
        return clear_node(cluster, entry, node, {**baseline.get(uid_of(node), {}), **(staying if cordons_only else {})})

    def changed_meanwhile() -> str | None:
        nodes = list(cluster.each(kinds.NODE))
        done = concurrently(clear, nodes)
        return some(refs(node for node, cleared in zip(nodes, done, strict=True) if not cleared)) or None

    if entry.teardown.node_marks:
        wait_until(f"{entry.name}'s node labels to be removed", changed_meanwhile, timeout)


def clear_node(cluster: Cluster, entry: Entry, node: Obj, before: dict[str, list[str]]) -> bool:
    added = {field: keys.difference(before.get(field, ())) for field, keys in _present(entry, node).items()}
    if not any(added.values()):
        return True
    current: Obj | None = node
    if added["resources"]:
        # First, while the annotation that lists them still stands.
        gone = dict.fromkeys(added["resources"])
        current = cluster.patch(
            node, {"status": {"capacity": gone, "allocatable": gone}}, subresource="status", unchanged=True
        )
    changes: Obj = {"metadata": {field: dict.fromkeys(added[field]) for field in ("labels", "annotations")}}
    if added["taints"]:
        changes["spec"] = {"taints": [t for t in node["spec"]["taints"] if _taint_key(t) not in added["taints"]]}
    if added["cordon"]:  # In the same write as the labels, which are what shows whose it is.
        changes["spec"] = {**changes.get("spec", {}), "unschedulable": None}
    if not current or not cluster.patch(current, changes, unchanged=True):
        return False
    announce("reap", node, "; ".join(f"{field} {', '.join(sorted(keys))}" for field, keys in added.items() if keys))
    return True
