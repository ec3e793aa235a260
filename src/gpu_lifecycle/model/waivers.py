"""This module parses the waivers for one run, as typed after --allow or set in the environment."""

import os
from collections.abc import Iterable

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import ALLOW_VARIABLE, Waiver, require_waivable
from gpu_lifecycle.model.settings import require_addon


def parse_waivers(texts: Iterable[str], origin: str) -> list[Waiver]:
    waivers = []
    for item in ",".join(texts).split(","):
        finding_id, colon, addon = (part.strip() for part in item.partition(":"))
        try:
            if item.strip():
                waivers.append(Waiver(require_waivable(finding_id), require_addon(addon) if colon else ""))
        except ValueError as error:
            raise ConfigError(f"{origin}: {error}") from error
    return waivers


def environment_waivers() -> list[Waiver]:
    return parse_waivers([os.environ.get(ALLOW_VARIABLE, "")], ALLOW_VARIABLE)
