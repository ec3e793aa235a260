"""This module finds what others have changed in a live object since the stack applied it.

Kubernetes moves a field to the manager that changes it. So a field that is still ours has not drifted, however the
server or a mutating webhook rewrote it, and a field that nobody owns is a default.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import PLATFORM_MANAGERS, holds_all_of
from gpu_lifecycle.model.objects import Kind, Obj, stored_data
from gpu_lifecycle.model.ownership import FIELD_MANAGER
from gpu_lifecycle.model.secret_values import SecretValue, revealed
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.review.fields import FieldChange, field_path
from gpu_lifecycle.review.masking import LAST_APPLIED, masked, with_secrets_sealed

# These may add fields of their own.
_CONTROLLER = re.compile(r"controller|operator|manager|injector|webhook|kueue|kyverno|rancher|^k3s|^main$")
_TOOL = re.compile(
    r"^(kubectl|oc$|helm|k9s|argocd|kustomize-controller|terraform|headlamp|lens|mozilla)", re.IGNORECASE
)
_NEVER = ("caBundle", "kubectl.kubernetes.io/restartedAt", LAST_APPLIED)

Owners = Mapping[str, Obj]  # Each manager's part of `managedFields`, from the current field down.


@dataclass(frozen=True)
class Edit:
    """An edit is one field that has drifted, with the field managers that now own it."""

    change: FieldChange
    managers: tuple[str, ...]  # Empty for a removal, of which Kubernetes keeps no record.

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
    return list(_edits(_comparable(_sealed_by_leaf(applied)), _comparable(live), owners, ""))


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
    body = {key: value for key, value in with_secrets_sealed(obj).items() if key not in ("status", "stringData")}
    return {**body, "metadata": {key: body["metadata"].get(key) or {} for key in ("labels", "annotations")}}


def _below(owners: Owners, key: str) -> Owners:
    return {name: fields[key] for name, fields in owners.items() if key in fields}


def _edits(applied: Any, live: Any, owners: Owners, path: str) -> Iterator[Edit]:
    keys = {key for fields in owners.values() for key in fields} - {"."}
    is_owned_whole = bool(owners) and not keys
    if isinstance(applied or {}, dict) and isinstance(live or {}, dict) and not is_owned_whole and (applied or live):
        if not (applied or _is_own_item(owners)) or (applied and (live or FIELD_MANAGER in owners)):
            for key in sorted({*(applied or {}), *(live or {})} - set(_NEVER)):
                wanted, found = (applied or {}).get(key), (live or {}).get(key)
                yield from _edits(wanted, found, _below(owners, f"f:{key}"), field_path(path, key))
            return
    elif isinstance(applied, list) and isinstance(live, list) and any(key.startswith("k:") for key in keys):
        yield from _item_edits(applied, live, owners, sorted(key for key in keys if key.startswith("k:")), path)
        return
    yield from _edit_of(applied, live, owners, path)


def _is_own_item(owners: Owners) -> bool:
    """Tell whether a manager added this list item. That counts as one edit, however many fields it has."""
    return any("f:name" in fields and "." in fields for fields in owners.values())


def _item_edits(applied: list[Any], live: list[Any], owners: Owners, keys: list[str], path: str) -> Iterator[Edit]:
    identities = {key: json.loads(key[2:]) for key in keys}
    names = list(identities[keys[0]])
    unmatched = list(applied)

    def place(item: Obj) -> str:
        return f"{path}[{','.join(str(masked(item[name])) for name in names if name in item)}]"

    for item in live:
        # The server fills in parts of a key, such as a port's protocol.
        twin = next((a for a in unmatched if all(revealed(a[n]) == item.get(n) for n in names if n in a)), None)
        if twin is not None:
            unmatched.remove(twin)
        key = next((key for key, identity in identities.items() if identity.items() <= item.items()), "")
        compare = _edit_of if twin is None else _edits
        yield from compare(twin, item, _below(owners, key), place(twin or item))
    for item in unmatched:
        yield from _edit_of(item, None, {}, place(item))


def _is_blank(value: Any) -> bool:
    """Tell whether this holds only zero values, which the API server does not store."""
    value = revealed(value)
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else not value


def _edit_of(applied: Any, live: Any, owners: Owners, path: str) -> Iterator[Edit]:
    if FIELD_MANAGER in owners or revealed(applied) == revealed(live) or (live is None and _is_blank(applied)):
        return
    if not owners and holds_all_of(revealed(live), revealed(applied)):
        return
    managers = [name for name in sorted(owners) if not PLATFORM_MANAGERS.search(name)]
    # An empty Secret value is a place that the chart leaves for its controller to fill.
    is_addition = applied is None or (isinstance(applied, SecretValue) and _is_blank(applied))
    if is_addition:
        # All manner of controllers label and annotate, under names that cannot be known.
        only_tools = path.startswith("metadata.")
        managers = [name for name in managers if _TOOL.search(name) or not (only_tools or _CONTROLLER.search(name))]
    if managers or not (owners or is_addition):
        yield Edit(FieldChange.of(path, applied, live), tuple(managers))
