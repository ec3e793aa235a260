"""This module tells which Helm values are likely to be secret, since nothing marks them."""

import json
import re
from collections.abc import Iterable
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.model.values import Path, at_path, leaves
from gpu_lifecycle.plan.secrets import Secrets

# A key that ends in `Secret` mostly names one, and holds none.
_SECRET_KEY = re.compile(r"(?i)passw|passphrase|token$|credentials?$|(secret|access|private|api|license)[_-]?key")
_SHORTEST_MATCHED = 8


def likely_secrets(values: Obj, rendered: Iterable[Obj]) -> set[Path]:
    """Find the texts that have a telling key or shape, or that the chart has put into a Secret."""
    in_secrets = json.dumps([[s.get("data"), s.get("stringData")] for s in kinds.SECRET.among(rendered)])

    def is_secret(path: Path, value: Any) -> bool:
        if not isinstance(value, str) or not value:
            return False
        is_rendered = len(value) >= _SHORTEST_MATCHED and Secrets([value]).redact(in_secrets) != in_secrets
        # As in an `env` list, where the name stands beside the value.
        label = str(at_path(values, path[:-1]).get("name", "")) if path[-1] == "value" else str(path[-1])
        return bool(is_rendered or _SECRET_KEY.search(label) or scrub(value) != value)

    return {path for path, value in leaves(values) if is_secret(path, value)}
