"""Can the planned objects be created without colliding with anyone, and is all there that they need?"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.helm_records import is_left_by, still_deployed
from gpu_lifecycle.install.pod_security import loosened
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import CRD_WARNING, group_of, stored_kind
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, is_terminating, labels_of, refs
from gpu_lifecycle.model.ownership import describe_owner, if_lost, is_aggregation_ghost, marking_stack, owned_by
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL
from gpu_lifecycle.teardown.assessment import Assessment
from gpu_lifecycle.teardown.liveness import Liveness


@dataclass(frozen=True)
class Intent:
    """What a run means to have on the cluster: the names of the planned objects, without their contents."""

    objects: Mapping[Ref, str]  # Each with its install; "" for namespaces.
    defined_kinds: Collection[Kind]
    privileged_namespaces: Collection[str]
    external: Sequence[str]
    adopting: Mapping[str, Collection[Release]] = field(default_factory=dict)  # By install.
    coming_namespaces: Collection[str] = ()  # Those of components that this one depends on, which a preview lacks.

    @property
    def installs(self) -> set[str]:
        return set(self.objects.values()) - {""}


def install_findings(cluster: Cluster, stack: str, intent: Intent, removal: Assessment) -> list[Finding]:
    used = {ref.namespace for ref in intent.objects} - {"", *intent.coming_namespaces}
    others_namespaces = set(map(kinds.NAMESPACE.named, used))
    readable = [ref for ref in intent.objects if ref.kind not in removal.inventory.hidden]
    held = {Ref.of(obj): obj for obj in removal.inventory.objects}
    live = held | cluster.lookup({*readable, *others_namespaces} - held.keys())
    theirs = {ref: obj for ref, obj in live.items() if ref in intent.objects and not owned_by(obj, stack)}
    adopted = {
        ref: obj
        for ref, obj in theirs.items()
        if is_left_by(cluster, obj, intent.adopting.get(intent.objects[ref], ()))
    }
    collisions = list(_collisions({ref: obj for ref, obj in theirs.items() if ref not in adopted}, intent))
    for install in sorted(intent.adopting):
        collisions += still_deployed([obj for ref, obj in adopted.items() if intent.objects[ref] == install], install)
    newcomers = intent.installs - removal.inventory.installs - {finding.addon for finding in collisions}
    return [
        *collisions,
        *_terminating(theirs),
        *_duplicates(cluster, stack, [removal.catalog[name] for name in sorted(newcomers)], theirs, adopted),
        *_absent_externals(cluster, stack, intent.external),
        *_unserved_kinds(cluster, intent, removal),
        *_absent_namespaces(sorted(others_namespaces - live.keys() - intent.objects.keys())),
        *_loosened_namespaces(theirs, intent),
    ]


def is_borrowable(crd: Obj, install: str) -> bool:
    return not describe_owner(crd) or CATALOG.is_shared(group_of(crd), install)


def foreign_owner(objects: Sequence[Obj], owner: str, install: str) -> Finding:
    use_theirs = f"use them as they are by setting `{install}: {{external: true}}`"
    if kinds.CRD.among(objects):
        fix = (
            f"{CRD_WARNING} Uninstalling their owner can delete them too. If a Helm release owns them, take it over "
            f"with `gpu-lifecycle adopt`. Otherwise {use_theirs}; or leave the CRDs out in the chart's values; or "
            "have their owner stop managing them, and clear its labels and annotations. The stack uses a CRD that "
            "has no owner as it is."
        )
    else:
        fix = (
            "If a Helm release owns them, take it over with `gpu-lifecycle adopt`. Otherwise remove only these "
            "objects with the tool that created them (or with `gpu-lifecycle repair` if that tool is gone); or "
            f"{use_theirs}."
        )
    if stack := next((marking_stack(obj) for obj in objects if owned_by(obj, marking_stack(obj) or "-")), ""):
        fix += f" If this component was renamed, give it an alias. {if_lost(stack)}"
    return Finding(
        "foreign-owner",
        f"{install} would overwrite {count(len(objects), 'object')} of {owner or 'another owner'}",
        cause="They already exist and are not marked as owned by this stack. If the stack took them over, a later "
        "destroy would delete them.",
        fix=fix,
        objects=refs(objects),
        addon=install,
    )


def namesake_objects(stack: str, objects: Sequence[Obj]) -> Finding:
    return Finding(
        "foreign-owner",
        f"Another stack named {stack} already manages {count(len(objects), 'object')} here",
        cause="They have this stack's ownership label, but this stack's Pulumi state has no objects.",
        fix=f"Log in to the backend that holds the stack's state, or give this stack another name. {if_lost(stack)}",
        objects=refs(objects),
    )


def takeover_findings(stack: str, unlisted: Sequence[Obj], recreated: Sequence[Ref]) -> list[Finding]:
    """With the marker, a takeover would delete what the settings lack, and what they cannot change in place."""
    objects = (*refs(unlisted), *recreated)
    return Finding(
        "foreign-owner",
        f"The lost stack {stack} has {count(len(objects), 'object')} that these settings would delete or recreate",
        cause="A takeover deletes nothing, so the stack file must list the add-ons, versions and `objects` that are "
        "installed now.",
        fix="Make the stack file match what is installed, and make your changes in the next run. To leave an object "
        "out of the stack, remove its label gpu-lifecycle/stack.",
        objects=objects,
    ).if_any_objects()


def _collisions(theirs: Mapping[Ref, Obj], intent: Intent) -> Iterator[Finding]:
    grouped: dict[str, list[Obj]] = defaultdict(list)
    for ref, obj in theirs.items():
        install = intent.objects[ref]
        # One that is being deleted is reported as stuck.
        borrowed = ref.kind == kinds.NAMESPACE or (
            ref.kind == kinds.CRD and (is_borrowable(obj, install) or is_terminating(obj))
        )
        if not borrowed and not is_aggregation_ghost(obj):
            grouped[install].append(obj)
    for install, objects in sorted(grouped.items()):
        yield foreign_owner(objects, some(sorted(set(map(describe_owner, objects)) - {""})), install)


def _terminating(theirs: Mapping[Ref, Obj]) -> Iterator[Finding]:
    for kind, finding_id in ((kinds.NAMESPACE, "stuck-namespace"), (kinds.CRD, "stuck-crd")):
        if stuck := refs(filter(is_terminating, kind.among(theirs.values()))):
            yield Finding(
                finding_id,
                f"The stack needs {count(len(stuck), kind.name)} in Terminating",
                cause="Nothing can be created in it until its deletion finishes.",
                fix="If the deletion is stuck, `gpu-lifecycle doctor` explains why, and `gpu-lifecycle repair` "
                "unblocks it.",
                objects=stuck,
            )


def _duplicates(
    cluster: Cluster, stack: str, entries: Sequence[Entry], theirs: Mapping[Ref, Obj], adopted: Collection[Ref]
) -> Iterator[Finding]:
    existing = set(map(group_of, kinds.CRD.among(theirs.values())))
    for entry in entries:
        install, groups = entry.name, set(entry.controller.crd_groups)
        # A controller that is known by its images alone counts only where its CRDs exist too.
        foreign = (
            Liveness(cluster).running_others(entry, stack) if (groups & existing if entry.traits else groups) else []
        )
        if running := [each for each in foreign if Ref.of(each) not in adopted]:
            owners = some(sorted(set(map(describe_owner, running)) - {""}))
            yield Finding(
                entry.neighbours.duplicate_id,
                f"Someone else's {install} already runs on this cluster",
                cause=(f"It is managed by {owners}. " if owners else "")
                + "Two controllers for one API undo each other's work.",
                fix=f"Use theirs by setting `{install}: {{external: true}}`, or have it removed. {CRD_WARNING}",
                objects=refs(running),
                addon=install,
            )


def _absent_externals(cluster: Cluster, stack: str, external: Sequence[str]) -> Iterator[Finding]:
    for install in (name for name in external if name in CATALOG and CATALOG[name].controller.runs_in):
        if not Liveness(cluster).running_others(CATALOG[install], stack):
            yield Finding(
                "missing-dependency",
                f"{install} is listed as external, but it does not run on this cluster",
                cause="No workload outside this stack runs its controller.",
                fix="Install it first, or give it a `version` so that this stack manages it.",
                addon=install,
            )


def _unserved_kinds(cluster: Cluster, intent: Intent, removal: Assessment) -> Iterator[Finding]:
    leaving = {stored_kind(each.crd) for each in removal.crds}
    served = {(kind, resource.kind.version) for kind, versions in cluster.rediscover().items() for resource in versions}
    homeless: dict[tuple[str, str, str], list[Ref]] = defaultdict(list)
    for ref, install in intent.objects.items():
        if ref.kind not in intent.defined_kinds and (ref.kind in leaving or (ref.kind, ref.kind.version) not in served):
            homeless[install, ref.kind.name, ref.kind.api_version].append(ref)
    for (install, kind, api_version), objects in sorted(homeless.items()):
        yield Finding(
            "missing-dependency",
            f"{install} needs the kind {kind} of {api_version}",
            cause="No add-on in the stack defines it, and after this run the cluster would not serve it.",
            fix="Correct the kind, install what provides it, or turn these objects off in the values.",
            objects=tuple(objects),
            addon=install,
        )


def _absent_namespaces(absent: Sequence[Ref]) -> Iterator[Finding]:
    if absent:
        yield Finding(
            "missing-dependency",
            f"The stack has objects in {count(len(absent), 'namespace')} that nothing creates",
            cause="The stack creates only its add-ons' namespaces and those listed in `objects`.",
            fix="Create the namespace, or add a Namespace object to the add-on's `objects`.",
            objects=tuple(absent),
        )


def _loosened_namespaces(theirs: Mapping[Ref, Obj], intent: Intent) -> Iterator[Finding]:
    for ref, obj in theirs.items():
        level = labels_of(obj).get(ENFORCE_LABEL, "the cluster's default")
        if ref.kind == kinds.NAMESPACE and ref.name in intent.privileged_namespaces and level != "privileged":
            yield loosened(ref, level, "privileged")
