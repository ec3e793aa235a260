"""This module tells the marks that NVIDIA's operator puts on a node from those of administrators and node pools."""

from dataclasses import dataclass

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

NODE_POOLS = {"kubelet", "karpenter", "cloud-controller-manager"}  # They label a node as it joins.


@dataclass(frozen=True)
class DriverUpgrade:
    """These are the marks of the upgrade controller that NVIDIA's operators share, each under a prefix of its own."""

    addon: str
    prefix: str
    manager: str = ""  # The operator's field manager, if no other program has that name.

    @property
    def state(self) -> str:
        return f"{self.prefix}-state"

    def annotations(self, node: Obj) -> frozenset[str]:
        return frozenset(key for key in annotations_of(node) if key.startswith(self.prefix))

    def has_cordoned(self, node: Obj) -> bool:
        """The field's only writer decides. After a pause, the operator takes its own cordon for an earlier one.

        A build of the operator can write under another name, which is then that of whoever set the state label.
        """
        writers = _cordoners(node)
        if not is_cordoned(node) or len(writers) != 1 or any(each.startswith("kubectl") for each in writers):
            return False
        is_taken_out = labels_of(node).get(self.state, names.DONE) not in ("", names.QUEUED, names.DONE)
        # In requestor mode it is the maintenance operator that cordons.
        by_others = {f"{self.prefix}.node-initial-state.unschedulable", f"{self.prefix}-requestor-mode"}
        is_its_doing = is_taken_out and by_others.isdisjoint(annotations_of(node))
        is_by_name = bool(self.manager) and writers == {self.manager}
        return is_by_name or (is_its_doing and writers <= label_writers(node, self.state))

    def doubtful_cordons(self, reader: Reader) -> list[Finding]:
        cordoned = refs(filter(self._is_doubtful, reader.each(kinds.NODE)))
        return Finding(
            "left-to-others",
            f"{count(len(cordoned), 'node')} will stay cordoned",
            cause="A driver upgrade may have cordoned them, but so may an administrator, so gpu-lifecycle does not "
            "uncordon them.",
            fix="If the cordon is not intended, run `kubectl uncordon NODE`.",
            objects=cordoned,
            addon=self.addon,
            severity=Severity.WARNING,
        ).if_any_objects()

    def _is_doubtful(self, node: Obj) -> bool:
        upgraders = {self.manager, *label_writers(node, self.state)}
        may_be_its = _cordoners(node) & upgraders or (not _cordoners(node) and self.state in labels_of(node))
        return is_cordoned(node) and bool(may_be_its) and not self.has_cordoned(node)


def _cordoners(node: Obj) -> set[str]:
    return set(writes_of(node, "spec", "unschedulable"))


_UPGRADE = DriverUpgrade("nvidia", names.UPGRADE_PREFIX, OPERATOR_MANAGER)


def node_marks(node: Obj) -> NodeMarks:
    return NodeMarks(
        labels=frozenset(key for key, value in labels_of(node).items() if _is_operators_label(node, key, value)),
        annotations=_UPGRADE.annotations(node),
        cordon=_UPGRADE.has_cordoned(node),
    )


def _is_operators_label(node: Obj, label: str, value: str) -> bool:
    if not label.startswith(f"{names.GROUP}/") or (writers := label_writers(node, label)) & NODE_POOLS:
        return False
    if label.startswith(DEPLOY_PREFIX):
        # `false`, and the `operands` switch, are how an administrator keeps operands off a node.
        return value != "false" and label != DEPLOY_PREFIX + "operands"
    if label == names.MIG_CONFIG:
        return OPERATOR_MANAGER in writers
    if label == names.PRESENT:
        return OPERATOR_MANAGER in (writers or {OPERATOR_MANAGER})
    return label in (UPGRADE_STATE, names.MIG_STATE, names.DRIVER_OWNER)


def host_state(reader: Reader) -> list[Finding]:
    nodes = reader.each(kinds.NODE)
    with_driver = refs(node for node in nodes if labels_of(node).get(f"{DEPLOY_PREFIX}driver") == "true")
    reboots = Finding(
        "reboot-may-be-needed",
        f"NVIDIA's kernel modules may still be loaded on {count(len(with_driver), 'node')}",
        cause="Removing the driver pods does not always unload them.",
        fix="Reboot these nodes before another driver is installed.",
        objects=with_driver,
        addon="nvidia",
        severity=Severity.WARNING,
    )
    return _UPGRADE.doubtful_cordons(reader) + reboots.if_any_objects()
