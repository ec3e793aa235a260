"""This module says how far AMD's driver upgrade is on each node, by the node's marks and by KMM's record of it.

A DeviceConfig's own account can be an older copy, so it supplies words and failures, and never proves activity.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpu_lifecycle.catalog import kmm
from gpu_lifecycle.catalog.amd.names import (
    FAILED_STATES,
    RETRY_UPGRADE,
    UPGRADE_TAINT,
    manages_driver,
    section_of,
    selects,
    upgrade_state,
    upgrades_by_itself,
)
from gpu_lifecycle.catalog.upgrades import NodeUpgrade, Phase
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import last_label_write
from gpu_lifecycle.model.objects import Obj, Ref, dig, labels_of, name_of, namespace_of
from gpu_lifecycle.model.scheduling import is_cordoned, is_up, taints_of, untolerated
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import hopeless_reasons

_MEND = "Read the log of KMM's build or worker pod. Correct `driver.version` or `driver.image`, and run `up`."
_UNTAINT = (
    f"No upgrade is in progress on this node. Once its driver works, run `kubectl taint node NODE {UPGRADE_TAINT}-`."
)


def progress(reader: Reader, configs: Sequence[Obj]) -> Iterator[NodeUpgrade]:
    """AMD's own hook reads one DeviceConfig only, and misses reboots."""
    # With the driver unmanaged, a state can stick for ever. A whole GPU is passed through with no module.
    managing = [
        c for c in configs if manages_driver(c) and section_of(c, "driver").get("driverType") != "pf-passthrough"
    ]
    if managing:
        nodes, records = list(reader.each(kinds.NODE)), {name_of(r): r for r in reader.each(kmm.NODE_CONFIG)}
        for driver in (_Driver(reader, config, records) for config in managing):
            yield from filter(None, (driver.upgrade(node) for node in nodes if selects(driver.config, node)))


@dataclass
class _Driver:
    reader: Reader
    config: Obj
    records: dict[str, Obj]

    def upgrade(self, node: Obj) -> NodeUpgrade | None:
        name, driver, labels = name_of(node), section_of(self.config, "driver"), labels_of(node)
        is_automatic, state = upgrades_by_itself(self.config), upgrade_state(self.config, node)
        label, wanted = f"{kmm.PREFIX}version-module.{self._module}", driver.get("version")
        is_outdated = bool(wanted) and labels.get(label, wanted) != wanted
        is_tainted = any(taint["key"] == UPGRADE_TAINT for taint in taints_of(node))
        is_loading = self._is_loading(node, labels.get(label))
        if not (is_outdated or is_tainted or is_loading):
            return None
        if state.endswith(FAILED_STATES):
            return NodeUpgrade(name, Phase.FAILED, f"{state} in {Ref.of(self.config)}", RETRY_UPGRADE)
        if is_tainted and not is_automatic:
            return NodeUpgrade(name, Phase.MANUAL, f"tainted {UPGRADE_TAINT}", _UNTAINT)
        # A tainted node that is down is rebooting, and the operator has a deadline for that.
        if not is_tainted and (
            not is_up(node) or is_cordoned(node) or untolerated(node, driver.get("tolerations") or [])
        ):
            return NodeUpgrade(name, Phase.DOWN, "down, cordoned or tainted, so KMM cannot run on it")
        if is_tainted or is_loading:
            doing = state or (f"tainted {UPGRADE_TAINT}" if is_tainted else "waiting for KMM to load the driver")
            if failure := self._failures.get(name) or self._failures.get(""):
                return NodeUpgrade(name, Phase.STALLED, f"{doing}, and {failure}", _MEND)
            return NodeUpgrade(name, Phase.ACTIVE, doing, unready_since=self._last_move(node) if is_loading else "")
        if is_automatic:
            return NodeUpgrade(name, Phase.QUEUED, f"at {labels[label]}, while {Ref.of(self.config)} wants {wanted}")
        step = (
            f"On each node, stop its GPU pods and then run `kubectl label node NODE {label}={wanted} --overwrite`. Or "
            "set `driver.upgradePolicy.enable: true` in the DeviceConfig."
        )
        return NodeUpgrade(name, Phase.MANUAL, f"still at {labels[label]}", step)

    @property
    def _module(self) -> str:
        return f"{namespace_of(self.config)}.{name_of(self.config)}"

    def _is_loading(self, node: Obj, version: str | None) -> bool:
        def images(section: str) -> set[str]:
            modules = dig(self.records.get(name_of(node)), section, "modules", default=[])
            own = (module for module in modules if module["name"] == name_of(self.config))
            return {dig(module, "config", "containerImage", default="") for module in own}

        labels = labels_of(node)
        is_begun = labels.get(f"beta.{kmm.PREFIX}version-worker-pod.{self._module}", version) == version
        return not is_begun or f"{kmm.PREFIX}{self._module}.ready" not in labels or images("spec") != images("status")

    def _last_move(self, node: Obj) -> str:
        written = last_label_write(node, *(label for label in labels_of(node) if kmm.PREFIX in label))
        started = (
            dig(pod, "metadata", "creationTimestamp") for pod in self._pods if _node_of(pod) in ("", name_of(node))
        )
        return max(filter(None, (written, *started)), default="")

    @cached_property
    def _pods(self) -> list[Obj]:
        selector = f"{kmm.PREFIX}module.name={name_of(self.config)}"
        return list(self.reader.each(kinds.POD, namespace_of(self.config), labels=selector))

    @cached_property
    def _failures(self) -> dict[str, str]:
        """KMM's failing pods by node."""
        found = {}
        for pod in self._pods:
            if reasons := hopeless_reasons([pod]) or ["Failed"] * (dig(pod, "status", "phase") == "Failed"):
                found[_node_of(pod)] = f"{Ref.of(pod)} is {reasons[0]}"
        return found


def _node_of(pod: Obj) -> str:
    """A build is for every node, and is filed under ""."""
    return str(pod["spec"].get("nodeName", "")) if name_of(pod).startswith("kmm-worker-") else ""
