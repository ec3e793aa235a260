"""This module describes Pulumi's steps as changes to Kubernetes objects."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.ordering.graph import Node

OPERATIONS = ("delete", "replace", "update", "create")


@dataclass(frozen=True)
class Step:
    """A step is one operation, such as create or delete, on one Pulumi resource."""

    operation: str
    install: str  # "" for what belongs to the whole stack.
    subject: str
    is_object: bool  # True also for a program's own resources. Guards change nothing that can be listed.
    urn: str
    # From a preview: the inputs with their secrets sealed, and the paths that the provider calls changed.
    before: Obj = field(default_factory=dict, compare=False, repr=False)
    after: Obj = field(default_factory=dict, compare=False, repr=False)
    changed_paths: Sequence[str] = field(default=(), compare=False, repr=False)
    is_foreign: bool = False  # No Kubernetes object, but another of the program's resources, such as its cluster.

    @classmethod
    def of(cls, operation: str, node: Node) -> "Step | None":
        """Make the step for a resource. Components only group and providers only connect, so they get None."""
        is_passive = node.is_component or node.type.startswith(("pulumi:pulumi:", "pulumi:providers:"))
        if is_passive or operation not in OPERATIONS:
            return None
        return cls(
            operation, node.install, str(node), not node.guard, node.urn, is_foreign=not (node.guard or node.obj)
        )

    def to_json(self) -> dict[str, Any]:
        return {"operation": self.operation, "addon": self.install, "subject": self.subject, "urn": self.urn}


def start_order(install: str) -> tuple[int, str]:
    """Return a sort key that puts the stack's own objects first, then the installs in the order that they start."""
    return (CATALOG[install].tier if install else -1, install)


def in_order(steps: Iterable[Step]) -> list[Step]:
    """Sort steps by install, operation and subject. Pulumi reports them in no fixed order."""
    return sorted(steps, key=lambda step: (start_order(step.install), OPERATIONS.index(step.operation), step.subject))


def tally(operations: Iterable[str]) -> str:
    counts = Counter(operations)
    return ", ".join(f"{counts[operation]} to {operation}" for operation in OPERATIONS if counts[operation])


def summary_lines(steps: Sequence[Step], *, removing: bool = False) -> list[str]:
    """Count the steps per add-on, in running order. List foreign ones, and an update's that are no create."""
    lines = []
    for install in sorted({step.install for step in steps}, key=start_order, reverse=removing):
        own = [step for step in in_order(steps) if step.install == install and step.is_object]
        if own or install or not any(step.is_object for step in steps):
            lines.append(f"  {install or 'stack'}: {tally(step.operation for step in own) or 'only its checks change'}")
        listed = (step for step in own if step.is_foreign or (step.operation != "create" and not removing))
        lines += [f"    {step.operation} {step.subject}" for step in listed]
    return lines
