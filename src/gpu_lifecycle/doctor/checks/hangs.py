"""Deletions that a running controller cannot finish, so that waiting for it is no use."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.known_hangs import CLEANUPS, COMPANIONS
from gpu_lifecycle.doctor.diagnosis import Diagnosis, stays_terminating
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import as_selector, selector_of
from gpu_lifecycle.teardown.liveness import Health

_MOST_PODS, _LOG_LINES, _MOST_COMMANDS = 3, 500, 3
_REFUSED_EVENT = re.compile(r'\bevents(\.events\.k8s\.io)? \\*"')


def hangs(diagnosis: Diagnosis, entry: Entry, health: Health, objects: Sequence[Obj]) -> Iterator[Problem]:
    """The controller lives. Each finding names those of the objects that it accounts for."""
    controllers = [obj for obj in health.workloads if Kind.of(obj) in kinds.LONG_RUNNING]
    for name in sorted(entry.teardown.finalizers):
        held = [obj for obj in objects if name in finalizers_of(obj)]
        if held and controllers and name in COMPANIONS:
            yield from _out_of_reach(diagnosis, entry, name, controllers, held)
        for namespace in sorted(diagnosis.dying_namespaces.keys() & set(map(namespace_of, held))):
            inside = [obj for obj in held if namespace_of(obj) == namespace]
            yield from _cleanup_refused(diagnosis, name, health, controllers, inside)


def companions_of(diagnosis: Diagnosis, finalizer: str, objects: Sequence[Obj]) -> list[Obj]:
    """What the finalizer would delete with these objects, and those of them that are such companions themselves."""
    rule, uids = COMPANIONS.get(finalizer), set(map(uid_of, objects))
    if rule is None:
        return []
    bearing = (obj for kind in rule.kinds for obj in diagnosis.snapshot.each(kind) if finalizer in finalizers_of(obj))
    return [obj for obj in bearing if rule.label in labels_of(obj) and uids & {labels_of(obj)[rule.label], uid_of(obj)}]


def _out_of_reach(
    diagnosis: Diagnosis, entry: Entry, finalizer: str, controllers: Sequence[Obj], objects: Sequence[Obj]
) -> Iterator[Problem]:
    # The steps do not name the add-on, whose notes for after a strip assume that it is gone.
    rule, domain = COMPANIONS[finalizer], finalizer.partition("/")[0]
    reach = {name for controller in controllers for name in rule.reach(controller)}
    local = list(filter(rule.is_local, companions_of(diagnosis, finalizer, objects)))
    for namespace in sorted(set(map(namespace_of, local)) - reach):
        stranded = [obj for obj in local if namespace_of(obj) == namespace]
        owners = [obj for obj in objects if any(labels_of(each)[rule.label] == uid_of(obj) for each in stranded)]
        reason = f"its controller runs in {some(sorted(set(map(namespace_of, controllers))))}, and not in {namespace}"
        scope = frozenset(map(namespace_of, (*owners, *stranded)))
        steps = [
            Remedy(Action.STRIP, obj, f"{finalizer}, as {reason}", scope, (finalizer,), domain)
            if is_terminating(obj)
            else Remedy(Action.DELETE, obj, f"the object it was created for is being deleted, and {reason}", scope)
            for obj in stranded
        ]
        # No role can be granted in a namespace that is being deleted.
        widen = (
            ""
            if namespace in diagnosis.dying_namespaces
            else f"Give the controller access to {namespace}: {rule.widen}. Alternatively: "
        )
        finding = Finding(
            "stranded-operand",
            f"A deletion waits on {count(len(stranded), 'object')} in {namespace}, a namespace that their controller "
            "no longer manages",
            cause="The controller created them in its former namespace, and now cleans up only in its current one.",
            fix=f"{widen}Delete them, and remove their finalizer.",
            objects=refs((*owners, *stranded)),
            addon=entry.name if entry.name in CATALOG else "",
        )
        held = diagnosis.held_by((*owners, *stranded))
        waits = (f"{some(refs(owners), 3)} waits for its operands to be deleted",) if owners else ()
        chain = (*stays_terminating(held), *waits, f"{finalizer} holds {some(refs(stranded), 3)}", reason)
        problem = Problem(finding, chain, tuple(steps), held, scope)
        yield problem.if_named(f"namespace/{namespace}", "Their controller is still running")


def _cleanup_refused(
    diagnosis: Diagnosis, finalizer: str, health: Health, controllers: Sequence[Obj], objects: Sequence[Obj]
) -> Iterator[Problem]:
    """The objects share a terminating namespace. There is no step, as a living controller's finalizer stays."""
    namespace, known = namespace_of(objects[0]), CLEANUPS.get(finalizer)
    refusals = _refusals(diagnosis, controllers, namespace)
    # A controller that has not seen the deletion yet logs the same, and then finalizes.
    overdue = [obj for obj in objects if diagnosis.is_overdue(obj["metadata"]["deletionTimestamp"])]
    stuck = objects if known else [obj for obj in overdue if any(name_of(obj) in line for line in refusals)]
    if not stuck:
        return

    def way_on(obj: Obj) -> str:
        command = Remedy(Action.STRIP, obj, "", frozenset(), (finalizer,)).command("")
        work = known.by_hand(_whole(diagnosis, obj)) if known else "do the cleanup that the log names"
        return f"For {Ref.of(obj)}, {work}, then run `{command}`."

    more = " Do the same for the others." if len(stuck) > _MOST_COMMANDS else ""
    finding = Finding(
        "cleanup-refused",
        f"The controller of {count(len(stuck), 'object')} cannot start their cleanup in {namespace}",
        cause="Kubernetes creates nothing in a namespace that is being deleted, so the cleanup will never run. "
        f"{known.needs if known else 'The controller logs that refusal.'}",
        fix=f"{' '.join(map(way_on, stuck[:_MOST_COMMANDS]))}{more} Next time, delete them before their namespace.",
        objects=refs(stuck),
    )
    held = diagnosis.held_by(stuck)
    chain = (
        *stays_terminating(held),
        f"{finalizer} holds {some(refs(stuck), 3)}",
        f"{health.reason}, but can create nothing in {namespace}",
    )
    evidence = [scrub(line)[:600] for line in refusals if any(name_of(obj) in line for obj in stuck)][-1:]
    yield Problem(finding, chain, holds=held, namespaces=frozenset({namespace}), evidence=tuple(evidence))


def _whole(diagnosis: Diagnosis, obj: Obj) -> Obj:
    return diagnosis.snapshot.get(Ref.of(obj)) or obj


def _refusals(diagnosis: Diagnosis, controllers: Sequence[Obj], namespace: str) -> list[str]:
    """Only a log can show them, as the namespace refuses Events too. That an Event was refused holds nothing up."""
    refusal, lines = f"unable to create new content in namespace {namespace} because", []
    for controller in controllers:
        with suppress(Unreadable):
            pods = diagnosis.snapshot.each(
                kinds.POD, namespace_of(controller), labels=as_selector(selector_of(controller))
            )
            for pod, container in ((p, c["name"]) for p in list(pods)[:_MOST_PODS] for c in p["spec"]["containers"]):
                with suppress(Unreadable):
                    log = diagnosis.log(pod, container, _LOG_LINES).splitlines()
                    lines += [f"log of {name_of(pod)}/{container}: {line}" for line in log if refusal in line]
    return [line for line in lines if not _REFUSED_EVENT.search(line)]
