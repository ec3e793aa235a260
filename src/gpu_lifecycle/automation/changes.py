"""This module explains one step of a preview: which fields change, which pods restart, and how a CRD differs."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpu_lifecycle.automation.steps import Step
from gpu_lifecycle.catalog import serving
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, dig
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, SECRET_PLACES, VERSION
from gpu_lifecycle.model.packing import unpack
from gpu_lifecycle.model.secret_values import SecretValue
from gpu_lifecycle.ordering.graph import DYNAMIC, manifest_in, type_of
from gpu_lifecycle.review import crds
from gpu_lifecycle.review.fields import FieldChange, differences, field_path
from gpu_lifecycle.review.masking import MASK, has_secret, with_secrets_sealed

_CRD_SETTINGS = {"keep": "keepCrds", "adopt": "adopt"}
VERSION_FIELD = field_path("metadata.annotations", VERSION)
_VERSION_MARKS = {
    VERSION_FIELD,
    *(field_path("metadata.labels", label) for label in ("helm.sh/chart", "chart", "app.kubernetes.io/version")),
}


@dataclass(frozen=True)
class Change:
    """A change is a step together with the details that a reviewer needs."""

    step: Step
    fields: Sequence[FieldChange] = ()
    notes: Sequence[str] = ()
    restarts: str = ""  # What happens to pods, if anything.

    @property
    def only_relabels(self) -> bool:
        """Tell whether nothing changes but the labels that give the chart's version."""
        is_update = self.step.operation == "update" and not self.notes
        return is_update and bool(self.fields) and all(field.path in _VERSION_MARKS for field in self.fields)

    def to_json(self) -> dict[str, Any]:
        fields = [change.to_json() for change in self.fields]
        return {**self.step.to_json(), "fields": fields, "notes": list(self.notes), "restarts": self.restarts}

    @classmethod
    def from_json(cls, data: Obj) -> "Change":
        step = Step(data["operation"], data["addon"], data["subject"], True, data["urn"])
        return cls(step, [FieldChange(**field) for field in data["fields"]], data["notes"], data["restarts"])

    def lines(self) -> list[str]:
        details = [*self.notes, *(line for change in self.fields for line in change.lines())]
        return [f"{self.step.operation} {self.step.subject}", *(f"    {line}" for line in details)]


def whole_manifest(resource_type: str, inputs: Obj) -> Obj:
    if resource_type == DYNAMIC + "Crd":
        try:
            crd: Obj = unpack(inputs["body"])
        except (KeyError, TypeError, ValueError, zlib.error):
            return {}  # In events, Pulumi blanks whatever happens to spell a short secret.
        return crd
    return manifest_in(resource_type, inputs) or {}


def change_of(step: Step) -> Change:
    if step.operation == "delete":
        return Change(step)
    if step.is_foreign:  # Only its provider knows which of its values are safe to show.
        return Change(step, notes=[f"{path} changes" for path in sorted(step.changed_paths)])
    before, after = (whole_manifest(type_of(step.urn), side) if side else {} for side in (step.before, step.after))
    if not after or Kind.of(after) == kinds.CRD:
        return Change(step, notes=_crd_notes(step, before, after))
    if not before:
        return Change(step)
    flagged = _flagging(after, {path.replace('["', ".").replace('"]', "").lstrip(".") for path in step.changed_paths})
    fields = [
        finer
        for change in differences(with_secrets_sealed(before), with_secrets_sealed(flagged))
        if CONTENT_DIGEST not in change.path and SECRET_PLACES not in change.path
        for finer in _pinpointed(change, step.changed_paths)
    ]
    if fields:
        return Change(step, fields, restarts=restarts_of(step, after, fields))
    if step.operation == "replace":
        return Change(
            step,
            notes=["it is recreated because an object that it refers to is replaced"],
            restarts=restarts_of(step, after, []),
        )
    secret = "a secret in it changes, " if has_secret(after) else ""
    reasons = f"{secret}it is missing or has drifted, or a setting such as `timeout` changes"
    return Change(step, notes=[f"it is applied again because {reasons}"])


def _pinpointed(change: FieldChange, changed_paths: Sequence[str]) -> list[FieldChange]:
    """Name the changed fields inside a secret list. The provider hides a whole list for one secret in it."""
    inside = sorted(path for path in changed_paths if path.startswith((f"{change.path}[", f"{change.path}.")))
    is_sealed = change.before == change.after == MASK
    return [FieldChange(path, MASK, MASK) for path in inside] if is_sealed and inside else [change]


def _flagging(value: Any, changed: set[str], path: str = "") -> Any:
    """Make the secrets at the `changed` paths compare as different, as Pulumi's events blank all secrets alike."""
    if isinstance(value, dict):
        return {key: _flagging(child, changed, f"{path}.{key}".lstrip(".")) for key, child in value.items()}
    if isinstance(value, list):
        return [_flagging(child, changed, f"{path}[{index}]") for index, child in enumerate(value)]
    is_changed = isinstance(value, SecretValue) and any(
        f"{other}.".startswith((f"{path}.", f"{path}[")) for other in changed
    )
    return SecretValue("changed") if is_changed else value


def _crd_notes(step: Step, before: Obj, after: Obj) -> list[str]:
    if not after or (step.before and not before):
        return ["its versions and fields could not be read"]
    if not before:
        return crds.describe(after)
    notes = crds.compare(before, after)
    notes += [
        f"{name}: {str(step.before.get(key)).lower()} -> {str(step.after.get(key)).lower()}"
        for key, name in _CRD_SETTINGS.items()
        if step.before.get(key) != step.after.get(key)
    ]
    return notes or ["its versions and fields stay the same"]


def restarts_of(step: Step, obj: Obj, fields: Sequence[FieldChange]) -> str:
    kind = Kind.of(obj)
    if kind in kinds.WORKLOADS and step.operation == "replace":
        return "all its pods are deleted before new ones start"
    if kind in kinds.LONG_RUNNING and any(f.path.startswith("spec.template") for f in fields):
        if dig(obj, "spec", "updateStrategy", "type") == "OnDelete":
            return ""
        if dig(obj, "spec", "strategy", "type") == "Recreate":
            return "all its pods stop before new ones start"
        return "its pod restarts on every node" if kind == kinds.DAEMON_SET else "its pods restart"
    entry = serving(kind.group)
    if entry and kinds.DAEMON_SET in entry.operands.kinds and any(f.path.startswith("spec") for f in fields):
        return "the operator may restart its pods on the nodes, drivers included"
    return ""
