"""Objects, CRDs and namespaces that are being deleted and do not go, or would not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.doctor.checks.hangs import companions_of, hangs
from gpu_lifecycle.doctor.checks.nodes import clearing_steps
from gpu_lifecycle.doctor.diagnosis import Diagnosis, stays_terminating, stops, way_back
from gpu_lifecycle.doctor.operators import Operator, Operators
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, stored_kind
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    dig,
    finalizers_of,
    holds,
    is_owned_by,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.releases import release_of
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.teardown.liveness import Health, State

_CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
_SETTLED = ("Established", "NamesAccepted", "KubernetesAPIApprovalPolicyConformant")
_STRIP = (
    "Remove any dead webhooks first, then that finalizer. Anything that the controller would have cleaned up outside "
    "the cluster is left behind."
)
_BY_HAND = "Let its controller remove the finalizer, or remove it yourself once you know that is safe."
_KUBERNETES_FINALIZERS = {
    "kubernetes.io/pvc-protection": "Delete the pods that still mount the claim.",
    "kubernetes.io/pv-protection": "Delete the claim that is still bound to the volume.",
    "foregroundDeletion": "Unblock the deletion of its dependents, which must be deleted first.",
}


def finalizers(diagnosis: Diagnosis) -> Iterator[Problem]:
    known = {
        name: entry.name
        for entry in CATALOG.values()
        for name in entry.teardown.finalizers | entry.teardown.pod_finalizers
    }
    by_addon: dict[str, dict[Ref, Obj]] = defaultdict(dict)
    by_name: dict[str, list[Obj]] = defaultdict(list)
    for obj in diagnosis.terminating:
        for name in finalizers_of(obj):
            if name in known:
                by_addon[known[name]][Ref.of(obj)] = obj
            elif name != _CRD_CLEANUP:
                by_name[name].append(obj)
    operators = Operators(diagnosis)
    for name, objects in sorted(by_name.items()):
        yield from _uncatalogued(diagnosis, operators, name, objects)
    for addon, held in sorted(by_addon.items()):
        yield from _known(diagnosis, CATALOG[addon], list(held.values()))


def orphaned_finalizers(diagnosis: Diagnosis) -> Iterator[Problem]:
    """No step is offered: while an object is not being deleted, its controller may yet be installed again."""
    defined = [stored_kind(crd) for crd in diagnosis.snapshot.each(kinds.CRD) if holds(crd, "Established")]
    for entry in CATALOG.values():
        names = entry.teardown.finalizers | entry.teardown.pod_finalizers
        if not names or not any(map(entry.defines, defined)):
            continue
        health = diagnosis.of_controller(entry)
        holders = [] if health.state else _holders(diagnosis, entry, defined)
        if objects := [obj for obj in holders if not diagnosis.is_leaving(obj)]:
            held = ", ".join(sorted(names & {name for obj in objects for name in finalizers_of(obj)}))
            finding = Finding(
                "orphaned-finalizer",
                f"Deleting {count(len(objects), 'object')} would hang, because {entry.name}'s controller is gone",
                cause=f"Only that controller removes the finalizer {held}.",
                fix=f"Reinstall {entry.name}. Or, if you no longer need the objects, delete them and run "
                "`gpu-lifecycle repair`.",
                objects=refs(objects),
                addon=entry.name,
                severity=Severity.WARNING,
            )
            chain = (f"{held} is on {some(refs(objects), 3)}", health.reason)
            yield Problem(finding, chain, namespaces=frozenset(map(namespace_of, objects)))


def _holders(diagnosis: Diagnosis, entry: Entry, defined: Sequence[Kind]) -> list[Obj]:
    """The objects that bear one of the add-on's finalizers."""
    places = {kind: entry.teardown.finalizers for kind in defined if entry.defines(kind)}
    places[kinds.POD] = entry.teardown.pod_finalizers
    found: list[Obj] = []
    for kind, names in places.items():
        if names and kind not in diagnosis.dying_crds:
            with suppress(Unreadable):
                found += (obj for obj in diagnosis.snapshot.with_finalizers(kind) if names & set(finalizers_of(obj)))
    return found


def _known(diagnosis: Diagnosis, entry: Entry, objects: list[Obj]) -> Iterator[Problem]:
    health = diagnosis.of_controller(entry)
    if health.state >= State.RESTARTING:
        hung = list(hangs(diagnosis, entry, health, objects))
        yield from hung
        objects = _overdue(diagnosis, _besides(hung, objects))
    if not objects:
        return
    names = sorted(
        (entry.teardown.finalizers | entry.teardown.pod_finalizers) & {n for obj in objects for n in finalizers_of(obj)}
    )
    fixes = {State.ABSENT: _STRIP, State.STOPPED: way_back(health)}
    held = diagnosis.held_by(objects)
    finding = Finding(
        _stuck_id(held),
        f"{count(len(objects), 'object')} cannot be deleted until {entry.name} removes its finalizer",
        cause=f"Only {entry.name}'s controller removes the finalizer {', '.join(names)}.",
        fix=fixes.get(
            health.state,
            "The controller is running, so the objects are most likely still in use. Its log says what uses them.",
        ),
        objects=refs(objects),
        addon=entry.name,
        severity=Severity.BLOCKER if health.state in fixes else Severity.WARNING,
    )
    chain = (*stays_terminating(held), f"{', '.join(names)} holds {some(refs(objects), 3)}", health.reason)
    steps = _stripping_steps(diagnosis, entry, health, objects) if health.state is State.ABSENT else []
    yield Problem(finding, chain, tuple(steps), held, frozenset(map(namespace_of, objects)))


def _stuck_id(held: Sequence[Ref]) -> str:
    return "stuck-crd" if any(ref.kind == kinds.CRD for ref in held) else "stuck-finalizer"


def _overdue(diagnosis: Diagnosis, objects: Sequence[Obj]) -> list[Obj]:
    return [obj for obj in objects if diagnosis.is_overdue(obj["metadata"]["deletionTimestamp"])]


def _besides(problems: Sequence[Problem], objects: Sequence[Obj]) -> list[Obj]:
    explained = {ref for problem in problems for ref in problem.finding.objects}
    return [obj for obj in objects if Ref.of(obj) not in explained]


def _stripping_steps(diagnosis: Diagnosis, entry: Entry, health: Health, objects: Sequence[Obj]) -> list[Remedy]:
    homes = {stored_kind(crd): _home_of(crd) for crd in diagnosis.snapshot.each(kinds.CRD)}
    strips = []
    for obj in sorted(objects, key=lambda obj: (entry.drain_stage(Kind.of(obj)), Ref.of(obj))):
        names = tuple(
            sorted((entry.teardown.finalizers | entry.teardown.pod_finalizers).intersection(finalizers_of(obj)))
        )
        scope = health.namespaces | ({namespace_of(obj), homes.get(Kind.of(obj), "")} - {""})
        strips.append(Remedy(Action.STRIP, obj, f"{', '.join(names)}, as {health.reason}", scope, names, entry.name))
    scope = frozenset(name for step in strips for name in step.namespaces)
    steps = [*stops(health, scope), *_operand_removals(diagnosis, entry, strips), *strips]
    # The operator clears the nodes when its last resource goes. Stripping skips that.
    resources = [obj for kind in entry.checks.status_kinds for obj in diagnosis.snapshot.each(kind)]
    if resources and all(map(is_terminating, resources)):
        steps += clearing_steps(diagnosis, entry, scope)
    return steps


def _operand_removals(diagnosis: Diagnosis, entry: Entry, strips: Sequence[Remedy]) -> Iterator[Remedy]:
    owners = {uid_of(step.target): step for step in strips if step.ref.kind.group in entry.controller.crd_groups}
    for namespace in sorted({step.ref.namespace for step in owners.values()} - {""}):
        for obj in (obj for kind in entry.operands.kinds for obj in diagnosis.snapshot.each(kind, namespace)):
            uids = [owner["uid"] for owner in owners_of(obj)]
            if uids and owners.keys() >= set(uids) and not is_terminating(obj):
                owner = owners[uids[0]]
                yield Remedy(Action.DELETE, obj, f"{owner.ref} owns it", owner.namespaces)
    for name in sorted({name for step in owners.values() for name in step.names}):
        scope = frozenset(place for step in owners.values() for place in step.namespaces)
        for obj in companions_of(diagnosis, name, [step.target for step in owners.values()]):
            if not is_terminating(obj):
                yield Remedy(Action.DELETE, obj, f"{name} would have deleted it", scope | {namespace_of(obj)})
    is_first = entry.operands.is_ended_first
    for daemons in filter(is_first, diagnosis.snapshot.each(kinds.DAEMON_SET)) if is_first else ():
        for owner in (step for step in owners.values() if is_owned_by(daemons, step.target)):
            why = f"{owner.ref} owns it, and its pods must terminate before the other operands"
            yield Remedy(Action.DELETE, daemons, why, owner.namespaces | {namespace_of(daemons)}, addon=entry.name)


def _home_of(crd: Obj) -> str:
    """The namespace of the install that brought it."""
    origin = release_of(crd) or converter_of(crd)
    return origin.namespace if origin else ""


def _uncatalogued(diagnosis: Diagnosis, operators: Operators, name: str, objects: list[Obj]) -> Iterator[Problem]:
    by_kind: dict[Kind, list[Obj]] = defaultdict(list)
    for obj in objects:
        by_kind[Kind.of(obj)].append(obj)
    unjudged: list[Obj] = []
    for _, held in sorted(by_kind.items()):
        try:
            operator = operators.holding(name, held)
            yield from list(_of_operator(diagnosis, operator, name, held)) if operator else ()
        except Unreadable:
            operator = None
        unjudged += [] if operator else held
    yield from _unknown(diagnosis, name, unjudged)


def _of_operator(diagnosis: Diagnosis, operator: Operator, name: str, objects: list[Obj]) -> Iterator[Problem]:
    entry, health = operator.entry, operator.health
    hung = list(hangs(diagnosis, entry, health, objects)) if health.state >= State.RESTARTING else []
    yield from hung
    objects = _besides(hung, objects)
    overdue, is_dead = _overdue(diagnosis, objects), health.state <= State.STOPPED and not operator.doubt
    stuck = overdue or [obj for obj in objects if is_dead or diagnosis.held_by([obj])]
    if not stuck:
        return
    held = diagnosis.held_by(stuck)
    living = f"{_BY_HAND} The controller's log says what it is waiting for."
    if any(namespace_of(obj) in diagnosis.dying_namespaces for obj in stuck):
        living += " If it needs to create something in a terminating namespace, it will wait forever."
    finding = Finding(
        _stuck_id(held),
        f"The finalizer {name} blocks the deletion of {count(len(stuck), 'object')}",
        cause=f"Only the controller of {entry.name} removes it.",
        fix={State.ABSENT: _STRIP, State.STOPPED: way_back(health)}.get(health.state, living),
        objects=refs(stuck),
        severity=Severity.BLOCKER if overdue or is_dead else Severity.WARNING,
    )
    reason = "no controller for it was found" if operator.doubt else health.reason
    chain = (*stays_terminating(held), f"{name} holds {some(refs(stuck), 3)}", reason)
    steps = [] if health.state else _stripping_steps(diagnosis, entry, replace(health, reason=reason), stuck)
    problem = Problem(finding, chain, tuple(steps), held, frozenset(map(namespace_of, stuck)))
    # An object that a dead converter hid is deleted long after its CRD or namespace.
    is_old = overdue or all(_overdue(diagnosis, diagnosis.holders_of(obj)) for obj in stuck)
    doubt = operator.doubt or (
        "" if is_old else "The deletion started recently, and the controller may be about to come back"
    )
    yield problem.if_named(f"finalizer/{name}", doubt) if steps and doubt else problem


def _unknown(diagnosis: Diagnosis, name: str, objects: list[Obj]) -> Iterator[Problem]:
    overdue = _overdue(diagnosis, objects)
    stuck = overdue or [obj for obj in objects if diagnosis.held_by([obj])]
    if not stuck:
        return
    held = diagnosis.held_by(stuck)
    finding = Finding(
        "stuck-finalizer",
        f"The finalizer {name} blocks the deletion of {count(len(stuck), 'object')}",
        cause="gpu-lifecycle does not know what this finalizer protects, so it never removes it."
        + ("" if overdue else " Its controller may still be working on it."),
        fix=_KUBERNETES_FINALIZERS.get(name, _BY_HAND),
        objects=refs(stuck),
        severity=Severity.BLOCKER if overdue else Severity.WARNING,
    )
    chain = (*stays_terminating(held), f"{name} holds {some(refs(stuck), 3)}")
    yield Problem(finding, chain, holds=held, namespaces=frozenset(map(namespace_of, stuck)))


def unexplained(diagnosis: Diagnosis, found: Sequence[Problem]) -> Iterator[Problem]:
    """A terminating namespace or CRD is a symptom. It is a finding only where no root cause accounts for it."""
    explained = {ref for problem in found for ref in (*problem.holds, *problem.finding.objects)}
    contents: dict[Ref, list[Obj]] = defaultdict(list)
    for each in diagnosis.terminating:
        for holder in diagnosis.held_by([each]):
            contents[holder].append(each)
    for obj in (*diagnosis.dying_namespaces.values(), *diagnosis.dying_crds.values()):
        ref = Ref.of(obj)
        if ref in explained:
            continue
        is_namespace, is_overdue = (
            ref.kind == kinds.NAMESPACE,
            diagnosis.is_overdue(obj["metadata"]["deletionTimestamp"]),
        )
        conditions = dig(obj, "status", "conditions", default=[])
        told = [c.get("message", "") for c in conditions if c["status"] == "True" and c["type"] not in _SETTLED]
        finding = Finding(
            "stuck-namespace" if is_namespace else "stuck-crd",
            f"{ref} has been Terminating for {diagnosis.age(obj['metadata']['deletionTimestamp']):.0f} s",
            cause="; ".join(told) or "Kubernetes has reported no obstacle yet.",
            fix=(
                "Unblock the deletion of the objects left in it. A pod cannot terminate while its node is "
                "unreachable. Never force-finalize."
            )
            if is_overdue
            else "Wait: it may still finish by itself.",
            objects=(ref, *refs(contents[ref])),
            severity=Severity.BLOCKER if is_overdue else Severity.WARNING,
        )
        yield Problem(finding, namespaces=frozenset({name_of(obj) if is_namespace else _home_of(obj)}))
