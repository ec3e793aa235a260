"""This module reconciles NVIDIADrivers, each of which owns a driver DaemonSet per operating system."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, has_labels, labels_of, name_of, uid_of
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.daemons import digest, is_owned_by
from gpu_lifecycle.sandbox.programs.nfd import SYSTEM_LABELS
from gpu_lifecycle.sandbox.programs.nvidia import operands, status
from gpu_lifecycle.sandbox.programs.nvidia.node_labels import DEPLOY, PRESENT, system_of

NVIDIA_DRIVER = Kind("nvidia.com", "NVIDIADriver", "v1alpha1")
_OWNER = "nvidia.com/gpu-operator.driver.owner"


def _selector(driver: Obj) -> dict[str, str]:
    return {**dig(driver, "spec", "nodeSelector", default={}), PRESENT: "true"}


class Drivers:
    """This is one step for all NVIDIADrivers. From v26.7, `labels_owner`, a label ties each node to one of them."""

    def __init__(self, program: Program, drivers: Sequence[Obj], *, labels_owner: bool) -> None:
        self._program, self._drivers, self._labels_owner = program, drivers, labels_owner
        self._nodes = program.world.all(kinds.NODE)

    def refuse(self, state: str, reason: str, message: str) -> None:
        """Report that the drivers are not reconciled. Their DaemonSets stay."""
        for driver in self._drivers:
            self._program.report(driver, status.failure(reason), {"Error": message}, state=state)

    def step(self) -> None:
        for node in self._nodes if self._labels_owner else ():
            if len(claimants := self._claimants(node)) < 2:
                self._program.label(node, {_OWNER: name_of(claimants[0]) if claimants else None})
        for driver in self._drivers:
            nodes = [node for node in self._nodes if driver in self._claimants(node)]
            if shared := [name_of(node) for node in nodes if len(self._claimants(node)) > 1]:
                message = {"Error": f"another NVIDIADriver also selects {shared[0]}"}
                self._program.report(driver, status.failure("ConflictingNodeSelector"), message, state="notReady")
            else:
                self._reconcile(driver, nodes)

    def _claimants(self, node: Obj) -> list[Obj]:
        """Return the drivers that select a node. The default one takes only what no other does."""
        matching = [driver for driver in self._drivers if has_labels(node, _selector(driver))]
        return [driver for driver in matching if not dig(driver, "spec", "default")] or matching

    def _reconcile(self, driver: Obj, nodes: Sequence[Obj]) -> None:
        program = self._program
        wanted = [self._daemon_set(driver, node) for node in {system_of(node): node for node in nodes}.values()]
        for system in sorted(set(map(system_of, nodes))):
            for obj in operands.rbac(f"nvidia-gpu-driver-{name_of(driver)}-{system}", program.namespace):
                program.ensure(obj, driver)
        probe = kinds.CONFIG_MAP.new(operands.STARTUP_PROBE, program.namespace)
        if nodes and not program.world.get(Ref.of(probe)):  # All drivers share it.
            program.ensure(probe, driver)
        for daemons in program.world.all(kinds.DAEMON_SET, program.namespace):
            if is_owned_by(daemons, driver) and name_of(daemons) not in map(name_of, wanted):
                program.remove(Ref.of(daemons))
        verdicts = [status.seems_ready(program, program.ensure(daemons, driver)) for daemons in wanted]
        if all(verdicts):
            status.report_ready(program, driver)
        elif not status.is_frozen(program, driver):
            self._report_waiting(driver)

    def _daemon_set(self, driver: Obj, node: Obj) -> Obj:
        system, spec = system_of(node), driver["spec"]
        selector = {label: labels_of(node)[label] for label in SYSTEM_LABELS if label in labels_of(node)}
        selector |= {**_selector(driver), DEPLOY + "driver": "true"}
        selector |= {_OWNER: name_of(driver)} if self._labels_owner else {}
        name = f"nvidia-gpu-driver-{system}-{digest(uid_of(driver))[:7]}"
        return operands.driver_daemon_set(name, self._program.namespace, spec, system, selector, spec)

    def _report_waiting(self, driver: Obj) -> None:
        """Write the state, and then the conditions together with the state as it was before: it flickers."""
        earlier = dig(driver, "status", "state", default="notReady")
        written = status.write_state(self._program, driver, "notReady")
        if condition(driver, "Error").get("reason") != "DriverNotReady":
            message = {"Error": "a driver pod is missing, outdated or not ready"}
            flickered = self._program.report(written, status.failure("DriverNotReady"), message, state=earlier)
            status.write_state(self._program, flickered, "notReady")
