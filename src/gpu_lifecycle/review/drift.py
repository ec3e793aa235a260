"""This module finds what others have changed in a live object since the stack applied it.

Kubernetes moves a field to the manager that changes it. So a field that is still ours has not drifted, however the
server or a mutating webhook rewrote it, and a field that nobody owns is a default.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import (
    PLATFORM_MANAGERS,
    FieldPath,
    holds_all_of,
    injectors,
    owners_by_field,
    parse_path,
    put,
    value_at,
)
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, stored_data
from gpu_lifecycle.model.ownership import FIELD_MANAGER, IGNORED_FIELDS, KEEP
from gpu_lifecycle.model.redaction import REMOVED, redact
from gpu_lifecycle.model.secret_values import SecretValue, revealed
from gpu_lifecycle.model.values import leaves, merge
from gpu_lifecycle.review import crds
from gpu_lifecycle.review.fields import FieldChange, field_path
from gpu_lifecycle.review.masking import LAST_APPLIED, masked, with_secrets_sealed

# These may add fields of their own.
_CONTROLLER = re.compile(r"controller|operator|manager|injector|rotator|webhook|kueue|kyverno|rancher|^k3s|^main$")
_TOOL = re.compile(
    r"^(kubectl|oc$|helm|k9s|argocd|kustomize-controller|terraform|headlamp|lens|mozilla)", re.IGNORECASE
)
_SCHEMA = "spec.versions"
_METADATA = ("labels", "annotations")
_NEVER = ("caBundle", "kubectl.kubernetes.io/restartedAt", LAST_APPLIED)
# Removing one of these could let an object be deleted, or change which pods a namespace admits.
_PROTECTIONS = ("pod-security.kubernetes.io/", "helm.sh/resource-policy", KEEP)
# The API server fills these into a CRD, and lists them as the fields of whoever created it without an apply.
_CRD_DEFAULTS: dict[FieldPath, Callable[[str], Any]] = {
    ("spec", "names", "listKind"): lambda kind: f"{kind}List",
    ("spec", "names", "singular"): str.lower,
    ("spec", "conversion", "strategy"): lambda _: "None",
    ("spec", "conversion", "webhook", "clientConfig", "service", "port"): lambda _: 443,
}

Owners = Mapping[str, Obj]  # Each manager's part of `managedFields`, from the current field down.


class _Place(NamedTuple):
    text: str = ""
    keys: tuple[str, ...] = ()  # In `managedFields`.

    def of_field(self, name: str) -> "_Place":
        return _Place(field_path(self.text, name), (*self.keys, f"f:{name}"))


@dataclass(frozen=True)
class Edit:
    """An edit is one field that has drifted, with the field managers that now own it."""

    change: FieldChange
    managers: tuple[str, ...]  # Empty for a removal, of which Kubernetes keeps no record.
    keys: tuple[str, ...] = field(default=(), compare=False)  # Its place in `managedFields`.
    is_addition: bool = field(default=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {**self.change.to_json(), "managers": list(self.managers)}

    def lines(self) -> list[str]:
        first, *rest = self.change.lines()
        return [f"by {', '.join(self.managers) or 'an unrecorded manager'}: {first}", *rest]


def edits(applied: Obj, live: Obj) -> list[Edit]:
    owners: dict[str, Obj] = {}
    for entry in live["metadata"].get("managedFields") or []:
        if entry.get("subresource") != "status":
            name = entry.get("manager", "unknown")
            owners[name] = merge(owners.get(name, {}), entry.get("fieldsV1", {}))
    wanted, injecting = _sealed_by_leaf(applied), injectors(owners_by_field(live))
    for path in map(parse_path, json.loads(revealed(annotations_of(applied).get(IGNORED_FIELDS, "[]")))):
        put(wanted, path, value_at(live, path))
    for path, default in _CRD_DEFAULTS.items() if Kind.of(live) == kinds.CRD else ():
        if value_at(wanted, path) is None and value_at(live, path) == default(live["spec"]["names"]["kind"]):
            put(wanted, path, value_at(live, path))
    if Kind.of(live) == kinds.SECRET:
        owners = _with_string_data(owners, live)
    before, after = _comparable(wanted), _comparable(live)
    if Kind.of(live) == kinds.CRD:
        found = [_summarised(edit, applied, live) for edit in _edits(before, after, owners, _Place())]
    else:
        found = list(_edits(before, _guarded(after, wanted), owners, _Place()))
    return [edit for edit in found if not (edit.managers and injecting.issuperset(edit.managers))]


def _with_string_data(owners: dict[str, Obj], secret: Obj) -> dict[str, Obj]:
    """What the stack wrote as `stringData` is stored as `data`, where it has no owner until someone changes it."""
    own, data = owners.get(FIELD_MANAGER, {}), _below(owners, "f:data")
    intact = (f"f:{key}" for key in secret.get("data") or {} if not _below(data, f"f:{key}"))
    written: Obj = {key: {} for key in intact if key in own.get("f:stringData", {})}
    return {**owners, FIELD_MANAGER: merge(own, {"f:data": written})} if written else owners


def _summarised(edit: Edit, applied: Obj, live: Obj) -> Edit:
    if not edit.change.path.startswith(_SCHEMA):
        return edit
    summary = "; ".join(crds.compare(revealed(applied), live)) or "the same versions and fields, described differently"
    return replace(edit, change=FieldChange(_SCHEMA, f"as {FIELD_MANAGER} applied them", summary))


def _guarded(live: Obj, applied: Obj) -> Obj:
    """An edit can copy one of the object's secrets, or add a credential that the stack has never seen."""

    def seal(value: Any, public: Any) -> Any:
        if isinstance(value, dict) and isinstance(public, dict):
            return {key: seal(child, public[key]) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(seal, value, public))
        # Within a text, `masked` hides only the credential, so that its other lines can be compared.
        is_hidden = isinstance(value, str) and (value != public == REMOVED or any(each in value for each in known))
        return SecretValue(value) if is_hidden else value

    secrets = (leaf.value for _, leaf in leaves(applied) if isinstance(leaf, SecretValue))
    known = [each for each in secrets if each and isinstance(each, str)]
    guarded: Obj = seal(live, redact(live))
    return guarded


def restorable_edits(applied: Obj, live: Obj) -> list[Edit]:
    return [edit for edit in edits(applied, live) if is_restorable(Kind.of(live), edit)]


def is_restorable(kind: Kind, edit: Edit) -> bool:
    """Some additions may be needed: an unknown program's, a protection, and a Secret's, which may be the only copy."""
    if not edit.is_addition:
        return True
    is_secret = kind == kinds.SECRET and edit.keys[0] != "f:metadata"
    is_protection = edit.keys[-1].removeprefix("f:").startswith(_PROTECTIONS)
    return not (is_secret or is_protection) and all(map(is_tool, edit.managers))


def is_tool(manager: str) -> bool:
    return bool(_TOOL.search(manager))


def others_paths(live: Obj, *, only_tools: bool = False) -> list[FieldPath]:
    """List the fields that may be someone else's edits. It needs only the object's metadata."""

    def counts(manager: str) -> bool:
        return is_tool(manager) if only_tools else not PLATFORM_MANAGERS.search(manager)

    return [
        path
        for path, managers in owners_by_field(live).items()
        if FIELD_MANAGER not in managers and any(map(counts, managers))
        if path[-1] not in _NEVER and (path[0] != "metadata" or path[1] in _METADATA)
        if path not in _CRD_DEFAULTS and not str(path[-1]).startswith(_PROTECTIONS)
    ]


def may_have_drifted(applied: Obj, live: Obj) -> bool:
    """Tell from the metadata alone whether the whole object is worth reading. A removed field loses its owner."""
    entries = live["metadata"].get("managedFields") or []
    own = merge(*(entry.get("fieldsV1", {}) for entry in entries if entry.get("manager") == FIELD_MANAGER))
    return "stringData" in applied or bool(others_paths(live)) or not _owns_all(own, _body(applied))


def _owns_all(fields: Obj, applied: Any) -> bool:
    if isinstance(applied, dict):
        below = ((fields.get(f"f:{key}"), child) for key, child in applied.items() if key not in _NEVER)
        # A field with nothing listed below it is owned whole.
        return all(_is_blank(child) if own is None else not own or _owns_all(own, child) for own, child in below)
    if not isinstance(applied, list):
        return True
    items = {key: own for key, own in fields.items() if key != "."}
    keyed = ((tuple(json.loads(key[2:]).items()), own) for key, own in items.items() if key.startswith("k:"))
    return len(items) >= len(applied) and all(_owns_all(own, value_at(applied, (item,))) for item, own in keyed)


def _sealed_by_leaf(value: Any, is_secret: bool = False) -> Any:
    """Mark each leaf of a secret list as secret in place of the whole, so that its items can be found by name."""
    if isinstance(value, SecretValue):
        return _sealed_by_leaf(value.value, True)
    if isinstance(value, dict):
        return {key: _sealed_by_leaf(child, is_secret and key != "name") for key, child in value.items()}
    if isinstance(value, list):
        return [_sealed_by_leaf(child, is_secret) for child in value]
    return SecretValue(value) if is_secret else value


def _comparable(obj: Obj) -> Obj:
    if Kind.of(obj) == kinds.SECRET and "stringData" in obj:
        obj = {**obj, "data": stored_data(revealed(obj))}
    return _body(with_secrets_sealed(obj))


def _body(obj: Obj) -> Obj:
    body = {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "status", "stringData")}
    return {**body, "metadata": {key: obj["metadata"].get(key) or {} for key in _METADATA}}


def _below(owners: Owners, key: str) -> Owners:
    return {name: fields[key] for name, fields in owners.items() if key in fields}


def _edits(applied: Any, live: Any, owners: Owners, path: _Place) -> Iterator[Edit]:
    keys = {key for fields in owners.values() for key in fields} - {"."}
    is_owned_whole = bool(owners) and not keys
    if isinstance(applied or {}, dict) and isinstance(live or {}, dict) and not is_owned_whole and (applied or live):
        if not (applied or _is_own_item(owners)) or (applied and (live or FIELD_MANAGER in owners)):
            for key in sorted({*(applied or {}), *(live or {})} - set(_NEVER)):
                wanted, found = (applied or {}).get(key), (live or {}).get(key)
                yield from _edits(wanted, found, _below(owners, f"f:{key}"), path.of_field(key))
            return
    elif isinstance(applied, list) and isinstance(live, list) and any(key.startswith("k:") for key in keys):
        yield from _item_edits(applied, live, owners, sorted(key for key in keys if key.startswith("k:")), path)
        return
    yield from _edit_of(applied, live, owners, path)


def _is_own_item(owners: Owners) -> bool:
    """Tell whether a manager added this list item. That counts as one edit, however many fields it has."""
    return any("f:name" in fields and "." in fields for fields in owners.values())


def _item_edits(applied: list[Any], live: list[Any], owners: Owners, keys: list[str], path: _Place) -> Iterator[Edit]:
    identities = {key: json.loads(key[2:]) for key in keys}
    names = list(identities[keys[0]])
    unmatched = list(applied)

    def place(item: Obj, key: str = "") -> _Place:
        shown = ",".join(str(masked(item[name])) for name in names if name in item)
        return _Place(f"{path.text}[{shown}]", (*path.keys, key))

    for item in live:
        clear = revealed(item)
        # The server fills in parts of a key, such as a port's protocol.
        twin = next((a for a in unmatched if all(revealed(a[n]) == clear.get(n) for n in names if n in a)), None)
        if twin is not None:
            unmatched.remove(twin)
        key = next((key for key, identity in identities.items() if identity.items() <= clear.items()), "")
        compare = _edit_of if twin is None else _edits
        yield from compare(twin, item, _below(owners, key), place(twin or item, key))
    for item in unmatched:
        yield from _edit_of(item, None, {}, place(item))


def _is_blank(value: Any) -> bool:
    """Tell whether this holds only zero values, which the API server does not store."""
    value = revealed(value)
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else not value


def _edit_of(applied: Any, live: Any, owners: Owners, path: _Place) -> Iterator[Edit]:
    if FIELD_MANAGER in owners or revealed(applied) == revealed(live) or (live is None and _is_blank(applied)):
        return
    # A controller that writes an object back adds defaults, drops zero values and respells quantities.
    is_rewritten = all(_CONTROLLER.search(name) and not is_tool(name) for name in owners)
    if is_rewritten and holds_all_of(revealed(live), revealed(applied), are_quantities=bool(owners)):
        return
    managers = [name for name in sorted(owners) if not PLATFORM_MANAGERS.search(name)]
    # An empty Secret value is a place that the chart leaves for its controller to fill.
    is_addition = applied is None or (isinstance(applied, SecretValue) and _is_blank(applied))
    if is_addition:
        # All manner of controllers label and annotate, under names that cannot be known.
        only_tools = path.text.startswith("metadata.")
        managers = [name for name in managers if is_tool(name) or not (only_tools or _CONTROLLER.search(name))]
    if managers or not (owners or is_addition):
        yield Edit(FieldChange.of(path.text, applied, live), tuple(managers), path.keys, is_addition)
