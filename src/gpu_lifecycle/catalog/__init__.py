"""The catalog holds all that is particular to each add-on. Nothing outside this package knows a vendor."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any

from gpu_lifecycle.catalog import (
    amd,
    cert_manager,
    csi,
    dra_driver,
    generic,
    gpustack,
    kmm,
    kueue,
    network_operator,
    nfd,
    nvidia,
)
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.packages import packaged_entries
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Obj
from gpu_lifecycle.model.traits import Traits
from gpu_lifecycle.model.waivers import environment_finalizers

_SERVICES = (cert_manager.ENTRY, kueue.ENTRY, nfd.ENTRY, csi.NFS, csi.S3)
_OPERATORS = (kmm.ENTRY, nvidia.ENTRY, amd.ENTRY, gpustack.ENTRY, network_operator.ENTRY, dra_driver.ENTRY)
BUILT_IN: dict[str, Entry] = {entry.name: entry for entry in (*_SERVICES, *_OPERATORS, *gpustack.CSI_ENTRIES)}


@cache
def _stated() -> dict[str, Entry]:
    """Packages are loaded on first use, since they import this one."""
    return BUILT_IN | packaged_entries(BUILT_IN)


class Catalog(Mapping[str, Entry]):
    """The built-in and packaged entries, and those of one stack's other add-ons. Any other name gets a bare entry."""

    def __init__(self, traits: Mapping[str, Traits] = {}) -> None:
        self._traits = dict(traits)

    @classmethod
    def of_state(cls, stored: Mapping[str, Obj]) -> "Catalog":
        """Make the catalog of a run, from the traits in Pulumi's state and the finalizers in the environment."""
        traits = {name: Traits.model_validate(each) for name, each in stored.items()}
        for name, more in environment_finalizers().items():
            if own := traits.get(name) or (Traits() if name in BUILT_IN else None):
                traits[name] = own.with_finalizers(more)
        return cls(traits) if traits else CATALOG

    @cached_property
    def _entries(self) -> dict[str, Entry]:
        entries = dict(_stated())
        for name, traits in self._traits.items():
            if traits.is_packaged and name not in entries:
                raise ConfigError(
                    f"The catalog entry for {name} came from a Python package that is not installed here. Install "
                    "that package."
                )
            entry = generic.with_finalizers(entries.get(name) or generic.named(Entry(name)), traits.listed_finalizers)
            entries[name] = entry if name in BUILT_IN else generic.with_traits(entry, traits)
        return entries

    def __getitem__(self, name: str) -> Entry:
        return self._entries.get(name) or generic.with_traits(generic.named(Entry(name)), Traits())

    def get(self, name: str, default: Any = None) -> Entry | None:  # type: ignore[override]
        return self._entries.get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def listable(self) -> list[str]:
        """The names that a stack file can list with nothing but a version."""
        return [name for name, entry in _stated().items() if not entry.chart.is_subchart]

    def is_shared(self, group: str, install: str) -> bool:
        """Tell whether an install's CRDs of this API group are only its copy of what other systems use too."""
        shared = (each for entry in _stated().values() for each in entry.controller.shared_crd_groups)
        is_own = install in _stated() and group in _stated()[install].controller.crd_groups
        return not is_own and group in (*generic.COMMON_GROUPS, *shared)

    def defining(self, kind: Kind) -> Entry | None:
        """Return the add-on that this kind belongs to, if any."""
        return next((entry for entry in self.values() if entry.defines(kind)), None)

    def serving(self, group: str) -> Entry | None:
        """Return the add-on that states that its controller looks after an API group, if any."""
        return next((entry for entry in _stated().values() if group in entry.controller.crd_groups), None)

    def finalizing(self, kind: Kind) -> Entry | None:
        """Return the add-on whose controller looks after a kind. Several charts can have kinds in one group."""
        return self.defining(kind) or self.serving(kind.group)


CATALOG = Catalog()
defining, serving = CATALOG.defining, CATALOG.serving


def releasing(release: str, chart: str | None = None) -> list[Entry]:
    """Return the add-ons that a Helm release installs, by its chart or, if the record is gone, by its usual name."""
    return [
        entry
        for entry in CATALOG.values()
        if release in entry.controller.runtime_releases
        or (release == entry.chart.release if chart is None else chart == entry.chart.name)
    ]
