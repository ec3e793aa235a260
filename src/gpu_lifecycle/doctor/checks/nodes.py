"""Nodes whose GPUs or driver are not as they should be, and labels that an add-on left on the nodes."""

from collections.abc import Iterator
from contextlib import suppress

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.install.troubles import troubles
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, refs
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.teardown.liveness import State
from gpu_lifecycle.teardown.nodes import label_consumers, marked_labels


def vendor_troubles(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        homes = frozenset(namespace for each, namespace in diagnosis.installs() if each is entry)
        with suppress(Unreadable):
            yield from (Problem(finding, namespaces=homes) for finding in troubles(diagnosis, entry))


def residue(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        marked = _marked(diagnosis, entry) if not diagnosis.controllers(entry) else []
        if not marked or diagnosis.of_controller(entry).state is not State.ABSENT:
            continue
        if any(next(diagnosis.snapshot.each(kind), None) for kind in entry.checks.status_kinds):
            continue  # Its operands still run, and are placed by these labels.
        consumers = _consumers(diagnosis, entry, marked)
        finding = Finding(
            "node-residue",
            f"{entry.name} is gone, and its labels are still on {count(len(marked), 'node')}",
            cause="Nothing keeps them true, so pods can be placed by what a node no longer has.",
            fix=f"Leave them while {some(refs(consumers))} selects nodes by them."
            if consumers
            else "Remove them with `gpu-lifecycle repair --only node-residue`.",
            objects=refs(node for node, _ in marked),
            addon=entry.name,
            severity=Severity.WARNING,
        )
        yield Problem(finding, remedies=tuple(clearing_steps(diagnosis, entry, frozenset())), on_request=True)


def clearing_steps(diagnosis: Diagnosis, entry: Entry, namespaces: frozenset[str]) -> list[Remedy]:
    """None while someone else's workload is placed by the labels: without them it would lose its pods."""
    marked = _marked(diagnosis, entry)
    if _consumers(diagnosis, entry, marked):
        return []
    why = f"the labels, annotations, taints and cordon that {entry.name} left"
    return [Remedy(Action.CLEAR, node, why, namespaces, labels, entry.name) for node, labels in marked]


def _marked(diagnosis: Diagnosis, entry: Entry) -> list[tuple[Obj, tuple[str, ...]]]:
    found = (
        ((node, marked_labels(entry, node)) for node in diagnosis.snapshot.each(kinds.NODE))
        if entry.teardown.node_marks
        else ()
    )
    return [(node, tuple(sorted(labels))) for node, labels in found if labels]


def _consumers(diagnosis: Diagnosis, entry: Entry, marked: list[tuple[Obj, tuple[str, ...]]]) -> list[Obj]:
    return label_consumers(diagnosis.workloads(), entry, {label for _, own in marked for label in own})
