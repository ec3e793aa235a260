"""This module judges whether AMD's operator has done what the DeviceConfigs ask, by their DaemonSets and the nodes.

`Ready` says only that the spec was accepted, and the operator can overwrite its counters with an older copy.
"""

from collections.abc import Sequence

from gpu_lifecycle.catalog.amd.gpus import GPUS
from gpu_lifecycle.catalog.amd.names import DEVICE_CONFIG, selects
from gpu_lifecycle.catalog.amd.progress import progress
from gpu_lifecycle.catalog.entry import Verdict
from gpu_lifecycle.catalog.offers import nothing_offered
from gpu_lifecycle.catalog.operands import first_lag, operands_of
from gpu_lifecycle.catalog.upgrades import awaited
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, condition, holds, name_of
from gpu_lifecycle.model.scheduling import is_unseen
from gpu_lifecycle.model.view import Reader


def readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    configs = list(filter(None, (reader.get(ref) for ref in inventory if ref.kind == DEVICE_CONFIG)))
    if not configs:
        return Verdict(unverified="the stack has no DeviceConfig")
    nodes = list(reader.each(kinds.NODE))
    # One that selects no node never becomes ready.
    placed = [config for config in configs if any(selects(config, node) for node in nodes)]
    if not placed:
        return Verdict(unverified="no node has an AMD GPU that a DeviceConfig selects")
    return Verdict(
        waiting=next(filter(None, map(_unaccepted, placed)), "")
        or awaited(progress(reader, placed))
        or first_lag(operands_of(reader, placed), nodes)
        or nothing_offered(reader, GPUS, placed, nodes)
    )


def _unaccepted(config: Obj) -> str:
    if holds(config, "Ready") and not is_unseen(config):
        return ""
    failure = condition(config, "Error")
    detail = failure.get("message") or failure.get("reason") or "not processed yet"
    return f"DeviceConfig {name_of(config)} is not ready ({detail})"
