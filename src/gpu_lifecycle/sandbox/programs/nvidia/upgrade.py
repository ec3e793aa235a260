"""This module moves nodes through a driver upgrade as NVIDIA's operator does, one state per step."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import (
    Obj,
    annotations_of,
    dig,
    has_labels,
    holds,
    is_terminating,
    labels_of,
    name_of,
    owners_of,
)
from gpu_lifecycle.model.workloads import pod_spec
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.daemons import gpu_pods, is_current, node_budget, pods_of

_PREFIX = "nvidia.com/gpu-driver-upgrade"
STATE, ENABLED = f"{_PREFIX}-state", f"{_PREFIX}-enabled"
_SKIP, _WAS_CORDONED = f"{_PREFIX}.skip", f"{_PREFIX}.node-initial-state.unschedulable"
_DONE, _REQUIRED, _FAILED = "upgrade-done", "upgrade-required", "upgrade-failed"


def _state(node: Obj) -> str:
    return labels_of(node).get(STATE, "")


def _is_cordoned(node: Obj) -> bool:
    return bool(dig(node, "spec", "unschedulable"))


def _may_evict(pod: Obj, rules: Obj) -> bool:
    has_scratch = any("emptyDir" in volume for volume in pod["spec"].get("volumes", []))
    return bool((owners_of(pod) or rules.get("force")) and (not has_scratch or rules.get("deleteEmptyDir")))


class DriverUpgrade:
    """This is one step of the upgrade of the nodes that some driver DaemonSets select, under one upgrade policy."""

    def __init__(self, program: Program, daemon_sets: Sequence[Obj], policy: Obj) -> None:
        self._program, self._policy = program, policy
        selectors = [pod_spec(daemons)["nodeSelector"] for daemons in daemon_sets]
        self._nodes = [n for n in program.world.all(kinds.NODE) if any(has_labels(n, each) for each in selectors)]
        pods = [(pod, daemons) for daemons in daemon_sets for pod in pods_of(program.world, daemons)]
        living = [(pod["spec"].get("nodeName"), pod, daemons) for pod, daemons in pods if not is_terminating(pod)]
        self._current = {node: pod for node, pod, daemons in living if is_current(pod, daemons)}
        self._outdated = {node: pod for node, pod, daemons in living if not is_current(pod, daemons)}
        self._slots = self._free_slots()

    def step(self) -> None:
        for node in self._nodes:
            if not self._policy.get("autoUpgrade"):
                self._program.label(node, {STATE: None})
            elif _state(node) in ("", _DONE):
                self._inspect(node)
            elif _state(node) == _REQUIRED:
                self._admit(node)
            else:
                self._advance(node)

    def _free_slots(self) -> int:
        """Count the nodes that may start. A failed node keeps its slot, and any cordon counts as unavailable."""
        total = len(self._nodes)
        busy = sum(_state(node) not in ("", _DONE, _REQUIRED) for node in self._nodes)
        away = sum(_is_cordoned(n) or not holds(n, "Ready") or _state(n) == "cordon-required" for n in self._nodes)
        parallel = int(self._policy.get("maxParallelUpgrades", 1)) or total
        return min(parallel - busy, node_budget(self._policy.get("maxUnavailable", "25%"), total) - away)

    def _inspect(self, node: Obj) -> None:
        if name_of(node) in self._outdated:
            self._program.label(node, {STATE: _REQUIRED}, {_WAS_CORDONED: "true"} if _is_cordoned(node) else {})
        elif self._runs_new_driver(node):
            self._move(node, _DONE)

    def _admit(self, node: Obj) -> None:
        if labels_of(node).get(_SKIP) != "true" and (self._slots > 0 or _is_cordoned(node)):
            self._slots -= 1
            self._move(node, "cordon-required")

    def _advance(self, node: Obj) -> None:
        match _state(node):
            case "cordon-required":
                self._move(self._program.update(node, {"spec": {"unschedulable": True}}), "wait-for-jobs-required")
            case "wait-for-jobs-required":
                self._move(node, "pod-deletion-required")
            case "pod-deletion-required":
                may_drain = dig(self._policy, "drain", "enable")
                self._evict(node, self._policy.get("podDeletion", {}), "drain-required" if may_drain else _FAILED)
            case "drain-required":
                self._evict(node, self._policy.get("drain", {}), _FAILED)
            case "pod-restart-required":
                self._restart(node)
            case "validation-required" | "upgrade-failed":
                self._validate(node)
            case "uncordon-required":
                self._move(self._program.update(node, {"spec": {"unschedulable": None}}), _DONE)

    def _evict(self, node: Obj, rules: Obj, otherwise: str) -> None:
        pods = gpu_pods(self._program.world, node, "nvidia.com")
        if not pods:
            self._move(node, "pod-restart-required")
        elif not all(_may_evict(pod, rules) for pod in pods):
            self._move(node, otherwise)
        else:
            self._program.evict(pods)

    def _restart(self, node: Obj) -> None:
        if old := self._outdated.get(name_of(node)):
            self._program.world.cluster.delete(old)
        elif self._runs_new_driver(node):
            self._move(node, "validation-required")

    def _validate(self, node: Obj) -> None:
        if self._runs_new_driver(node):
            state = _DONE if _WAS_CORDONED in annotations_of(node) else "uncordon-required"
            self._program.label(node, {STATE: state}, {_WAS_CORDONED: None})

    def _runs_new_driver(self, node: Obj) -> bool:
        return holds(self._current.get(name_of(node), {}), "Ready")

    def _move(self, node: Obj, state: str) -> None:
        self._program.label(node, {STATE: state})
