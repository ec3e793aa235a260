"""This module judges and reports readiness as NVIDIA's operator does, which is often too early."""

from gpu_lifecycle.model.objects import Obj, dig, holds, is_terminating
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.daemons import is_current, pods_of


def seems_ready(program: Program, daemons: Obj | None) -> bool:
    """Judge a DaemonSet. A new one wants no pod yet, and so passes."""
    desired = dig(daemons, "status", "desiredNumberScheduled", default=0)
    if not daemons or not desired:
        return True
    if dig(daemons, "spec", "updateStrategy", "type") != "OnDelete":
        return bool(dig(daemons, "status", "numberAvailable", default=0) >= desired)
    pods = pods_of(program.world, daemons)
    return bool(sum(holds(p, "Ready") and is_current(p, daemons) and not is_terminating(p) for p in pods) >= desired)


def is_frozen(program: Program, obj: Obj) -> bool:
    return bool(dig(obj, "status", "conditions")) and program.keeps_stale_status(obj)


def failure(reason: str) -> dict[str, tuple[bool, str]]:
    return {"Ready": (False, "Error"), "Error": (True, reason)}


def write_state(program: Program, obj: Obj, state: str) -> Obj:
    return program.update(obj, {"status": {"state": state, "namespace": program.namespace}}, "status")


def report_ready(program: Program, obj: Obj, reason: str = "Reconciled") -> None:
    if not is_frozen(program, obj):
        program.report(write_state(program, obj, "ready"), {"Ready": (True, reason), "Error": (False, "Ready")})


def report_not_ready(program: Program, obj: Obj, reason: str, message: str) -> None:
    if not is_frozen(program, obj):
        program.report(write_state(program, obj, "notReady"), failure(reason), {"Error": message})
