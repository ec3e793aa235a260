"""May this be deleted? Facts and waivers go in, and findings or a permit come out. Nothing here touches a cluster.

Only this module makes a `Permit`, and nothing is deleted or stripped without one. Each `permit_` function is one
kind of proof, and leaves out every object for which that proof does not hold.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG, Catalog
from gpu_lifecycle.catalog.entry import CleanupPolicy
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, stored_kind
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding, Waiver, apply_waivers
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, name_of, owners_of, refs, uid_of
from gpu_lifecycle.model.ownership import describe_owner, install_of, is_kept, made_for, owned_by
from gpu_lifecycle.model.releases import is_kept_data
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.waivers import FINALIZERS_VARIABLE
from gpu_lifecycle.model.workloads import backends, replicas
from gpu_lifecycle.teardown.assessment import Assessment
from gpu_lifecycle.teardown.liveness import Health, State

_CONTAINERS = (kinds.CRD, kinds.NAMESPACE)


@dataclass(frozen=True)
class Permit:
    """The proof that these very objects may be deleted or stripped."""

    by_uid: Mapping[str, Obj]
    evidence: str

    @property
    def objects(self) -> list[Obj]:
        return list(self.by_uid.values())

    def require(self, obj: Obj) -> None:
        if uid_of(obj) not in self.by_uid:
            raise LifecycleError(
                f"{Ref.of(obj)} was not covered by the removal checks, so it was not deleted. Run again."
            )


def _permit(objects: Iterable[Obj], evidence: str, *, containers: bool = False) -> Permit:
    """No proof covers a claim or a volume. A CRD or namespace takes a proof that has looked inside it."""
    barred = kinds.STORAGE if containers else (*kinds.STORAGE, *_CONTAINERS)
    return Permit({uid_of(obj): obj for obj in objects if Kind.of(obj) not in barred}, evidence)


def permit_removal(assessment: Assessment, waivers: Sequence[Waiver]) -> Permit:
    """What an assessment covers, once no finding blocks and everything in its CRDs has been listed."""
    findings = apply_waivers(removal_findings(assessment), waivers)
    if blockers := [finding for finding in findings if finding.blocks]:
        raise Refused(blockers)
    own = [obj for obj in assessment.going if Kind.of(obj) not in _CONTAINERS and not is_kept(obj)]
    crds = [each.crd for each in assessment.crds if not each.unconverted]
    waived = some(sorted({finding.id for finding in findings if finding.waived}))
    evidence = "the removal checks found " + (f"only waived findings: {waived}" if waived else "no obstacle")
    return _permit([*own, *crds, *assessment.contents], evidence, containers=True)


def permit_own(stack: str, objects: Iterable[Obj], why: str) -> Permit:
    """The stack's own objects of built-in kinds. Its custom resources can be in use, and need an assessment."""
    return _permit((obj for obj in objects if owned_by(obj, stack) and kinds.is_built_in(Kind.of(obj))), why)


def permit_registrations(stack: str, footprint: Footprint, registrations: Iterable[Obj], why: str) -> Permit:
    """The install's own webhooks and APIServices, and those with no owner that call nothing but its Services."""

    def is_its(obj: Obj) -> bool:
        if owned_by(obj, stack):
            return install_of(obj) == footprint.install
        return _is_backed_by(obj, footprint.services) and not describe_owner(obj)

    return _permit(filter(is_its, registrations), why)


def permit_runtime_objects(footprint: Footprint, cleanup: CleanupPolicy, objects: Iterable[Obj]) -> Permit:
    """What the catalog says the install's controller makes, and nobody else claims."""

    def is_made(obj: Obj) -> bool:
        # An owner reference is no rival claim here: controllers hang what they make on nodes and on each other.
        is_claimed = describe_owner({**obj, "metadata": {**obj["metadata"], "ownerReferences": []}})
        rules = (rule for rule in CATALOG[footprint.install].teardown.runtime_objects if rule.cleanup is cleanup)
        return not is_claimed and any(rule.covers(obj, footprint) for rule in rules)

    return _permit(filter(is_made, objects), f"{footprint.install} created it")


def permit_products(stack: str, objects: Iterable[Obj]) -> Permit:
    """What was seen to be made by an add-on's controller or hook, and has found no other owner since."""
    own = (obj for obj in objects if made_for(obj, stack) and not describe_owner(obj) and not is_kept_data(obj))
    return _permit(own, "the add-on's controller or one of its hooks created it")


def permit_leftover(obj: Obj, proof: str) -> Permit:
    """An object that exists only for something which the caller has seen to be gone or done."""
    return _permit([obj], proof)


def permit_orphans(objects: Iterable[Obj], gone: Collection[str]) -> Permit:
    """What a workload's controller made, if it has owners and the UIDs of them all are proven `gone`."""

    def is_orphan(obj: Obj) -> bool:
        is_made = Kind.of(obj) in (kinds.REPLICA_SET, kinds.CONTROLLER_REVISION, kinds.POD)
        return is_made and bool(owners_of(obj)) and all(owner["uid"] in gone for owner in owners_of(obj))

    return _permit(filter(is_orphan, objects), "its owner is gone, and the garbage collector has not acted")


def permit_empty(container: Obj, contents: Collection[Obj], why: str) -> Permit:
    """A CRD or namespace of the stack, if nothing would be lost with it."""
    return _permit([] if contents else [container], why, containers=True)


def permit_strip(install: str, objects: Iterable[Obj], own: Sequence[Obj], others: Health) -> Permit:
    """Objects that no controller can finalize any more: the stack's own has no replica, and there is no other."""
    is_gone = others.state is State.ABSENT and not any(map(replicas, own))
    return _permit(objects if is_gone else [], f"{install}'s controller is {'stopped' if own else 'gone'}")


def permit_approved(diagnosed: Obj, why: str) -> Permit:
    """The object of a repair's step, which `doctor` found and the user approved."""
    return _permit([diagnosed], why)


def removal_findings(assessment: Assessment) -> list[Finding]:
    checks = (_unconverted, _at_risk, _ownership_lost, _unknown_finalizers, _stopped_finalizers, _stalled_namespaces)
    return [*(finding for check in checks for finding in check(assessment)), *assessment.in_use]


def is_known_finalizer(name: str, catalog: Catalog = CATALOG) -> bool:
    domain = "." + name.partition("/")[0]
    is_kubernetes = name in ("foregroundDeletion", "orphan") or domain.endswith((".kubernetes.io", ".k8s.io"))
    return is_kubernetes or any(entry.finalizes(name) for entry in catalog.values())


def _is_backed_by(registration: Obj, service_keys: Collection[str]) -> bool:
    called = backends(registration)
    return bool(called) and all(service and service.key in service_keys for service in called)


def _unconverted(assessment: Assessment) -> Iterator[Finding]:
    fix = "Get the controller running again."
    for each in (each for each in assessment.crds if each.unconverted):
        summary = f"Could not list the objects of the CRD {name_of(each.crd)}"
        cause = (
            f"Some objects are stored in an older API version, and the conversion webhook {converter_of(each.crd)} is "
            f"down: {each.unconverted}"
        )
        yield Finding("dead-conversion-webhook", summary, cause, fix, (Ref.of(each.crd),), install_of(each.crd))
    deleted = {stored_kind(each.crd) for each in assessment.crds}
    if hidden := [ref for ref in assessment.hidden if ref.kind not in deleted]:
        summary = f"Could not check {count(len(hidden), 'object')} to be deleted"
        yield Finding("unchecked", summary, assessment.inventory.hidden[hidden[0].kind], fix, tuple(hidden))


def _at_risk(assessment: Assessment) -> Iterator[Finding]:
    """What cannot be listed counts as found, or the run would have to turn conversion off before it could refuse."""
    for install in sorted({install_of(each.crd) for each in assessment.crds}):
        crds = [each for each in assessment.crds if install_of(each.crd) == install]
        theirs = refs(obj for each in crds for obj in each.contents if uid_of(obj) in assessment.users)
        unlisted = refs(each.crd for each in crds if each.unconverted)
        if theirs or unlisted:
            loss = f"would delete {count(len(theirs), 'object')}" if theirs else "could delete objects"
            yield Finding(
                "user-objects-at-risk",
                f"Removing {install or 'the release'}'s CRDs {loss} that this stack did not create",
                cause="Kubernetes deletes every object of a kind together with its CRD."
                + (f" The objects of {some(unlisted)} cannot be listed." if unlisted else ""),
                fix="Have their owners delete them; or set `keepCrds: true` on the add-on and run `up` first.",
                objects=(*theirs, *unlisted),
                addon=install,
            )


def _ownership_lost(assessment: Assessment) -> Iterator[Finding]:
    if assessment.taken:
        yield Finding(
            "ownership-lost",
            f"Someone else now owns {count(len(assessment.taken), 'object')} that the stack created",
            cause="They were replaced or taken over, and Pulumi would delete them by name.",
            fix="Remove each from Pulumi's state with `pulumi state delete URN`, then waive this finding.",
            objects=refs(assessment.taken),
        )


def _held(assessment: Assessment) -> dict[str, set[Ref]]:
    """By finalizer, the objects to be deleted that it holds."""
    held: dict[str, set[Ref]] = defaultdict(set)
    for obj in (*assessment.going, *assessment.contents):
        for name in finalizers_of(obj) if not is_kept(obj) and Kind.of(obj) != kinds.NAMESPACE else ():
            held[name].add(Ref.of(obj))
    return held


def _unknown_finalizers(assessment: Assessment) -> Iterator[Finding]:
    for name, holders in sorted(_held(assessment).items()):
        if not is_known_finalizer(name, assessment.catalog):
            addon = _install_holding(assessment, min(holders))
            listing = (
                f" If it belongs to {addon}, list it in that add-on's `finalizers`; or, for a destroy, set "
                f"{FINALIZERS_VARIABLE}={addon}:{name}."
            )
            yield Finding(
                "unknown-finalizer",
                f"The finalizer {name} would block the deletion of {count(len(holders), 'object')}",
                cause="gpu-lifecycle does not know what this finalizer protects, so it never removes it.",
                fix="Have its controller remove it, or remove it yourself once you know that is safe."
                + (listing if addon in assessment.catalog else ""),
                objects=tuple(sorted(holders)),
            )


def _install_holding(assessment: Assessment, ref: Ref) -> str:
    entry = assessment.catalog.finalizing(ref.kind)
    return entry.name if entry else next((install_of(obj) for obj in assessment.going if Ref.of(obj) == ref), "")


def _stopped_finalizers(assessment: Assessment) -> Iterator[Finding]:
    held = _held(assessment)
    for addon, others in assessment.finalizing.items():
        if others.state is State.STOPPED:
            holders = sorted({ref for name in filter(assessment.catalog[addon].finalizes, held) for ref in held[name]})
            yield Finding(
                "stuck-finalizer",
                f"Someone else's {addon} must remove its finalizer from {count(len(holders), 'object')}, but is not "
                "running",
                cause=f"{others.reason}. It may start again, so gpu-lifecycle does not remove its finalizer.",
                fix="Ask its owner to start it or uninstall it.",
                objects=tuple(holders),
                addon=addon,
            )


def _stalled_namespaces(assessment: Assessment) -> Iterator[Finding]:
    namespaces, leaving = refs(kinds.NAMESPACE.among(assessment.going)), {ref.key for ref in refs(assessment.going)}
    for api in assessment.dead_apis:
        if Ref.of(api).key not in leaving and not _is_backed_by(api, leaving):
            service = api["spec"]["service"]
            yield Finding(
                "dead-apiservice",
                f"{Ref.of(api)} is unavailable, which would leave {some(namespaces)} stuck in Terminating",
                cause=f"Its Service {service['namespace']}/{service['name']} does not answer, and Kubernetes "
                "deletes a namespace only once it can ask every API what is in it.",
                fix="Have its owner restore the backend or delete the APIService.",
                objects=(Ref.of(api),),
            )
