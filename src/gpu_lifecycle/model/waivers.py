"""This module parses the waivers for one run, as typed after --allow or set in the environment."""

import os
import re
from collections.abc import Iterable

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import ALLOW_VARIABLE, Waiver, require_bindable, require_waivable
from gpu_lifecycle.model.settings import FINALIZER, NAME

FINALIZERS_VARIABLE = "GPU_LIFECYCLE_FINALIZERS"


def _addon_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError(f"'{name}' is not a valid add-on name. Write it as the stack file does")
    return name


def parse_waivers(texts: Iterable[str], origin: str) -> list[Waiver]:
    waivers = []
    for item in ",".join(texts).split(","):
        scope, at, change = (part.strip() for part in item.partition("@"))
        finding_id, colon, addon = (part.strip() for part in scope.partition(":"))
        try:
            if item.strip():
                names = require_waivable(finding_id), _addon_name(addon) if colon else ""
                waivers.append(Waiver(*names, require_bindable(finding_id, change) if at else ""))
        except ValueError as error:
            raise ConfigError(f"{origin}: {error}") from error
    return waivers


def environment_waivers() -> list[Waiver]:
    return parse_waivers([os.environ.get(ALLOW_VARIABLE, "")], ALLOW_VARIABLE)


def environment_finalizers() -> dict[str, set[str]]:
    """Return, by add-on, the finalizers that count as its own in this run. A destroy reads no stack file."""
    found: dict[str, set[str]] = {}
    for item in filter(None, map(str.strip, os.environ.get(FINALIZERS_VARIABLE, "").split(","))):
        addon, _, name = map(str.strip, item.partition(":"))
        if not (re.fullmatch(NAME, addon) and re.fullmatch(FINALIZER, name)):
            raise ConfigError(f"{FINALIZERS_VARIABLE}: '{item}' must be ADDON:FINALIZER, like ray:example.org/cleanup.")
        found.setdefault(addon, set()).add(name)
    return found
