"""These functions merge patches and track who owns which field. A list counts as one field, and no input is changed."""

from tests.fake.statuses import field_conflict

_OWNED_METADATA = ("labels", "annotations", "finalizers", "ownerReferences")


def merged(value, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(value) if isinstance(value, dict) else {}
    for key, child in patch.items():
        if child is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), child)
    return result


def _leaves(value, path, found):
    for key, child in value.items():
        if child and isinstance(child, dict):
            _leaves(child, (*path, key), found)
        else:
            found[(*path, key)] = child
    return found


def fields_of(obj):
    body = {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata")}
    metadata = {key: obj["metadata"][key] for key in _OWNED_METADATA if obj["metadata"].get(key)}
    return _leaves(metadata, ("metadata",), _leaves(body, (), {}))


def _owners(obj):
    return {
        (entry["manager"], entry["operation"]): {tuple(step[2:] for step in path) for path in _leaves(tree, (), {})}
        for entry in obj["metadata"].get("managedFields", ())
        if (tree := entry.get("fieldsV1"))
    }


def _tree(paths):
    tree = {}
    for path in sorted(paths):
        node = tree
        for step in path:
            node = node.setdefault(f"f:{step}", {})
    return tree


def _with_owners(obj, owners):
    common = {"apiVersion": obj["apiVersion"], "fieldsType": "FieldsV1"}
    entries = [
        {"manager": manager, "operation": operation, **common, "fieldsV1": _tree(paths)}
        for (manager, operation), paths in owners.items()
        if paths
    ]
    return merged(obj, {"metadata": {"managedFields": entries or None}})


def updated(old, new, manager):
    """An update takes over each field that it changes."""
    before, after = fields_of(old) if old else {}, fields_of(new)
    changed = {path for path, value in after.items() if before.get(path) != value}
    owners = {owner: (paths & after.keys()) - changed for owner, paths in _owners(new).items()}
    owners.setdefault((manager, "Update"), set()).update(changed)
    return _with_owners(new, owners)


def applied(live, wanted, manager, *, force):
    """A field that the manager no longer applies goes, unless someone else owns it too."""
    fields, owners = fields_of(wanted), _owners(live)
    current, former = fields_of(live), owners.get((manager, "Apply"), set())
    others = {owner: paths for owner, paths in owners.items() if owner != (manager, "Apply")}
    changed = {path for path, value in fields.items() if value != {} and current.get(path) != value}
    clashes = sorted((owner[0], path) for owner, paths in others.items() for path in paths & changed)
    if clashes and not force:
        raise field_conflict(clashes)
    for path in (former & current.keys()).difference(fields, *others.values()):
        live = _without(live, path)
    owners = {owner: paths - changed for owner, paths in owners.items()} | {(manager, "Apply"): set(fields)}
    return _with_owners(merged(live, wanted), owners)


def _without(value, path):
    rest = _without(value[path[0]], path[1:]) if path[1:] else None
    return {**value, path[0]: rest} if rest else {key: child for key, child in value.items() if key != path[0]}
