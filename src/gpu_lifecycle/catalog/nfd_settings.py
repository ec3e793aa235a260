"""This module merges the vendors' needs into NFD's settings, and works out which labels those settings yield."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpu_lifecycle.catalog.composition import Composition, Derived, NfdNeeds
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, dig, name_of
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.yamlfile import parse_mapping

FEATURE_PREFIX = "feature.node.kubernetes.io/"
WORKER_FILE, MASTER_FILE = "nfd-worker.conf", "nfd-master.conf"
_STOCK_CLASSES = ("03", "0b40", "12")
_STOCK_FIELDS = ("class", "vendor")
_FIELD_ORDER = ("class", "vendor", "device", "subsystem_vendor", "subsystem_device")
_SOURCES = ("cpu", "kernel", "memory", "network", "pci", "storage", "system", "usb")
_PCI = "worker.config.sources.pci"


def derive(stack: Composition) -> Iterator[Derived]:
    """Yield the NFD values that the add-ons need. A bundled NFD is already set up for its parent chart."""
    host = stack.hosts.get("nfd", "")
    if not host or not stack.nfd_needs.keys() - {host}:
        return
    prefix = "" if host == "nfd" else "node-feature-discovery."

    def merged(key: str, stock: Sequence[Any], wanted: Mapping[str, Sequence[Any]]) -> Iterator[Derived]:
        if askers := [name for name, items in wanted.items() if items and name != host]:
            start = stack.given(host, prefix + key, wanted.get(host) or stock)
            items = [*start, *(item for name in askers for item in wanted[name])]
            distinct = [item for index, item in enumerate(items) if item not in items[:index]]
            yield Derived(host, prefix + key, distinct, f"needed by {some(askers)}", includes_users=True)

    needs = stack.nfd_needs.items()
    yield from merged(f"{_PCI}.deviceClassWhitelist", _STOCK_CLASSES, {name: each.classes for name, each in needs})
    yield from merged("worker.tolerations", (), {name: each.tolerations for name, each in needs})
    if choosy := {name: each.fields for name, each in needs if each.fields}:
        choices = next(iter(choosy.values()))
        fields = next((choice for choice in choices if all(choice in each for each in choosy.values())), choices[0])
        yield Derived(host, f"{prefix}{_PCI}.deviceLabelFields", list(fields), f"read by {some(choosy)}")


@dataclass(frozen=True)
class Labelling:
    """This holds the settings of NFD's worker and master that decide which labels a node gets."""

    classes: tuple[str, ...]
    fields: tuple[str, ...]
    sources: frozenset[str]
    worker_filter: str
    master_filter: str
    denied_namespaces: tuple[str, ...]
    allowed_namespaces: tuple[str, ...]

    @classmethod
    def of(cls, objects: Iterable[Obj]) -> "Labelling | None":
        """Read the settings from NFD's ConfigMaps. Return None if none of them holds a worker's configuration."""
        files = {
            file: parse_mapping(text, f"{file} in ConfigMap {name_of(settings)}")
            for settings in kinds.CONFIG_MAP.among(objects)
            for file, text in (settings.get("data") or {}).items()
            if file in (WORKER_FILE, MASTER_FILE)
        }
        if WORKER_FILE not in files:
            return None
        worker, master = files[WORKER_FILE], files.get(MASTER_FILE, {})
        fields = dig(worker, "sources", "pci", "deviceLabelFields", default=_STOCK_FIELDS)
        listed = dig(worker, "core", "labelSources") or dig(worker, "core", "sources", default=["all"])
        sources = {name for name in _SOURCES if (name in listed or "all" in listed) and f"-{name}" not in listed}
        return cls(
            classes=tuple(map(str, dig(worker, "sources", "pci", "deviceClassWhitelist", default=_STOCK_CLASSES))),
            fields=tuple(name for name in _FIELD_ORDER if name in fields),
            sources=frozenset(sources),
            worker_filter=dig(worker, "core", "labelWhiteList", default=""),
            master_filter=dig(master, "labelWhiteList", default=""),
            denied_namespaces=tuple(master.get("denyLabelNs") or ()),
            allowed_namespaces=tuple(master.get("extraLabelNs") or ()),
        )

    def shortfalls(self, needs: NfdNeeds) -> list[str]:
        problems = []
        if needs.fields and self.fields not in needs.fields:
            problems.append(f"`deviceLabelFields` is {list(self.fields)} and must be {list(needs.fields[0])}")
        # The other classes are for network cards and rarer devices.
        if needs.classes and ("pci" not in self.sources or not "0302".startswith(self.classes)):
            problems.append("`deviceClassWhitelist` leaves out GPUs, which are class 03")
        return problems + [f"a filter drops {label}" for label in needs.labels if not self.lets_through(label)]

    def pci_labels(self, devices: Iterable[Mapping[str, str]]) -> set[str]:
        return {
            f"{FEATURE_PREFIX}pci-{'_'.join(device.get(field, '') for field in self.fields)}"
            for device in devices
            if device.get("class", "").startswith(self.classes)
        }

    def lets_through(self, label: str) -> bool:
        namespace, _, name = label.rpartition("/")
        source = name.partition("-")[0]
        if label.startswith(FEATURE_PREFIX) and source in _SOURCES:
            return source in self.sources and _found(self.worker_filter, name) and _found(self.master_filter, name)
        is_denied = any(
            namespace.endswith(denied[1:]) if denied.startswith("*") else namespace == denied
            for denied in self.denied_namespaces
        )
        is_allowed = namespace in self.allowed_namespaces or f"{namespace}/".endswith(FEATURE_PREFIX)
        return (is_allowed or not is_denied) and _found(self.master_filter, name)

    def drops(self, label: str, before: "Labelling", devices: Sequence[Mapping[str, str]]) -> bool:
        """Tell whether a label that `before` gave to a node with these PCI devices would be removed."""
        if before.lets_through(label) and not self.lets_through(label):
            return True
        stem = re.sub(r"\.(present|sriov\.capable)$", "", label)
        if devices:
            return stem in before.pci_labels(devices) - self.pci_labels(devices)
        narrows = not all(each.startswith(self.classes) for each in before.classes)
        return label.startswith(f"{FEATURE_PREFIX}pci-") and (narrows or self.fields != before.fields)


def _found(pattern: str, name: str) -> bool:
    try:
        return bool(re.search(pattern, name))
    except re.error:
        return False  # Go's syntax that Python lacks. "Could not check" is no pass.
