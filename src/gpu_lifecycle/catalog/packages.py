"""This module loads the entries that installed Python packages add to the catalog."""

from collections.abc import Collection
from importlib.metadata import entry_points

from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.catalog.generic import named
from gpu_lifecycle.model.errors import ConfigError

ENTRY_POINT_GROUP = "gpu_lifecycle.addons"


def packaged_entries(taken: Collection[str]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for point in sorted(entry_points(group=ENTRY_POINT_GROUP)):
        origin = f"The package {point.dist.name if point.dist else point.module} adds `{point.name}` to the catalog"
        try:
            entry = point.load()
        except Exception as error:
            raise ConfigError(f"{origin}, and cannot be loaded: {error!r}. Fix or uninstall the package.") from error
        if not isinstance(entry, Entry) or entry.name != point.name:
            raise ConfigError(
                f"{origin}, but {point.value} is not an Entry of that name. Fix or uninstall the package."
            )
        if entry.name in (*taken, *found):
            raise ConfigError(f"{origin}, which has that name already. Rename the entry, or uninstall the package.")
        found[entry.name] = named(entry)
    return found
