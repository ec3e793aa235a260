"""This module reads the operands of a vendor's resources: the DaemonSets that they own, and those DaemonSets' pods."""

from collections.abc import Iterable, Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, is_owned_by, is_terminating, labels_of, namespace_of
from gpu_lifecycle.model.scheduling import daemon_lag
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import as_selector, selector_of

_REVISION = "controller-revision-hash"


def operands_of(reader: Reader, resources: Sequence[Obj]) -> list[Obj]:
    # A cluster-wide resource names its operands' namespace in its status, once the operator has seen it.
    homes = {namespace_of(each) or dig(each, "status", "namespace", default="") for each in resources}
    listed = (obj for home in ([""] if "" in homes else sorted(homes)) for obj in reader.each(kinds.DAEMON_SET, home))
    return [obj for obj in listed if not is_terminating(obj) and any(is_owned_by(obj, each) for each in resources)]


def first_lag(operands: Iterable[Obj], nodes: Sequence[Obj]) -> str:
    lags = ((daemons, daemon_lag(daemons, nodes, follows_labels=True)) for daemons in operands)
    return next((f"{Ref.of(daemons)} {lag}" for daemons, lag in lags if lag), "")


def is_complete(daemons: Obj) -> bool:
    """Tell whether every pod is ready and up to date, even on nodes that are down or are left to a person."""
    status = daemons.get("status", {})
    done = min(status.get("numberReady", 0), status.get("updatedNumberScheduled", 0))
    # A pod on a node with a taint that it does not tolerate stays, and counts only as misscheduled.
    return bool(done >= status.get("desiredNumberScheduled", 0) and not status.get("numberMisscheduled"))


def pods_by_node(reader: Reader, operands: Iterable[Obj]) -> dict[str, Obj]:
    pods = (pod for daemons in operands for pod in _children(reader, daemons, kinds.POD))
    return {pod["spec"].get("nodeName", ""): pod for pod in sorted(pods, key=is_terminating, reverse=True)}


def outdated_nodes(reader: Reader, operands: Iterable[Obj]) -> set[str]:
    """Return the names of the nodes whose pod is of an earlier revision than its DaemonSet."""
    found = set()
    for daemons in (each for each in operands if not is_complete(each)):
        revisions = _children(reader, daemons, kinds.CONTROLLER_REVISION)
        if newest := max(revisions, key=lambda each: each["revision"], default=None):
            pods = pods_by_node(reader, [daemons]).items()
            found |= {node for node, pod in pods if labels_of(pod).get(_REVISION) != labels_of(newest).get(_REVISION)}
    return found


def _children(reader: Reader, daemons: Obj, kind: Kind) -> list[Obj]:
    listed = reader.each(kind, namespace_of(daemons), labels=as_selector(selector_of(daemons)))
    return [obj for obj in listed if is_owned_by(obj, daemons)]
