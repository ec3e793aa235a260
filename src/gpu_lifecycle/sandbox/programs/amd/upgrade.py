"""This module moves nodes through a driver upgrade as AMD's operator does: taint, evict, swap and reboot."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, dig, holds, labels_of, name_of, namespace_of
from gpu_lifecycle.sandbox.nodes import REBOOT, boot_id
from gpu_lifecycle.sandbox.programs import kmm
from gpu_lifecycle.sandbox.programs.amd import operands
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.daemons import container, gpu_pods, node_budget, pods_of

_TAINT = {"key": "amd-gpu-driver-upgrade", "value": "true", "effect": "NoSchedule"}
_STARTED, _REBOOTING, _COMPLETE = "Upgrade-Started", "Reboot-In-Progress", "Upgrade-Complete"


def _taints(node: Obj) -> list[Obj]:
    return list(dig(node, "spec", "taints", default=[]))


def _reboot_pod(config: Obj, node: Obj) -> Ref:
    return kinds.POD.named(f"amd-gpu-operator-{name_of(node)}-reboot-worker", namespace_of(config))


def release(program: Program, config: Obj, node: Obj) -> Obj:
    """Take the upgrade's taint and reboot pod from a node."""
    program.remove(_reboot_pod(config, node))
    return program.update(node, {"spec": {"taints": [each for each in _taints(node) if each != _TAINT] or None}})


class DriverUpgrade:
    """This is one step of the driver's install or upgrade on the nodes of one DeviceConfig."""

    def __init__(self, program: Program, config: Obj, nodes: Sequence[Obj]) -> None:
        self._program, self._config, self._nodes = program, config, nodes
        driver = dig(config, "spec", "driver", default={})
        self._policy = driver.get("upgradePolicy", {}) if driver.get("enable") else {}
        self._version = driver.get("version")
        parallel = int(self._policy.get("maxParallelUpgrades", 1)) or len(nodes)
        allowed = min(parallel, node_budget(self._policy.get("maxUnavailableNodes", "25%"), len(nodes)))
        self._slots = allowed - sum(_TAINT in _taints(node) for node in nodes)

    def step(self) -> dict[str, Obj]:
        """Advance every node, and return the entries of `nodeModuleStatus`."""
        entries = {}
        for node in self._nodes:
            last = dig(self._config, "status", "nodeModuleStatus", name_of(node), default={})
            record = self._program.world.get(kmm.NODE_CONFIG.named(name_of(node)))
            state = self._advance(node, last) if self._policy.get("enable") else None
            entries[name_of(node)] = {
                "status": state,
                "containerImage": kmm.recorded_image(record, "status", self._config) or None,
                "bootId": last.get("bootId", boot_id(node)) if state in (_STARTED, _REBOOTING) else boot_id(node),
            }
        return entries

    def _advance(self, node: Obj, last: Obj) -> str:
        is_labelled = not self._version or labels_of(node).get(kmm.version_label(self._config)) == self._version
        is_loaded = last.get("containerImage") == kmm.image_for(operands.module(self._config, node), node)
        if last.get("status") == _REBOOTING:
            is_back = holds(node, "Ready") and boot_id(node) != last.get("bootId")
            return self._finish(node) if is_back else _REBOOTING
        if _TAINT in _taints(node):
            if not is_labelled:
                self._drain(node)
            return self._reboot(node) if is_labelled and is_loaded else _STARTED
        if not is_labelled:
            return self._admit(node)
        if last.get("status") in (_STARTED, _COMPLETE):
            return _COMPLETE
        return "Install-Complete" if is_loaded else "Install-In-Progress"

    def _admit(self, node: Obj) -> str:
        if self._slots <= 0:
            return "Upgrade-Not-Started"
        self._slots -= 1
        tainted = self._program.update(node, {"spec": {"taints": [*_taints(node), _TAINT]}})
        return _STARTED if _TAINT in _taints(tainted) else "Upgrade-Not-Started"

    def _drain(self, node: Obj) -> None:
        world = self._program.world
        daemon_sets = kinds.DAEMON_SET.among(obj for obj, _ in operands.workloads(self._config))
        own = [
            pod for each in daemon_sets for pod in pods_of(world, each) if pod["spec"].get("nodeName") == name_of(node)
        ]
        if pods := [*own, *gpu_pods(world, node, "amd.com")]:
            self._program.evict(pods)
        else:
            self._program.label(node, {kmm.version_label(self._config): self._version})

    def _reboot(self, node: Obj) -> str:
        if not self._policy.get("rebootRequired", True):
            return self._finish(node)
        ref = _reboot_pod(self._config, node)
        main = container("amd-reboot-worker", command=[REBOOT])
        spec = {"nodeName": name_of(node), "restartPolicy": "Never", "containers": [main]}
        live = self._program.ensure(kinds.POD.new(ref.name, ref.namespace, spec=spec))
        return _REBOOTING if dig(live, "status", "phase") == "Succeeded" else _STARTED

    def _finish(self, node: Obj) -> str:
        is_released = _TAINT not in _taints(release(self._program, self._config, node))
        return _COMPLETE if is_released else _REBOOTING
