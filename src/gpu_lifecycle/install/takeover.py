"""What taking a Helm release over changes in its objects. Pulumi's preview shows them all as created."""

from collections.abc import Iterator
from dataclasses import replace

from gpu_lifecycle.install.field_changes import ChangedField, changed_paths, described, differing_paths
from gpu_lifecycle.install.helm_records import running_objects
from gpu_lifecycle.install.transitions import Pair, Transition
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import PLATFORM_MANAGERS, owners_by_field, value_at
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, name_of, stored_data
from gpu_lifecycle.model.ownership import CONTENT_DIGEST
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.plan.secrets import Secrets

_NO_CONTENT = {"apiVersion", "kind", "metadata", "status"}
_MOST_FIELDS_SHOWN = 100


def takeover_changes(reader: Reader, transition: Transition, secrets: Secrets) -> Iterator[Finding]:
    """CRDs are left out, as their own gates judge them."""
    install = transition.install
    taken = [
        pair
        for pair in transition.changing
        if install.releases and Kind.of(pair.live) != kinds.CRD and CONTENT_DIGEST not in annotations_of(pair.live)
    ]
    stored = {
        (Kind.of(obj), name_of(obj)): obj
        for release in (install.releases if taken else ())
        for obj in running_objects(reader, release)
    }
    fields = [
        field
        for pair in taken
        for field in _fields(pair, stored.get((Kind.of(pair.live), name_of(pair.live))), secrets)
    ]
    if fields:
        objects = tuple(dict.fromkeys(field.ref for field in fields))
        restarted = {f.ref for f in fields if f.ref.kind in kinds.LONG_RUNNING and f.path.startswith("spec.template")}
        lines = [f"{field.ref}: {field}" for field in fields[:_MOST_FIELDS_SHOWN]]
        lines += [f"and {len(fields) - len(lines)} more"] if len(fields) > len(lines) else []
        yield Finding(
            "adoption-changes",
            f"Taking {install.name} over changes {count(len(fields), 'field')} of {count(len(objects), 'object')}"
            + (f", and restarts the pods of {some(sorted(restarted))}" if restarted else ""),
            cause="\n    ".join(["The stack's values differ from those that are deployed.", *lines]),
            fix="If that is not intended, correct the add-on's `values` or `version` before `up`.",
            objects=objects,
            addon=install.name,
            severity=Severity.WARNING,
        )


def _fields(pair: Pair, stored: Obj | None, secrets: Secrets) -> list[ChangedField]:
    planned, before = _as_stored(pair.planned), _as_stored(stored or pair.planned)
    paths = [path for key in sorted(planned.keys() - _NO_CONTENT) for path in changed_paths(planned, pair.live, key)]
    # Only Helm's record tells a field that the chart has dropped, or newly sets to a zero value, from a default.
    sections = sorted({*before, *planned} - _NO_CONTENT)
    edited = (path for key in sections for path in differing_paths(before, planned, key))
    yielded = {path for path, names in owners_by_field(pair.live).items() if all(map(PLATFORM_MANAGERS.search, names))}
    paths += [p for p in edited if p not in yielded and _is_felt(value_at(planned, p), value_at(pair.live, p))]
    return described(replace(pair, planned=planned), dict.fromkeys(paths), secrets)


def _is_felt(wanted: object, found: object) -> bool:
    """Two plain values have been compared already, as quantities where they are such."""
    are_plain = all(isinstance(value, str | int | float) for value in (wanted, found))
    return not are_plain and wanted != found and not all(value in (None, {}, []) for value in (wanted, found))


def _as_stored(obj: Obj) -> Obj:
    return (
        {**obj, "stringData": None, "data": stored_data(obj)}
        if Kind.of(obj) == kinds.SECRET and obj.get("stringData")
        else obj
    )
