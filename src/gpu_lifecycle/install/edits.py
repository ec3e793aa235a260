"""Finding the fields of the stack's objects that someone else has changed, to keep them or to warn of their loss."""

import json
from collections.abc import Iterator

from gpu_lifecycle.catalog import serving
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.field_changes import described
from gpu_lifecycle.install.transitions import Pair, Transition, whole_live
from gpu_lifecycle.model import kinds, managed
from gpu_lifecycle.model.findings import Finding, change_id
from gpu_lifecycle.model.managed import FieldPath, value_at
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.ownership import IDENTITY, INSTALL_LABEL, STACK_LABEL
from gpu_lifecycle.model.releases import release_of
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.installs import Install, is_plain
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.review.masking import LAST_APPLIED

# The markers are no part of the plan, yet every apply sets them. Whoever recreates an object from a copy owns them.
_NEVER_LOST = (
    ("metadata", "annotations", LAST_APPLIED),
    ("metadata", "annotations", IDENTITY),
    ("metadata", "labels", STACK_LABEL),
    ("metadata", "labels", INSTALL_LABEL),
)


def yield_fields(cluster: Cluster, transition: Transition) -> None:
    """Changes the planned objects, so that applying them leaves these fields as they are."""
    for pair in transition.pairs:
        if Kind.of(pair.planned) == kinds.CRD:
            continue
        owners, ref = managed.owners_by_field(pair.live), Ref.of(pair.planned)
        kept = transition.install.settings.ignored_fields(ref)
        # Losing it would restart the pods. Until the next update, kubectl holds it.
        if managed.RESTARTED in owners and (pair.changes or any(map(managed.is_ours, owners[managed.RESTARTED]))):
            kept.append(managed.RESTARTED)
        if kept and (live := pair.live if pair.changes else whole_live(cluster, pair.planned)):
            for path in kept:
                managed.put(pair.planned, path, value_at(live, path))
        for path, managers in owners.items():
            if all(map(managed.PLATFORM_MANAGERS.search, managers)):
                managed.put(pair.planned, path, None)
        if not pair.changes and _may_have_gated_fields(ref.kind, transition.install):
            _leave_out_dropped(pair.planned, whole_live(cluster, pair.planned))


def _may_have_gated_fields(kind: Kind, install: Install) -> bool:
    return kind.group == "resource.k8s.io" or (kind in kinds.LONG_RUNNING and not install.is_built_in)


def _leave_out_dropped(planned: Obj, live: Obj | None) -> None:
    """The server drops a field whose feature gate is off, yet lists it as ours. Each preview would show it as new."""
    for path, managers in managed.owners_by_field(live).items() if live else ():
        if any(map(managed.is_ours, managers)) and value_at(planned, path) and value_at(live, path) is None:
            managed.put(planned, path, None)


def edit_findings(transition: Transition, secrets: Secrets) -> Iterator[Finding]:
    for pair in transition.changing:
        if Kind.of(pair.planned) != kinds.CRD and (lost := dict(_lost_edits(pair))):
            ref, managers = Ref.of(pair.planned), sorted(set().union(*lost.values()))
            changed = described(pair, lost, secrets)
            fields = [
                f"{_setting(ref.kind, path)}: {each.live[:200]}" for path, each in zip(lost, changed, strict=True)
            ]
            yield Finding(
                "live-edits",
                f"The update of {ref} would undo {count(len(lost), 'edit')} by {some(managers)}",
                cause=f"They changed {some(map(managed.path_text, lost), 10)}.",
                fix=f"To keep the edits, set the add-on's values so that the chart renders {'; '.join(fields[:10])}. "
                "Or list them in `ignoreChanges`.",
                objects=(ref,),
                addon=transition.install.name,
                change=change_id(sorted(each.identity for each in changed)),
            )


def _lost_edits(pair: Pair) -> Iterator[tuple[FieldPath, set[str]]]:
    owners = managed.owners_by_field(pair.live)
    passed_over = managed.injectors(owners) | ({managed.HELM_MANAGER} if release_of(pair.live) else set())
    for path, managers in owners.items():
        others = {name for name in managers - passed_over if not managed.is_ours(name)}
        wanted, found = value_at(pair.planned, path), value_at(pair.live, path)
        if not others or path in _NEVER_LOST or found in (None, {}):
            continue
        # pulumi-kubernetes takes kubectl's fields for its own, and then removes those that it does not set.
        is_absorbed = is_plain(Kind.of(pair.planned)) and all(name.startswith("kubectl") for name in others)
        if is_absorbed if wanted is None else not managed.holds_all_of(found, wanted):
            yield path, others


def _setting(kind: Kind, path: FieldPath) -> str:
    entry = serving(kind.group)
    if entry and kind in entry.upgrades.spec_values and path[0] == "spec":
        return ".".join(filter(None, ("values", entry.upgrades.spec_values[kind], managed.path_text(path[1:]))))
    return managed.path_text(path)


def others_fields(planned: Obj, live: Obj) -> Obj:
    """What the object will be after the run: the planned fields, and those that others added."""
    result: Obj = json.loads(json.dumps(planned))
    for path, managers in managed.owners_by_field(live).items():
        is_others = not any(managed.is_ours(name) or name == managed.HELM_MANAGER for name in managers)
        if is_others and value_at(result, path) is None:
            managed.put(result, path, value_at(live, path))
    return result
