"""This module tells the marks that NVIDIA's operator puts on a node from those of administrators and node pools."""

from gpu_lifecycle.catalog.entry import NodeMarks
from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.names import DEPLOY_PREFIX, OPERATOR_MANAGER, UPGRADE_STATE
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import label_writers, writes_of
from gpu_lifecycle.model.objects import Obj, annotations_of, labels_of, refs
from gpu_lifecycle.model.scheduling import is_cordoned
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader

_NODE_POOLS = {"kubelet", "karpenter", "cloud-controller-manager"}  # They label a node as it joins.


def node_marks(node: Obj) -> NodeMarks:
    return NodeMarks(
        labels=frozenset(key for key, value in labels_of(node).items() if _is_operators_label(node, key, value)),
        annotations=frozenset(key for key in annotations_of(node) if key.startswith(names.UPGRADE_PREFIX)),
        cordon=_is_operators_cordon(node),
    )


def _is_operators_label(node: Obj, label: str, value: str) -> bool:
    if not label.startswith(f"{names.GROUP}/") or (writers := label_writers(node, label)) & _NODE_POOLS:
        return False
    if label.startswith(DEPLOY_PREFIX):
        # `false`, and the `operands` switch, are how an administrator keeps operands off a node.
        return value != "false" and label != DEPLOY_PREFIX + "operands"
    if label == names.MIG_CONFIG:
        return OPERATOR_MANAGER in writers
    if label == names.PRESENT:
        return OPERATOR_MANAGER in (writers or {OPERATOR_MANAGER})
    return label in (UPGRADE_STATE, names.MIG_STATE, names.DRIVER_OWNER)


def _is_operators_cordon(node: Obj) -> bool:
    """The field's only writer decides. After a pause, the operator takes its own cordon for one that was there before.

    A build of the operator can write under another name, which is then that of whoever set the state label.
    """
    writers = _cordoners(node)
    if not is_cordoned(node) or len(writers) != 1 or any(each.startswith("kubectl") for each in writers):
        return False
    is_taken_out = labels_of(node).get(UPGRADE_STATE, names.DONE) not in ("", names.QUEUED, names.DONE)
    is_its_doing = is_taken_out and names.WAS_CORDONED not in annotations_of(node)
    return writers == {OPERATOR_MANAGER} or (is_its_doing and writers <= label_writers(node, UPGRADE_STATE))


def _cordoners(node: Obj) -> set[str]:
    return set(writes_of(node, "spec", "unschedulable"))


def _is_doubtful_cordon(node: Obj) -> bool:
    upgraders = {OPERATOR_MANAGER, *label_writers(node, UPGRADE_STATE)}
    may_be_its = _cordoners(node) & upgraders or (not _cordoners(node) and UPGRADE_STATE in labels_of(node))
    return is_cordoned(node) and bool(may_be_its) and not _is_operators_cordon(node)


def host_state(reader: Reader) -> list[Finding]:
    nodes = list(reader.each(kinds.NODE))
    cordoned = refs(filter(_is_doubtful_cordon, nodes))
    with_driver = refs(node for node in nodes if labels_of(node).get(f"{DEPLOY_PREFIX}driver") == "true")
    doubts = Finding(
        "left-to-others",
        f"The cordon stays on {count(len(cordoned), 'node')}",
        cause="It may be that of a driver upgrade, but nothing proves that it is no administrator's.",
        fix="If nobody wants it, run `kubectl uncordon NODE`.",
        objects=cordoned,
        addon="nvidia",
        severity=Severity.WARNING,
    )
    reboots = Finding(
        "reboot-may-be-needed",
        f"NVIDIA's kernel modules may still be loaded on {count(len(with_driver), 'node')}",
        cause="Removing the driver pods does not always unload them.",
        fix="Reboot these nodes before another driver is installed.",
        objects=with_driver,
        addon="nvidia",
        severity=Severity.WARNING,
    )
    return doubts.if_any_objects() + reboots.if_any_objects()
