"""This module says how far NVIDIA's driver upgrade is on each node.

No status means "done": the state labels trail the DaemonSet, and the ClusterPolicy is ready before the last uncordon.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.drivers import Driver, drivers_of
from gpu_lifecycle.catalog.nvidia.gpus import paused_labels
from gpu_lifecycle.catalog.operands import operands_of, outdated_nodes, pods_by_node
from gpu_lifecycle.catalog.upgrades import NodeUpgrade, Phase
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import last_label_write
from gpu_lifecycle.model.objects import Obj, condition, dig, holds, is_owned_by, labels_of, name_of, namespace_of, refs
from gpu_lifecycle.model.scheduling import is_cordoned, is_up, taints_against
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import hopeless_reasons

_RETRY = (
    "Read the node's events. Delete the GPU pods that could not be evicted, such as those with no owner, or fix the "
    f"driver's pod. Then run `kubectl label node NODE {names.UPGRADE_STATE}={names.QUEUED} --overwrite`."
)
_MEND = "Correct the driver's version or image in the stack file, and run `up`. The pod's log and events say more."
_UNBAR = (
    "Bring that node back or delete it. If it is tainted, remove the taint or tolerate it in `daemonsets.tolerations`."
)
_MAKE_ROOM = "Bring those nodes back, or raise `maxUnavailable` and `maxParallelUpgrades` in the upgrade policy."
_UNSKIP = f"Nothing, if that is intended. To upgrade such a node, remove its label {names.UPGRADE_SKIP}."


def progress(reader: Reader, resources: Sequence[Obj]) -> Iterator[NodeUpgrade]:
    operands = operands_of(reader, resources)
    for driver in drivers_of(resources, list(reader.each(kinds.NODE))):
        yield from progress_of(reader, driver, operands)


def progress_of(reader: Reader, driver: Driver, operands: Sequence[Obj]) -> list[NodeUpgrade]:
    daemon_sets = driver.daemon_sets(operands)
    outdated = outdated_nodes(reader, daemon_sets)
    unsettled = [
        node
        for node in driver.nodes
        if name_of(node) in outdated or _state(driver, node) or paused_labels(node, names.PAUSED_FOR_DRIVER)
    ]
    pods = pods_by_node(reader, daemon_sets) if unsettled else {}
    found = [
        upgrade if upgrade.node in pods else replace(upgrade, lacks_pod_of=refs(daemon_sets))
        for node in unsettled
        if (upgrade := _upgrade(driver, node, pods.get(name_of(node)), is_outdated=name_of(node) in outdated))
    ]
    if barred := _barred(driver, daemon_sets, pods):
        return _stall(found, (Phase.QUEUED, Phase.ACTIVE), f"waiting while {some(barred, 3)}", _UNBAR)
    if held := _held_by(driver, found):
        return _stall(found, (Phase.QUEUED,), f"queued while {some(held, 3)} is cordoned or down", _MAKE_ROOM)
    return found


def _stall(upgrades: Sequence[NodeUpgrade], phases: Sequence[Phase], state: str, step: str) -> list[NodeUpgrade]:
    return [NodeUpgrade(each.node, Phase.STALLED, state, step) if each.phase in phases else each for each in upgrades]


def _barred(driver: Driver, daemon_sets: Sequence[Obj], pods: Mapping[str, Obj]) -> list[str]:
    """The operator upgrades no node while a driver's pod is on one that its DaemonSet no longer counts."""
    return [
        f"{name_of(node)} has the taint {taints[0]}"
        for node in (driver.nodes if driver.is_automatic else ())
        for daemons in daemon_sets
        if (pod := pods.get(name_of(node))) and is_owned_by(pod, daemons) and (taints := taints_against(daemons, node))
    ]


def _state(driver: Driver, node: Obj) -> str:
    """The state label, unless it says that nothing is due. With the policy off, nothing keeps it true."""
    state = labels_of(node).get(names.UPGRADE_STATE, "")
    return state if driver.is_automatic and state != names.DONE else ""


def _upgrade(driver: Driver, node: Obj, pod: Obj | None, *, is_outdated: bool) -> NodeUpgrade | None:
    name, state, runs = name_of(node), _state(driver, node), pod is not None and holds(pod, "Ready")
    # The operator takes a failed node on by itself once its driver is current and runs.
    if state == names.FAILED and (is_outdated or not runs):
        return NodeUpgrade(name, Phase.FAILED, state + (", cordoned" if is_cordoned(node) else ""), _RETRY)
    is_reloading = bool(paused_labels(node, names.PAUSED_FOR_DRIVER)) and not runs
    is_busy = state not in ("", names.QUEUED) or is_reloading
    if not (is_busy or state or is_outdated):
        return None
    if not is_up(node):
        return NodeUpgrade(name, Phase.DOWN, state or "outdated")
    if is_busy:
        state = state or names.PAUSED_FOR_DRIVER
        if reasons := hopeless_reasons([pod] if pod else []):
            return NodeUpgrade(name, Phase.STALLED, f"{state}, with its driver's pod in {reasons[0]}", _MEND)
        return NodeUpgrade(name, Phase.ACTIVE, state, unready_since="" if runs else _last_move(node, pod))
    if driver.is_automatic and labels_of(node).get(names.UPGRADE_SKIP) == "true":
        return NodeUpgrade(name, Phase.SKIPPED, f"labelled {names.UPGRADE_SKIP}", _UNSKIP)
    if driver.is_automatic or pod is None:
        return NodeUpgrade(name, Phase.QUEUED, names.QUEUED)
    step = (
        f"On each node, stop its GPU pods and then delete its driver's pod in {namespace_of(pod)}. Or set "
        "`driver.upgradePolicy.autoUpgrade: true`."
    )
    return NodeUpgrade(name, Phase.MANUAL, f"still runs {name_of(pod)}", step)


def _last_move(node: Obj, pod: Obj | None) -> str:
    written = last_label_write(node, names.UPGRADE_STATE, *paused_labels(node, names.PAUSED_FOR_DRIVER))
    of_pod = dig(pod, "metadata", "creationTimestamp"), condition(pod or {}, "Ready").get("lastTransitionTime")
    return max(filter(None, (written, *of_pod)), default="")


def _held_by(driver: Driver, upgrades: Sequence[NodeUpgrade]) -> list[str]:
    """Return the nodes that use up the policy's allowance while no upgrade moves or has failed."""
    if any(each.phase in (Phase.ACTIVE, Phase.STALLED, Phase.FAILED) for each in upgrades):
        return []
    away = {name_of(node) for node in driver.nodes if is_cordoned(node) or not is_up(node)}
    if any(each.phase is Phase.QUEUED and each.node in away for each in upgrades):
        return []  # One that is cordoned already needs no allowance.
    allowance = str(driver.policy.get("maxUnavailable", "25%"))
    number = int(allowance.rstrip("%")) if allowance.rstrip("%").isdecimal() else len(driver.nodes)
    most = math.ceil(number * len(driver.nodes) / 100) if allowance.endswith("%") else number
    midway = sum(each.phase is Phase.DOWN and each.state not in ("outdated", names.QUEUED) for each in upgrades)
    is_full = len(away) >= most or 0 < driver.policy.get("maxParallelUpgrades", 1) <= midway
    return sorted(away) if is_full else []
