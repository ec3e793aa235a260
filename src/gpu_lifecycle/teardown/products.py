"""Noting what a chart's controllers and hooks make at run time, while the proof stands, and deleting it in the end.

The catalog lists such objects for a built-in add-on. For any other, the proof is a Lease's holder or a certificate's
writer. Both are gone by the end of a teardown, so the proof is written on the object.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.managed import is_person_or_deployer, owners_by_field
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    condition,
    dig,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    refs,
)
from gpu_lifecycle.model.ownership import (
    MADE_FOR,
    MAY_MAKE,
    STACK_LABEL,
    describe_owner,
    made_for,
    product_marks,
    with_metadata,
)
from gpu_lifecycle.model.rbac import Grants
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.workloads import backends, configuration_of, container_statuses, has_ended
from gpu_lifecycle.plan.hooks import RUNNABLE
from gpu_lifecycle.teardown.inventory import take_inventory
from gpu_lifecycle.teardown.liveness import Liveness, holder_of, was_held_by
from gpu_lifecycle.teardown.safety import Permit, permit_products

PRODUCT_KINDS = (kinds.SECRET, kinds.CONFIG_MAP, kinds.LEASE)
_MADE_BY_HOOKS = {kinds.SECRET: "secrets", kinds.CONFIG_MAP: "configmaps"}
_GENERATED = re.compile(r"([^iouy-]+-)?[a-z0-9]+")  # A ReplicaSet's hash spells no word.
_MANAGER = "gpu-lifecycle-teardown"


def _note(session: Session, install: str, obj: Obj) -> None:
    session.cluster.patch(obj, {"metadata": product_marks(obj, session.stack, install)}, manager=_MANAGER)


def note_products(session: Session, footprint: Footprint) -> None:
    """Mark the Leases that the install's pods hold, and the certificate Secrets that they have written."""
    if session.catalog[footprint.install].traits and (
        found := [*_held_leases(session, footprint), *_certificates(session, footprint)]
    ):
        since = _installed_since(session, footprint.install)
        for obj in (obj for obj in found if _is_unclaimed(obj, since)):
            _note(session, footprint.install, obj)


def with_expectations(session: Session, hook: Obj, named: Collection[str]) -> Obj:
    """Write on a hook's Job what it may make: what is named and does not exist yet. That outlasts a killed run."""
    present = {name_of(obj) for kind in _MADE_BY_HOOKS for obj in _beside(session, hook, kind)}
    read = {ref.name for ref in configuration_of(hook)}
    return with_metadata(hook, "annotations", {MAY_MAKE: " ".join(sorted(set(named) - present - read))})


def note_hook_products(session: Session, install: str, hook: Ref) -> list[Ref]:
    """Mark what was expected of a hook and appeared while it ran, if it has the right to make such a thing."""
    job = session.cluster.get(hook)
    if not job or not (expected := annotations_of(job).get(MAY_MAKE, "").split()):
        return []
    ends = (dig(each, "state", "terminated", "finishedAt") for each in container_statuses(job))
    ended = dig(job, "status", "completionTime") or condition(job, "Failed").get("lastTransitionTime")
    # One that has not ended proves nothing: it may be waiting for someone to make that very thing.
    ended = ended or (max(filter(None, ends), default="now") if has_ended(job) else "")
    new = [
        obj
        for kind in _MADE_BY_HOOKS
        for obj in _beside(session, job, kind)
        if name_of(obj) in expected
        and _is_unclaimed(obj, job["metadata"]["creationTimestamp"])
        and obj["metadata"]["creationTimestamp"] <= ended
    ]
    grants = Grants(obj for kind in (kinds.RBAC if new else ()) for obj in session.cluster.each(kind))
    made = [obj for obj in new if grants.may(job, {"create"}, "", {_MADE_BY_HOOKS[Kind.of(obj)]})]
    for obj in made:
        _note(session, install, obj)
    session.cluster.patch(job, {"metadata": {"annotations": {MAY_MAKE: None}}}, manager=_MANAGER)
    return list(refs(made))


def note_products_of_left_hooks(session: Session, install: str) -> None:
    """A run that was killed during a hook has not looked at what that made."""
    own = take_inventory(session.cluster, session.stack, [kind.key for kind in RUNNABLE], crds=()).of(install)
    for hook in refs(obj for obj in own if MAY_MAKE in annotations_of(obj)):
        note_hook_products(session, install, hook)


def _beside(session: Session, hook: Obj, kind: Kind) -> Iterator[Obj]:
    return session.cluster.each(kind, namespace_of(hook), metadata_only=True)


def _installed_since(session: Session, install: str) -> str:
    own = take_inventory(session.cluster, session.stack, (), crds=()).of(install)
    return min((obj["metadata"]["creationTimestamp"] for obj in own), default="never")


def _is_unclaimed(obj: Obj, since: str) -> bool:
    is_stacks = MADE_FOR in labels_of(obj) or STACK_LABEL in annotations_of(obj)  # The latter is a stack's own Lease.
    return not (describe_owner(obj) or is_stacks) and obj["metadata"]["creationTimestamp"] >= since


def _homes(footprint: Footprint) -> list[str]:
    return sorted({footprint.namespace, *(Ref.from_key(key).namespace for key in footprint.selectors)} - {""})


def _held_leases(session: Session, footprint: Footprint) -> Iterator[Obj]:
    """A pod's name shows its workload, unless another workload's pods are named alike."""
    cluster, entry = session.cluster, session.catalog[footprint.install]
    leases = [lease for home in {*_homes(footprint), "kube-system"} for lease in cluster.each(kinds.LEASE, home)]
    leases = [lease for lease in leases if dig(lease, "spec", "holderIdentity") and MADE_FOR not in labels_of(lease)]
    listed = [obj for kind in kinds.LONG_RUNNING for obj in cluster.each(kind, metadata_only=True)] if leases else []
    own = {*map(Ref.from_key, footprint.selectors), *refs(filter(entry.owns, listed))}
    for lease in leases:
        near = (ref for ref in {*own, *refs(listed)} if namespace_of(lease) in (ref.namespace, "kube-system"))
        holders = {ref for ref in near if was_held_by(lease, ref.name)}
        if holders and holders <= own and all(_is_pod_of(session, holder_of(lease), ref) for ref in holders):
            yield lease


def _is_pod_of(session: Session, name: str, workload: Ref) -> bool:
    """A Job's pod or a bare one can be named alike. Of one that is gone, the part after the name must be generated."""
    if pod := session.cluster.get(kinds.POD.named(name, workload.namespace), metadata_only=True):
        return any(owner["kind"] in (workload.kind.name, kinds.REPLICA_SET.name) for owner in owners_of(pod))
    return bool(_GENERATED.fullmatch(name.removeprefix(f"{workload.name}-"[:58])))


def _certificates(session: Session, footprint: Footprint) -> Iterator[Obj]:
    """A certificate rotator writes its CA both into a Secret and into what calls its Service, under one name."""
    injected = [
        (dig(client, "caBundle"), _writers(registration))
        for registration in _callers(session, footprint)
        for client in (registration.get("spec"), *(hook["clientConfig"] for hook in registration.get("webhooks") or []))
        if dig(client, "caBundle")
    ]
    for home in _homes(footprint) if injected else ():
        for secret in session.cluster.each(kinds.SECRET, home, labels="owner!=helm"):
            values, writers = (secret.get("data") or {}).values(), _writers(secret)
            if any(authority in values and writers and writers <= injectors for authority, injectors in injected):
                yield secret


def _writers(obj: Obj) -> set[str]:
    """People and deployment tools write certificates too, so their names prove nothing."""
    return {name for name in set().union(*owners_by_field(obj).values()) if not is_person_or_deployer(name)}


def _callers(session: Session, footprint: Footprint) -> list[Obj]:
    listed = (obj for kind in kinds.REGISTRATIONS for obj in session.cluster.each(kind))
    return [obj for obj in listed if any(service and service.key in footprint.services for service in backends(obj))]


def noted_products(session: Session, install: str) -> list[Obj]:
    selector = f"{MADE_FOR}={session.stack}"
    listed = (obj for kind in PRODUCT_KINDS for obj in session.cluster.each(kind, labels=selector, metadata_only=True))
    return [obj for obj in listed if made_for(obj, session.stack) == install]


def forget_product(session: Session, obj: Obj) -> None:
    session.cluster.patch(obj, {"metadata": {"labels": {MADE_FOR: None}, "annotations": {MADE_FOR: None}}})


def settle_products(session: Session, install: str) -> Permit:
    """Call it once the install's pods have ended. What someone else has taken up since only loses its mark."""
    noted = noted_products(session, install)
    permit = permit_products(session.stack, (obj for obj in noted if not _is_held_again(session, obj)))
    for obj in (obj for obj in noted if obj not in permit.objects):
        forget_product(session, obj)
    return permit


def _is_held_again(session: Session, obj: Obj) -> bool:
    lease = session.cluster.get(Ref.of(obj)) if Kind.of(obj) == kinds.LEASE else None
    return lease is not None and any(
        was_held_by(lease, name_of(each)) for each in Liveness(session.cluster).workloads()
    )


def unproven_products(session: Session, footprint: Footprint) -> list[Finding]:
    """List what may be the controller's and stays: it has no owner, and came into its namespace after it."""
    since, liveness = _installed_since(session, footprint.install), Liveness(session.cluster)

    def suspects(home: str) -> Sequence[Obj]:
        others = liveness.workloads(home)
        leases = session.cluster.each(kinds.LEASE, home)
        idle = [lease for lease in leases if not any(was_held_by(lease, name_of(each)) for each in others)]
        secrets = session.cluster.each(kinds.SECRET, home, labels="owner!=helm", metadata_only=True)
        return [*(lease for lease in idle if home != "kube-system" or not liveness.is_held(lease)), *secrets]

    found = [obj for home in _homes(footprint) for obj in suspects(home)]
    left = refs([*(o for o in found if _is_unclaimed(o, since)), *_callers(session, footprint)])
    return Finding(
        "left-to-others",
        f"{count(len(left), 'object')} that {footprint.install} may have created will be kept",
        cause="They call the add-on's Service, or were created in its namespace after it was installed. Nothing "
        "proves that only the add-on uses them.",
        fix="Delete those that nobody needs. Any webhook or APIService among them no longer has a backend.",
        objects=left,
        addon=footprint.install,
        severity=Severity.WARNING,
    ).if_any_objects()
