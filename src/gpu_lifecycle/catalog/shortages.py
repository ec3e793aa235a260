"""This module says why a node that is up offers none of its GPUs. Sick pods and driver upgrades are left to others."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from gpu_lifecycle.catalog.nfd import FEATURE_PREFIX, runs
from gpu_lifecycle.catalog.offers import amounts, offers
from gpu_lifecycle.catalog.operands import operands_of, pods_by_node
from gpu_lifecycle.catalog.symptoms import Gpus, Shortage
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, condition, holds, labels_of, name_of, refs
from gpu_lifecycle.model.scheduling import is_up, selects_node, taints_against, taints_of
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane:", "node-role.kubernetes.io/master:")


def shortage_findings(
    reader: Reader, gpus: Gpus, resources: Sequence[Obj], busy: Collection[str], is_overdue: Callable[[str], bool]
) -> Iterator[Finding]:
    listed = list(reader.each(kinds.NODE))
    if not any(map(gpus.on_node, listed)):
        yield from _out_of_reach(reader, gpus, listed)
    nodes = [node for node in listed if is_up(node) and name_of(node) not in busy]
    suspects = [node for node in nodes if gpus.on_node(node) or _is_unlabelled(node, gpus)]
    offered = offers(reader, gpus, suspects)
    short = [node for node in suspects if name_of(node) not in offered]
    plugins = list(filter(gpus.is_plugin, operands_of(reader, resources))) if short else []
    pods = pods_by_node(reader, plugins)
    alike: dict[tuple[str, str, Severity], list[Obj]] = defaultdict(list)
    for node in short:
        meant = plugins if gpus.should_offer(resources, node) else []
        if shortage := gpus.shortage(node) or _plain_shortage(node, gpus, meant, pods.get(name_of(node))):
            # A lasting state can be meant, as a taint for maintenance is, unless it leaves no GPU at all.
            is_grave = shortage.has_failed or (is_overdue(shortage.since) if shortage.since else not offered)
            is_grave = is_grave and gpus.on_node(node)
            alike[shortage.cause, shortage.fix, Severity.BLOCKER if is_grave else Severity.WARNING].append(node)
    for (cause, fix, severity), own in alike.items():
        subject = name_of(own[0]) if len(own) == 1 else count(len(own), "node")
        yield Finding(
            "node-without-gpus", f"No GPU is allocatable on {subject}", cause, fix, refs(own), severity=severity
        )


def _out_of_reach(reader: Reader, gpus: Gpus, nodes: Sequence[Obj]) -> list[Finding]:
    """Where no GPU is found, it may be on a node that NFD never sees. A control plane's taint is no such hint."""
    workers = [daemons for daemons in reader.each(kinds.DAEMON_SET) if runs(daemons, "nfd-worker")]
    barred = {
        Ref.of(node): taints[0]
        for node in nodes
        if is_up(node) and not _has_features(node) and not _is_unlabelled(node, gpus)
        if (taints := [taints_against(each, node) for each in workers if selects_node(each, node)]) and all(taints)
        if not all(taint.startswith(_CONTROL_PLANE) for taint in taints[0])
    }
    return Finding(
        "node-without-gpus",
        f"No node is known to have {gpus.resource}, and NFD's worker cannot run on {count(len(barred), 'node')}",
        cause="It does not tolerate " + some(f"{some(taints)} on {ref.name}" for ref, taints in barred.items()) + ".",
        fix="If those nodes have GPUs, add the tolerations to NFD's `worker.tolerations` and to the operands.",
        objects=tuple(sorted(barred)),
        severity=Severity.WARNING,
    ).if_any_objects()


def _has_features(node: Obj) -> bool:
    return any(key.startswith(FEATURE_PREFIX) for key in labels_of(node))


def _is_unlabelled(node: Obj, gpus: Gpus) -> bool:
    """Without NFD's labels nothing shows a GPU, but a node pool's taint hints at one."""
    return any(taint["key"] == gpus.resource for taint in taints_of(node)) and not _has_features(node)


def _plain_shortage(node: Obj, gpus: Gpus, plugins: Sequence[Obj], pod: Obj | None) -> Shortage | None:
    if not gpus.on_node(node):
        return Shortage(
            f"The taint {gpus.resource} suggests that the node has GPUs, but NFD has not labelled it, so no operand "
            "starts.",
            "Check that NFD's worker runs on the node. It must tolerate all of the node's taints.",
        )
    selecting = [daemons for daemons in plugins if selects_node(daemons, node)]
    if selecting and pod is None and all(barred := [taints_against(daemons, node) for daemons in selecting]):
        return Shortage(
            f"{Ref.of(selecting[0])} does not tolerate {some(barred[0])}.",
            "Add that toleration to the operands in the add-on's values, or remove the taint.",
        )
    if plugins and pod and holds(pod, "Ready"):
        has_any = bool(amounts(node, gpus, "capacity"))
        return Shortage(
            f"The device plugin is running, but {'has marked every GPU unhealthy' if has_any else 'has found no GPU'}.",
            "Read its log, and the node's kernel log. Delete its pod once the driver sees the GPUs.",
            since=condition(pod, "Ready").get("lastTransitionTime"),
        )
    return None
