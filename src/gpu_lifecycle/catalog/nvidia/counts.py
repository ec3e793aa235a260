"""This module works out how many GPUs a node should offer, from the labels of GPU Feature Discovery.

Each resource has the labels `.count` and `.replicas`, and the device plugin offers their product. Time-slicing and MPS
set the replicas, and with `renameByDefault` the resource gains `.shared` while its labels keep their names.
"""

import re
from collections.abc import Mapping

from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.model.objects import Obj, labels_of

_MIG_COUNT = re.compile(r"(nvidia\.com/mig-.+)\.count")
_CHANGING = ("pending", "rebooting")


def promised(node: Obj, offered: Mapping[str, int]) -> dict[str, int] | None:
    labels = labels_of(node)
    is_paused = any(key.startswith(names.DEPLOY_PREFIX) and names.PAUSED in value for key, value in labels.items())
    if is_paused or labels.get(names.MIG_STATE) in _CHANGING:
        return None

    def number(label: str) -> int:
        return int(text) if (text := labels.get(label, "")).isdecimal() else 0

    slices = [match[1] for key in labels if (match := _MIG_COUNT.fullmatch(key))]
    uses_mig = (
        bool(slices)
        or labels.get(f"{names.GPU}.replicas") == "0"  # It is so where every GPU is in MIG mode.
        or labels.get(names.MIG_CONFIG, "all-disabled") != "all-disabled"
        or "-MIG-" in labels.get(f"{names.GPU}.product", "")
    )
    if names.DRA_DRIVER in offered:
        # A ResourceSlice lists a shared GPU once, and MIG devices in ways that no label counts.
        return {} if uses_mig else {names.DRA_DRIVER: number(f"{names.GPU}.count")}
    # With `single`, the count is of MIG devices. With `mixed` it is of all cards, and none says how many are whole.
    is_mixed = bool(slices) or (uses_mig and labels.get(f"{names.GROUP}/mig.strategy") == "mixed")
    return {
        shared if (shared := f"{name}.shared") in offered else name: count * max(number(f"{name}.replicas"), 1)
        for name in (slices if is_mixed else [names.GPU])
        if (count := number(f"{name}.count"))
    }
