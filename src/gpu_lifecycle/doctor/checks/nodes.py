"""Nodes whose GPUs or driver are not as they should be, and labels that an add-on left on the nodes."""

from collections.abc import Iterator
from contextlib import suppress

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.known_hangs import WAIT_LABELS
from gpu_lifecycle.catalog.symptoms import WaitLabel
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.install.troubles import troubles
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, labels_of, refs
from gpu_lifecycle.model.scheduling import selects_node
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import required_node_labels
from gpu_lifecycle.teardown.liveness import State
from gpu_lifecycle.teardown.nodes import label_consumers, marked_labels


def vendor_troubles(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        homes = diagnosis.homes(entry)
        with suppress(Unreadable):
            yield from (Problem(finding, namespaces=homes) for finding in troubles(diagnosis, entry))


def residue(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        if entry.name in WAIT_LABELS and (barring := _left_waiting(diagnosis, entry, WAIT_LABELS[entry.name])):
            yield barring
            continue
        marked = _marked(diagnosis, entry) if not diagnosis.controllers(entry) else []
        if not marked or diagnosis.of_controller(entry).state is not State.ABSENT:
            continue
        if any(next(diagnosis.snapshot.each(kind), None) for kind in entry.checks.status_kinds):
            continue  # Its operands still run, and are placed by these labels.
        consumers = _consumers(diagnosis, entry, marked)
        finding = Finding(
            "node-residue",
            f"{entry.name} is gone, and its labels are still on {count(len(marked), 'node')}",
            cause="Nothing updates the labels any more, so pods can be scheduled for hardware or features that a node "
            "no longer has.",
            fix=f"Leave them while {some(refs(consumers))} selects nodes by them."
            if consumers
            else "Remove them with `gpu-lifecycle repair --only node-residue`.",
            objects=refs(node for node, _ in marked),
            addon=entry.name,
            severity=Severity.WARNING,
        )
        yield Problem(finding, remedies=tuple(clearing_steps(diagnosis, entry, frozenset())), on_request=True)


def _left_waiting(diagnosis: Diagnosis, entry: Entry, label: WaitLabel) -> Problem | None:
    """A label that tells DaemonSets to wait for what will not come."""
    closed = [node for node in diagnosis.snapshot.each(kinds.NODE) if labels_of(node).get(label.key) == label.closed]
    listed = diagnosis.snapshot.each(kinds.DAEMON_SET) if closed else ()
    heeding = [obj for obj in listed if label.key in required_node_labels(obj) and not diagnosis.is_leaving(obj)]
    barred = [(node, *found) for node in closed if (found := _barred(heeding, node, label))]
    if not barred:
        return None
    health = diagnosis.of_controller(entry)
    sources = refs(obj for kind in label.sources for obj in diagnosis.snapshot.each(kind))
    if sources and health.state >= State.RESTARTING:
        return None
    daemons = refs({Ref.of(obj): obj for _, _, group in barred for obj in group}.values())
    scope = frozenset(ref.namespace for ref in daemons)
    why = f"{label.key}={label.closed} is left over from {entry.name}"
    steps = [Remedy(Action.LABEL, node, why, scope, (label.key,), entry.name, value) for node, value, _ in barred]
    if sources:
        fix = f"Get {entry.name} running again, or delete {some(sources, 3)} and run `gpu-lifecycle repair`."
    elif health.state:
        fix = f"Unless {entry.name} is about to install it, change the label on each, as in `{steps[0].command('')}`."
    else:
        fix = f"Set the label to `{label.opened}`, or remove it where a DaemonSet requires it to be absent."
    finding = Finding(
        "node-residue",
        f"{label.key}={label.closed} keeps {count(len(daemons), 'DaemonSet')} off {count(len(barred), 'node')}",
        cause=f"The label makes them wait for {label.awaits}, and the controller that would change it is not going to.",
        fix=fix,
        objects=(*daemons, *refs(node for node, _, _ in barred)),
        addon=entry.name,
    )
    lacking = f"there is no {' or '.join(kind.name for kind in label.sources)}"
    reason = lacking if health.state and not sources else f"{entry.name}: {health.reason}"
    chain = (f"{some(daemons, 3)} has no pod on {some((step.ref.name for step in steps), 3)}", why, reason)
    return Problem(finding, chain, () if sources or health.state else tuple(steps), namespaces=scope)


def _barred(daemons: list[Obj], node: Obj, label: WaitLabel) -> tuple[str | None, list[Obj]] | None:
    """The label's value, or None for no label, that lets DaemonSets onto the node which nothing else keeps off."""
    others = {key: value for key, value in labels_of(node).items() if key != label.key}
    for value, labels in ((label.opened, {**others, label.key: label.opened}), (None, others)):
        changed = {**node, "metadata": {**node["metadata"], "labels": labels}}
        if any(selects_node(obj, node) and not selects_node(obj, changed) for obj in daemons):
            continue  # That one would lose its pod.
        if freed := [obj for obj in daemons if selects_node(obj, changed) and not selects_node(obj, node)]:
            return value, freed
    return None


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
