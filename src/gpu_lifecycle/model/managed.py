"""This module reads who owns each field from `managedFields`, and reaches those fields in any copy of an object."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.ownership import FIELD_MANAGER
from gpu_lifecycle.model.quantities import amount
from gpu_lifecycle.model.values import merge

HELM_MANAGER = "helm"
RESTARTED = ("spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt")
_QUANTITIES = ("limits", "requests")
# These may change even what the stack sets: autoscalers, CA injectors, and managed clusters' enforcers.
PLATFORM_MANAGERS = re.compile(
    r"kube-controller-manager|clusterrole-aggregation|kube-apiserver|admissionsenforcer|cainjector|service-ca"
    r"|autoscaler|^vpa-|^keda|addon-?resizer|pod_nanny|^openshift",
    re.IGNORECASE,
)

# Each step is a field's name, or the keys and values that pick an item from a list.
Step = str | tuple[tuple[str, Any], ...]
FieldPath = tuple[Step, ...]
_STEP = re.compile(r'(?:^|\.)([\w-]+)|\["([^"]+)"\]|\[([\w.-]+)\]')


def is_ours(manager: str) -> bool:
    return manager.startswith(FIELD_MANAGER)


def is_person_or_deployer(manager: str) -> bool:
    return is_ours(manager) or manager.startswith(("kubectl", "helm", "pulumi"))


def owners_by_field(live: Obj) -> dict[FieldPath, set[str]]:
    owners: dict[FieldPath, set[str]] = {}
    for entry in live["metadata"].get("managedFields") or []:
        for path in _leaves(entry.get("fieldsV1", {}), ()):
            if path and path[0] != "status":
                owners.setdefault(path, set()).add(entry.get("manager", "unknown"))
    return owners


def injectors(owners: Mapping[FieldPath, set[str]]) -> set[str]:
    """A controller that injects a registration's CA sets its other fields again too, as istiod does `failurePolicy`."""
    managers = (name for path, names in owners.items() if path[-2:] == ("clientConfig", "caBundle") for name in names)
    return {name for name in managers if not is_person_or_deployer(name)}


def writes_of(live: Obj, *path: str) -> dict[str, str]:
    """Return the managers of one field, each with the time of its last write to any field of the object."""
    entries, keys = live["metadata"].get("managedFields") or [], [f"f:{step}" for step in path]
    return {e.get("manager", ""): e.get("time", "") for e in entries if dig(e, "fieldsV1", *keys) is not None}


def label_writers(live: Obj, label: str) -> set[str]:
    return set(writes_of(live, "metadata", "labels", label))


def last_label_write(live: Obj, *labels: str) -> str:
    """Return the time of the latest write by a manager of any of these labels, or ""."""
    return max((time for label in labels for time in writes_of(live, "metadata", "labels", label).values()), default="")


def _leaves(fields: Obj, path: FieldPath) -> Iterator[FieldPath]:
    children = {key: below for key, below in fields.items() if key.startswith(("f:", "k:"))}
    if not children and fields.keys() != {"."}:
        yield path
    for key, below in children.items():
        yield from _leaves(below, (*path, *path_of([key])))


def path_of(keys: Iterable[str]) -> FieldPath:
    """Turn keys of `fieldsV1` into a path."""
    return tuple(key[2:] if key[0] == "f" else tuple(sorted(json.loads(key[2:]).items())) for key in keys)


def unowned_fields(live: Obj, section: str) -> list[tuple[str, ...]]:
    """List the fields that the server or a mutating webhook filled in. A list counts as one field."""
    owned = owners_by_field(live)

    def fields(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if isinstance(value, dict) and path not in owned:
            yield from (field for key, child in value.items() for field in fields(child, (*path, key)))
        elif not any(each[: len(path)] == path for each in owned):
            yield path

    return list(fields(live.get(section, {}), (section,)))


def value_at(value: Any, path: FieldPath) -> Any:
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            # A chart may leave out a part of the key that the server fills in, such as a port's protocol.
            items = (item for item in value if isinstance(item, dict)) if isinstance(value, list) else ()
            value = next(
                (i for i in items if any(k in i for k, _ in step) and all(i.get(k, v) == v for k, v in step)), None
            )
    return value


def put(obj: Obj, path: FieldPath, value: Any) -> None:
    """Set a field, or remove it if `value` is None. A list item that `obj` lacks is not added."""
    *above, last = path
    if value is not None and above and value_at(obj, tuple(above)) is None:
        put(obj, tuple(above), {})
    holder = value_at(obj, tuple(above))
    if isinstance(holder, dict) and isinstance(last, str):
        holder.pop(last, None)
        holder.update({} if value is None else {last: value})


def path_text(path: FieldPath) -> str:
    def text(step: Step) -> str:
        if not isinstance(step, str):
            return f"[{','.join(str(value) for _, value in step)}]"
        return f".{step}" if re.fullmatch(r"[\w-]+", step) else f"[{json.dumps(step, ensure_ascii=False)}]"

    return "".join(map(text, path)).removeprefix(".")


def parse_path(text: str) -> FieldPath:
    """Parse a path as `plan` prints it: spec.containers[manager].resources, or metadata.labels["a.example/b"]."""
    steps = list(_STEP.finditer(text))
    if not steps or "".join(step.group() for step in steps) != text or any(s[3] and s[3].isdigit() for s in steps):
        raise ValueError(f"'{text}' is not a field path. Write it like spec.template.spec.containers[NAME].resources")
    if steps[-1][3]:
        raise ValueError(f"'{text}' ends in a list item. Name the list, or a field of the item")
    return tuple(step[1] or step[2] or (("name", step[3]),) for step in steps)


def holds_all_of(live: Any, wanted: Any, *, are_quantities: bool = False) -> bool:
    """Tell whether `live` has all of `wanted`, given that the server adds defaults and drops zero values."""
    if isinstance(wanted, dict) and isinstance(live or {}, dict):
        return all(
            holds_all_of((live or {}).get(key), value, are_quantities=are_quantities or key in _QUANTITIES)
            for key, value in wanted.items()
        )
    if are_quantities and amount(wanted) is not None and amount(wanted) == amount(live):
        return True
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(
            holds_all_of(*pair, are_quantities=are_quantities) for pair in zip(live, wanted, strict=True)
        )
    return bool(live == wanted or (live is None and not wanted))


def would_change(planned: Obj, live: Obj, *path: Step) -> bool:
    """Tell whether applying `planned` would set anything new at or below `path`, or take anything away there."""
    wanted, are_quantities = value_at(planned, path), any(step in _QUANTITIES for step in path)
    if wanted is not None and not holds_all_of(value_at(live, path), wanted, are_quantities=are_quantities):
        return True
    # Helm 3's writes also own the server's defaults, which come back when they are taken away.
    own = (field for field, managers in owners_by_field(live).items() if any(map(is_ours, managers)))
    return any(
        field[: len(path)] == path and value_at(planned, field) is None and value_at(live, field) for field in own
    )


def with_manager_renamed(live: Obj, is_old: Callable[[str], bool], new: str) -> list[Obj]:
    """Return `managedFields` in which one applying manager owns all that the old ones did.

    A co-owner would keep every value alive that a later apply leaves out.
    """
    entries = live["metadata"].get("managedFields") or []
    folded = [e for e in entries if (is_old(e["manager"]) or e["manager"] == new) and not e.get("subresource")]
    if not folded:
        return entries
    same_version = [entry for entry in folded if entry["apiVersion"] == folded[-1]["apiVersion"]]
    fields = merge(*(entry["fieldsV1"] for entry in same_version))
    return [
        {**folded[-1], "manager": new, "operation": "Apply", "fieldsV1": fields},
        *(e for e in entries if e not in folded),
    ]


def with_fields_taken(live: Obj, fields: Iterable[Sequence[str]]) -> list[Obj]:
    """Return `managedFields` in which the stack alone owns these fields, each given by its keys in `fieldsV1`.

    The stack's next apply then sets them without a conflict, and removes those that it leaves out.
    """
    entries = deepcopy(live["metadata"].get("managedFields") or [])
    own = next((e for e in entries if (e.get("manager"), e.get("operation")) == (FIELD_MANAGER, "Apply")), None)
    if own is None:
        own = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"]}
        entries.append(own)
    others = [entry for entry in entries if entry is not own and entry.get("subresource") != "status"]
    taken = [_cut(entry.get("fieldsV1", {}), keys) for keys in fields for entry in others]
    own |= {"fieldsType": "FieldsV1", "fieldsV1": merge(own.get("fieldsV1", {}), *taken)}
    return [entry for entry in entries if entry.get("fieldsV1")]


def _cut(tree: Obj, keys: Sequence[str]) -> Obj:
    """Remove a branch from a tree of fields and return it. A parent that held nothing else goes with it."""
    first, *rest = keys
    if first not in tree:
        return {}
    below = _cut(tree[first], rest) if rest else tree[first]
    if not rest or (below and tree[first].keys() <= {"."}):
        return {first: merge(below, tree.pop(first))}
    return {first: below} if below else {}
