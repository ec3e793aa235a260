"""This module warns of the keys in an add-on's values that its chart does not know. It never shows a value."""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.rendered import Rendered
from gpu_lifecycle.model.text import some

_MOST_KEYS_SHOWN = 25


def unknown_values(rendered: Rendered) -> Iterator[Finding]:
    if not rendered.unknown_keys:
        return
    moved = CATALOG[rendered.addon].upgrades.moved_values
    meant = {key: moved.get(key, alike) for key, alike in rendered.unknown_keys.items()}
    advice = [_advice(key, other) for key, other in meant.items() if other][:_MOST_KEYS_SHOWN]
    keys = some((f"`{key}`" for key in meant), _MOST_KEYS_SHOWN)
    yield Finding(
        "unknown-values",
        f"The chart of {rendered.addon} {rendered.version} does not know {keys}",
        cause="Neither its defaults, its schema nor its templates have such a key, so setting it has no effect.",
        fix=" ".join([*advice, f"Correct or remove each in the values of addons.{rendered.addon}."]),
        addon=rendered.addon,
        severity=Severity.WARNING,
    )


def _advice(key: str, meant: str) -> str:
    if key == meant:
        return f"Write `{key}` as nested keys, not as one key with dots."
    return f"For `{key}`, did you mean `{meant}`?"
