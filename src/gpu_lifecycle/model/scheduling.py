"""This module works out which nodes a DaemonSet belongs on, and how far it is from running there."""

from collections.abc import Iterable, Sequence

from gpu_lifecycle.model.objects import Obj, dig, has_labels, holds, labels_of, name_of
from gpu_lifecycle.model.workloads import matches, pod_spec

UNSEEN = "has not been looked at yet"
# Kubernetes adds these to every pod of a DaemonSet.
_DAEMON_TOLERATIONS = tuple(
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists"}
    for name in ("unschedulable", "disk-pressure", "memory-pressure", "pid-pressure")
)


def is_up(node: Obj) -> bool:
    return holds(node, "Ready")


def is_cordoned(node: Obj) -> bool:
    return bool(dig(node, "spec", "unschedulable"))


def taints_of(node: Obj) -> list[Obj]:
    return list(dig(node, "spec", "taints", default=[]))


def untolerated(node: Obj, tolerations: Sequence[Obj]) -> list[str]:
    """Return the taints, as key:effect, that keep a pod with these tolerations off the node."""

    def tolerates(toleration: Obj, taint: Obj) -> bool:
        if toleration.get("key", "") not in ("", taint["key"]):
            return False
        is_equal = toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
        return is_equal and toleration.get("effect", "") in ("", taint["effect"])

    barring = (taint for taint in taints_of(node) if taint["effect"] != "PreferNoSchedule")
    return [f"{t['key']}:{t['effect']}" for t in barring if not any(tolerates(each, t) for each in tolerations)]


def taints_against(daemons: Obj, node: Obj) -> list[str]:
    return untolerated(node, [*(pod_spec(daemons).get("tolerations") or ()), *_DAEMON_TOLERATIONS])


def selects_node(workload: Obj, node: Obj) -> bool:
    """Tell whether the node has the labels that a workload's pods require. A term with Gt or Lt counts as unmet."""
    spec = pod_spec(workload)
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", default={})

    def is_met(term: Obj) -> bool:
        by_label, by_field = (term.get(key) or [] for key in ("matchExpressions", "matchFields"))
        return (
            bool(by_label or by_field)
            and all(each["operator"] not in ("Gt", "Lt") for each in by_label)
            and matches({"matchExpressions": by_label}, labels_of(node))
            and matches({"matchExpressions": by_field}, {"metadata.name": name_of(node)})
        )

    is_near = not required or any(map(is_met, required.get("nodeSelectorTerms", [])))
    return is_near and has_labels(node, spec.get("nodeSelector") or {})


def is_unseen(workload: Obj | None) -> bool:
    """Tell whether a workload's status is still that of an earlier spec."""
    seen = dig(workload, "status", "observedGeneration", default=0)
    return bool(seen < dig(workload, "metadata", "generation", default=0))


def daemon_lag(daemons: Obj, nodes: Iterable[Obj], *, follows_labels: bool = False) -> str:
    """Say what a DaemonSet lacks on the nodes that are up, or "".

    An operand `follows_labels` that its operator sets. Its count of desired pods trails those, and so reads as complete
    just before it has to start any. Other counts are trusted, as OpenShift also goes by the namespace's selector.
    """
    if is_unseen(daemons):
        return UNSEEN
    status, selected = daemons.get("status", {}), [node for node in nodes if selects_node(daemons, node)]
    fitting = sum(is_up(node) and not taints_against(daemons, node) for node in selected)
    # A node that is down must not fail every run.
    desired, down = status.get("desiredNumberScheduled", 0), sum(not is_up(node) for node in selected)
    wanted = max(fitting if follows_labels else min(fitting, desired), desired - down)
    done = status.get("numberReady", 0)
    if dig(daemons, "spec", "updateStrategy", "type") != "OnDelete":
        done = min(done, status.get("updatedNumberScheduled", 0))
    return f"has {done} of {wanted} pods ready" if done < wanted else ""
