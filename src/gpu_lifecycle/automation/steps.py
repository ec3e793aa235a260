"""Pulumi's steps, told as changes to Kubernetes objects."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.ordering.graph import COMPONENT, Node

OPERATIONS = ("delete", "replace", "update", "create")


@dataclass(frozen=True)
class Step:
    operation: str
    install: str  # "" for what belongs to the whole stack.
    subject: str
    is_object: bool  # False for guards, which change nothing that can be listed.
    urn: str
    # From a preview: the inputs with their secrets sealed, and the paths that the provider calls changed.
    before: Obj = field(default_factory=dict, compare=False, repr=False)
    after: Obj = field(default_factory=dict, compare=False, repr=False)
    changed_paths: Sequence[str] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, operation: str, node: Node) -> "Step | None":
        """None for components, which only group, and for providers, which only connect."""
        if node.type.startswith((COMPONENT, "pulumi:pulumi:", "pulumi:providers:")) or operation not in OPERATIONS:
            return None
        return cls(operation, node.install, str(node), bool(node.obj), node.urn)

    def to_json(self) -> dict[str, Any]:
        return {"operation": self.operation, "addon": self.install, "subject": self.subject, "urn": self.urn}


def start_order(install: str) -> tuple[int, str]:
    """The stack's own objects, then the installs as they start."""
    return (CATALOG[install].tier if install in CATALOG else -1, install)


def in_order(steps: Iterable[Step]) -> list[Step]:
    """Pulumi reports them as they happen to arrive."""
    return sorted(steps, key=lambda step: (start_order(step.install), OPERATIONS.index(step.operation), step.subject))


def tally(operations: Iterable[str]) -> str:
    counts = Counter(operations)
    return ", ".join(f"{counts[operation]} to {operation}" for operation in OPERATIONS if counts[operation])


def summary_lines(steps: Sequence[Step], *, removing: bool = False) -> list[str]:
    """A count per add-on, in the order in which they start or go. Of an update, also all but the new objects."""
    lines = []
    for install in sorted({step.install for step in steps}, key=start_order, reverse=removing):
        own = [step for step in in_order(steps) if step.install == install and step.is_object]
        if own or install or not any(step.is_object for step in steps):
            lines.append(f"  {install or 'stack'}: {tally(step.operation for step in own) or 'only its checks change'}")
        lines += [f"    {step.operation} {step.subject}" for step in own if step.operation != "create" and not removing]
    return lines
