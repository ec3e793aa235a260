"""The drain empties the CRDs that go, while the controllers still stand. `finalizing` sees each delete through."""

from collections.abc import Sequence

from gpu_lifecycle.catalog.entry import CleanupPolicy
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, refs, uid_of
from gpu_lifecycle.plan.hooks import skipped_hooks
from gpu_lifecycle.teardown.assessment import Assessment, Scope
from gpu_lifecycle.teardown.controllers import paused
from gpu_lifecycle.teardown.delete import await_gone, delete
from gpu_lifecycle.teardown.finalizing import Drain
from gpu_lifecycle.teardown.finalizing_by_kind import DrainByKind
from gpu_lifecycle.teardown.gate import authorize, pass_gate
from gpu_lifecycle.teardown.inventory import Inventory, take_inventory
from gpu_lifecycle.teardown.safety import permit_own


def drain_of(session: Session, install: str, inventory: Inventory, timeout: float, crds: Sequence[Obj] = ()) -> Drain:
    return (DrainByKind if session.catalog[install].traits else Drain)(session, install, inventory, timeout, crds)


def crds_of(assessment: Assessment) -> list[Obj]:
    return [each.crd for each in assessment.crds]


def open_gate(session: Session, scope: Scope, timeout: float) -> None:
    """Begin a whole teardown: make every refusal, then stop the controllers that are already dead."""
    assessment = pass_gate(session, scope)
    crds = [] if assessment.needs_backup else crds_of(assessment)
    for install in sorted(assessment.inventory.installs):
        drain_of(session, install, assessment.inventory, timeout, crds).stop_if_dead()


def drain_install(session: Session, install: str, scope: Scope, timeout: float) -> None:
    """Empty the CRDs that go, and delete the stack's own resources of the add-on's APIs."""
    (assessment, permit), entry = authorize(session, scope), session.catalog.get(install)
    if entry is None:  # Only its own controller knows how to finalize them.
        concurrently(lambda obj: delete(session.cluster, permit, obj, "its CRD is being removed"), assessment.contents)
        await_gone(session.cluster, assessment.contents, timeout)
        return
    session.judge(skipped_hooks(install, list(map(Ref.from_key, entry.traits.skipped_hooks if entry.traits else ()))))
    footprint = assessment.inventory.footprint(install)
    # A living controller would make these again. They go once it has stopped.
    rebuilt = [
        rule
        for rule in entry.teardown.runtime_objects
        if rule.cleanup in (CleanupPolicy.ANYWHERE, CleanupPolicy.WITH_CRD)
    ]
    contents = [obj for obj in assessment.contents if not any(rule.covers(obj, footprint) for rule in rebuilt)]
    own = [obj for obj in assessment.going if Kind.of(obj).group in entry.controller.crd_groups]
    targets = list({uid_of(obj): obj for obj in (*own, *contents)}.values())
    drain = drain_of(session, install, assessment.inventory, timeout, crds_of(assessment))
    drain.stop_if_dead()
    for name in _defining_for(session, assessment.inventory, install):
        drain_install(session, name, Scope.of_install(name, scope.kinds), timeout)
    drain.stop_if_harmful(targets)
    drain.delete(permit, targets)
    for held_kinds in (kinds.REGISTRATIONS, [kinds.SERVICE], kinds.LONG_RUNNING) if entry.traits else ():
        release_own(session, install, held_kinds, timeout)


def _defining_for(session: Session, inventory: Inventory, install: str) -> list[str]:
    """Name the charts that go too, and whose CRDs this install's controller serves. It empties them while it runs."""
    own = {Ref.of(obj).key for obj in inventory.of(install)}
    return [
        name
        for name in sorted(inventory.installs - {install})
        if (traits := session.catalog[name].traits)
        and session.is_leaving(name)
        and any(own.intersection(keys) for keys in traits.controllers.values())
    ]


def release_own(session: Session, install: str, held_kinds: Sequence[Kind], timeout: float) -> None:
    """Delete the chart's own objects that bear its controller's finalizer. Pulumi would wait for them for ever."""
    inventory = take_inventory(session.cluster, session.stack, [kind.key for kind in held_kinds], crds=())
    own = (obj for obj in inventory.of(install) if Kind.of(obj) in held_kinds)
    held = [obj for obj in own if any(map(session.catalog[install].finalizes, finalizers_of(obj)))]
    if (permit := permit_own(session.stack, held, f"{install} is being removed")).objects:
        # Kubernetes no longer scales one that is being deleted.
        scalable = [obj for obj in held if Kind.of(obj) in kinds.CONTROLLERS]
        with paused(session, list(filter(None, map(session.cluster.get, refs(scalable)))), permit.evidence, timeout):
            drain_of(session, install, inventory, timeout).delete(permit, permit.objects)
