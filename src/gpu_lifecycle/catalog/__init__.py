"""The catalog holds all that is particular to each add-on. Nothing outside this package knows a vendor."""

from gpu_lifecycle.catalog import amd, cert_manager, csi, gpustack, kmm, kueue, nfd, nvidia
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model.objects import Kind

_SERVICES = (cert_manager.ENTRY, kueue.ENTRY, nfd.ENTRY, csi.NFS, csi.S3)
_OPERATORS = (kmm.ENTRY, nvidia.ENTRY, amd.ENTRY, gpustack.ENTRY)
CATALOG: dict[str, Entry] = {entry.name: entry for entry in (*_SERVICES, *_OPERATORS, *gpustack.CSI_ENTRIES)}


def defining(kind: Kind) -> Entry | None:
    """Return the add-on that this kind belongs to, if any."""
    return next((entry for entry in CATALOG.values() if entry.defines(kind)), None)


def releasing(release: str, chart: str | None = None) -> list[Entry]:
    """Return the add-ons that a Helm release installs, by its chart or, if the record is gone, by its usual name."""
    return [
        entry
        for entry in CATALOG.values()
        if release in entry.runtime_releases or (release == entry.release if chart is None else chart == entry.chart)
    ]


def serving(group: str) -> Entry | None:
    """Return the add-on whose controller looks after an API group, if any."""
    return next((entry for entry in CATALOG.values() if group in entry.crd_groups), None)
