"""Would a changed CRD break an object that is stored now?"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.dry_runs import UNCALLED_WEBHOOK
from gpu_lifecycle.install.edits import others_fields
from gpu_lifecycle.install.transitions import Transition
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import schema_of, served_versions, stored_kind
from gpu_lifecycle.model.errors import ConverterDown
from gpu_lifecycle.model.findings import Finding, Severity, change_id
from gpu_lifecycle.model.objects import Kind, Obj, Ref, is_terminating, name_of, refs
from gpu_lifecycle.model.ownership import describe_owner, owned_by
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan import crd_changes
from gpu_lifecycle.plan.schema import accepts_all_of, misfits


def crd_findings(cluster: Cluster, stack: str, transition: Transition, planned: Mapping[Ref, Obj]) -> Iterator[Finding]:
    for pair in transition.changing:
        if Kind.of(pair.planned) == kinds.CRD and not accepts_all_of(pair.planned, pair.live):
            yield from judge_crd(cluster, stack, pair.live, pair.planned, planned, transition.install.name)
            yield from _unmovable(cluster, pair.live, pair.planned, transition.install.name)


def _unmovable(cluster: Cluster, old: Obj, new: Obj, install: str) -> Iterator[Finding]:
    """Dropping a stored version rewrites every object, before the run reaches the controller that admits them."""
    if not (lost := crd_changes.lost_versions(old, new)) or crd_changes.needs_recreating(old, new):
        return
    kind = replace(stored_kind(old), version=crd_changes.common_version(old, new))
    try:
        for obj in islice(cluster.each(kind, metadata_only=True), 1):
            cluster.touch(Ref.of(obj))
    except ConverterDown:
        return  # `judge_crd` reports that.
    except ApiError as error:
        if webhook := UNCALLED_WEBHOOK.search(str(error)):
            yield Finding(
                "crd-incompatible",
                f"The CRD {name_of(old)} cannot be updated while its objects cannot be written",
                cause=f"The update drops {some(lost)}, so they must first be rewritten as {kind.version}. "
                f"The webhook {webhook[1]} must admit that, and does not answer.",
                fix="Get its controller running, and run again. "
                "After an upgrade whose pods never started, `kubectl rollout undo` on its Deployment does that.",
                objects=(Ref.of(old),),
                addon=install,
            )


def judge_crd(
    cluster: Cluster, stack: str, old: Obj, new: Obj, planned: Mapping[Ref, Obj], install: str
) -> Iterator[Finding]:
    """Check the stored objects of the live CRD `old` against `new`."""
    name, stored = name_of(old), stored_kind(old)
    version = stored.version if stored.version in served_versions(new) else crd_changes.common_version(old, new)
    kind = Kind(stored.group, stored.name, version or stored.version)
    try:
        objects = list(cluster.each(kind)) if kind.version != stored.version else cluster.contents(old)
    except ConverterDown as error:
        summary, cause = (
            f"Could not check how the new CRD {name} affects its existing objects",
            f"They cannot be read: {error.reason}",
        )
        fix, change = "Get the controller running.", change_id(old["spec"]["versions"], new["spec"], "unread")
        yield Finding("crd-breaking-change", summary, cause, fix, (Ref.of(old),), install, change=change)
        return
    if objects and (why := crd_changes.needs_recreating(old, new)):
        yield Finding(
            "crd-incompatible",
            f"The CRD {name} cannot be updated while it holds {count(len(objects), 'object')}",
            cause=f"{why}, which Kubernetes refuses.",
            fix="Upgrade through a chart version that serves both API versions; or save the objects with "
            "`gpu-lifecycle backup`, delete them, and run again.",
            objects=refs(objects),
            addon=install,
        )
    elif objects:
        found = {Ref.of(obj): _harms(obj, stack, old, new, planned) for obj in objects if not is_terminating(obj)}
        if harmed := {ref: harms for ref, harms in sorted(found.items()) if harms}:
            yield Finding(
                "crd-breaking-change",
                f"The new CRD {name} would break {count(len(harmed), 'stored object')}",
                cause=some((f"in {ref.name}, {harm}" for ref, harms in harmed.items() for harm in harms), 10) + ".",
                fix="Have their owners change those fields first.",
                objects=tuple(harmed),
                addon=install,
                change=change_id(old["spec"]["versions"], new["spec"], [ref.key for ref in harmed]),
            )
        yield from _unchecked_rules(old, new, kind.version, install)


def _harms(obj: Obj, stack: str, old: Obj, new: Obj, planned: Mapping[Ref, Obj]) -> list[str]:
    """Of the stack's own objects, the run rewrites or removes all but what others have added."""
    wanted = planned.get(Ref.of(obj))
    if wanted is None:
        return [] if owned_by(obj, stack) else crd_changes.harms(obj, old, new)
    if Kind.of(wanted).version != Kind.of(obj).version:
        return []
    return crd_changes.harms(others_fields(wanted, obj), old, new, count_defaults=False)


def _unchecked_rules(old: Obj, new: Obj, version: str, install: str) -> Iterator[Finding]:
    before, after = (schema_of(served_versions(crd).get(version, {})) for crd in (old, new))
    if rules := sorted(set(crd_changes.new_rules(before, after))):
        yield Finding(
            "crd-rules-unchecked",
            f"The new CRD {name_of(new)} has {count(len(rules), 'validation rule')} that could not be checked",
            cause=f"Only the API server evaluates CEL: {some(rules, 2)}",
            fix="Nothing now. An object that breaks a rule stays readable. It must be corrected when that field next "
            "changes.",
            objects=(Ref.of(new),),
            addon=install,
            severity=Severity.WARNING,
        )


def borrowed_crd_findings(cluster: Cluster, transition: Transition) -> Iterator[Finding]:
    """A borrowed CRD that cannot safely be upgraded stays, and would reject the chart's own resources mid-run."""
    install, taken = transition.install, {Ref.of(pair.planned) for pair in transition.pairs}
    for crd in kinds.CRD.among(install.objects):
        resources = stored_kind(crd).among(install.objects) if Ref.of(crd) not in taken else []
        live = cluster.get(Ref.of(crd)) if resources else None
        if not live or describe_owner(live) or accepts_all_of(crd, live):
            continue
        if problems := [problem for obj in resources for problem in misfits(obj, live)]:
            yield Finding(
                "crd-incompatible",
                f"The existing CRD {name_of(crd)} would reject {some(refs(resources))}",
                cause=f"It existed before this stack and differs from the chart's CRD: {some(problems, 3)}",
                fix="Set `adopt: true`. The stack then checks the chart's CRD against the existing objects, installs "
                "it, and deletes it when the add-on is removed.",
                objects=(Ref.of(crd),),
                addon=install.name,
            )
