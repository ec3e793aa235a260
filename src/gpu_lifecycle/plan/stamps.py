"""This module writes the annotations by which a later run knows what it would change, without Pulumi's state."""

from collections.abc import Iterator, Mapping, Sequence
from json import dumps

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import path_text
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of, namespace_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, IGNORED_FIELDS, VERSION
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.secrets import Secrets

_MOST_DEFAULTS_SHOWN = 60


def stamp(installs: Sequence[Install], secrets: Secrets) -> None:
    """Annotate the planned objects with their digest and version. A CRD gets its digest from its provider."""
    for install in installs:
        for obj in install.objects:
            if Kind.of(obj) != kinds.CRD:
                annotations = obj["metadata"].setdefault("annotations", {})
                if Kind.of(obj) in kinds.CONTROLLERS:
                    annotations[VERSION] = f"{install.addon} {install.version}"
                if ignored := install.settings.ignored_fields(Ref.of(obj)):
                    annotations[IGNORED_FIELDS] = dumps(list(map(path_text, ignored)))
                annotations |= secrets.places(obj)
                # Secrets are left out: a digest of a weak one could be guessed.
                annotations[CONTENT_DIGEST] = digest(secrets.seal(obj, lambda _: ""))[:16]
        for hook in install.hook_objects:
            hook["metadata"]["annotations"] |= secrets.places(hook)
            hook["metadata"]["annotations"][CONTENT_DIGEST] = digest(secrets.seal(hook, lambda _: ""))[:16]


def secrets_in_names(objects: Sequence[Obj], secrets: Secrets) -> list[Finding]:
    shown = [obj for obj in objects if secrets.redact(names := f"{namespace_of(obj)} {name_of(obj)}") != names]
    finding = Finding(
        "secret-in-name",
        f"A secret value is part of the name or namespace of {count(len(shown), 'object')}",
        cause="Pulumi stores and prints names unencrypted. The objects are of these kinds: "
        f"{some(sorted({o['kind'] for o in shown}))}.",
        fix="Keep secrets out of the values that name objects, and change this secret.",
        severity=Severity.WARNING,
    )
    return [finding] if shown else []


def flattened(values: Obj, prefix: str = "") -> dict[str, str]:
    """Return each value that Helm would replace whole, as JSON, by its dotted key."""
    flat: dict[str, str] = {}
    for key, value in values.items():
        flat |= (
            flattened(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {prefix + key: dumps(value)}
        )
    return flat


def changed_defaults(
    addon: str, versions: tuple[str, str], old: Mapping[str, str], new: Mapping[str, str], overridden: Sequence[str]
) -> Iterator[Finding]:
    keys = [key for key in sorted({*old, *new}) if old.get(key) != new.get(key) and key not in overridden]
    # A changed value matters more than a new or a dropped one, so only it gets a line of its own.
    changed = [key for key in keys if key in old and key in new]
    lines = [f"{key}: {old[key][:60]} -> {new[key][:60]}" for key in changed[:_MOST_DEFAULTS_SHOWN]]
    lines += [f"and {len(changed) - len(lines)} more"] if len(changed) > len(lines) else []
    for title, others in (("New", old), ("Dropped", new)):
        if listed := [key for key in keys if key not in others]:
            lines.append(f"{title}: {some(listed, _MOST_DEFAULTS_SHOWN)}")
    if keys:
        yield Finding(
            "defaults-changed",
            f"From {versions[0]} to {versions[1]}, {addon}'s chart changes {count(len(keys), 'default')} that you "
            "rely on",
            cause="\n    ".join(["Your `values` do not set them.", *lines]),
            fix="To keep an old default, set it in the add-on's `values`.",
            addon=addon,
            severity=Severity.INFO,
        )
