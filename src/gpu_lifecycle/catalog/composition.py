"""These records let a catalog entry say what it needs from other add-ons, and what it leaves to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpu_lifecycle.model.objects import Kind, Obj, dig

# Each install's objects, by its name.
Planned = Mapping[str, Sequence[Obj]]


@dataclass(frozen=True)
class Derived:
    """A derived value is a chart value that is set for the user because the rest of the stack calls for it."""

    addon: str
    key: str
    value: Any
    reason: str
    includes_users: bool = False  # Otherwise it is left out where the user has set the key.


@dataclass(frozen=True)
class NfdNeeds:
    """This says how Node Feature Discovery must be configured for an add-on to find its GPUs."""

    classes: tuple[str, ...] = ()  # PCI classes that must be labelled.
    fields: tuple[tuple[str, ...], ...] = ()  # Each choice of label fields that works, the usual one first.
    labels: tuple[str, ...] = ()  # That no filter may drop.
    tolerations: tuple[Obj, ...] = ()


@dataclass(frozen=True)
class Composition:
    """A composition is what is known of the stack's add-ons before any chart is rendered."""

    values: Mapping[str, Obj]  # The user's, for each listed add-on. Empty unless it is rendered from a chart.
    hosts: Mapping[str, str]  # By each install that is listed or bundled: the add-on whose chart brings it, or "".
    nfd_needs: Mapping[str, NfdNeeds]

    def given(self, addon: str, key: str, default: Any = None) -> Any:
        return dig(self.values.get(addon), *key.split("."), default=default)


@dataclass(frozen=True)
class Default:
    """A default is an object that a chart renders only if the cluster has none. Offline, Helm always does."""

    kind: Kind
    any_name: bool = False  # Another object of the kind displaces it, whatever its name.


@dataclass(frozen=True)
class DevicePlugin:
    """This says which objects start an add-on's device plugin, and which extended resources it offers."""

    kind: Kind
    resources: Callable[[Obj], set[str]]
    switch: str  # The chart value that turns it off.
