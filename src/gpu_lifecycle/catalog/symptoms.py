"""These records let a catalog entry tell `doctor` and `verify` what is particular to its add-on."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpu_lifecycle.model.objects import Kind, Obj
from gpu_lifecycle.model.view import Reader


@dataclass(frozen=True)
class Hint:
    """A hint explains a failing pod whose name, stuck container, log or events match `pattern`. The first wins."""

    pattern: str
    cause: str
    fix: str
    follows: bool = False  # Such a pod only waits for another one, which is the root cause if it is sick too.


@dataclass(frozen=True)
class Cleanup:
    """This is a finalizer's work that needs a new object in the namespace, which a terminating one refuses."""

    needs: str
    by_hand: Callable[[Obj], str]  # The same work for one resource, as an instruction.


@dataclass(frozen=True)
class Companions:
    """Companions are made for a resource, with no owner reference. They bear its finalizer, and its UID as a label."""

    label: str
    kinds: tuple[Kind, ...]
    is_local: Callable[[Obj], bool]  # The controller looks for such a one only in the namespaces of its `reach`.
    reach: Callable[[Obj], Iterable[str]]
    widen: str  # How to add a namespace to that.


@dataclass(frozen=True)
class WaitLabel:
    """This is a node label by which an operator keeps other DaemonSets off a node until something is ready there."""

    key: str
    closed: str
    opened: str
    awaits: str
    sources: tuple[Kind, ...]  # With no such resource, nothing is on its way.


@dataclass(frozen=True)
class Shortage:
    """A shortage is the reason why a node offers none of its GPUs."""

    cause: str
    fix: str
    since: str | None = None  # For a state that is normal while it is young, when it began.
    has_failed: bool = False


@dataclass(frozen=True)
class Incident:
    """An incident is a failure on one node, which may still offer GPUs. Equal incidents make one finding."""

    id: str
    summary: str  # " on NODES" follows it.
    cause: str
    fix: str


@dataclass(frozen=True)
class Devices:
    """This says by what a pod uses a vendor's devices."""

    resources: str  # A pattern for the extended resources. Vendors offer NICs under the same domain.
    dra_drivers: str  # A pattern for the DRA drivers, and for the DeviceClasses that come with them.
    # Whether a pod reaches them with no request, given whether its RuntimeClass has one of the `handlers`.
    is_reached_by: Callable[[Obj, bool], bool] = lambda pod, has_runtime: False
    on_node: Callable[[Obj], bool] = lambda node: True
    handlers: Callable[[Reader], Sequence[str]] = lambda reader: ()  # Globs for those of the vendor's runtime.

    def is_resource(self, name: str) -> bool:
        return bool(re.fullmatch(self.resources, name))

    def is_dra_name(self, name: str) -> bool:
        return bool(re.fullmatch(self.dra_drivers, name))


@dataclass(frozen=True)
class Gpus:
    """This says how to find a vendor's GPUs on a node, why a node may offer none, and how to smoke-test them."""

    resource: str
    dra_driver: str  # It is also the name of the DeviceClass.
    devices: Devices
    driver_version: Callable[[Obj], str]
    # Whether the vendor's resources are meant to offer a node's GPUs, and the operand that does so.
    should_offer: Callable[[Sequence[Obj], Obj], bool]
    is_plugin: Callable[[Obj], bool]
    smoke_command: tuple[str, ...]
    smoke_image: str = "docker.io/library/ubuntu:24.04"  # Enough where the runtime injects the command.
    if_unlabelled: str = (
        "Check that NFD's worker runs on the node."  # For a node that offers GPUs, but fails `on_node`.
    )
    runtime_class: str = ""  # The smoke Job uses it if the cluster has it.
    shortage: Callable[[Obj], Shortage | None] = lambda node: None  # One that the node's own labels show.
    # The failures that the vendor has recorded for a node, by its resources and the node.
    incidents: Callable[[Sequence[Obj], Obj], Iterable[Incident]] = lambda resources, node: ()
    # How many of each resource a node's labels promise, given what it offers. None while those are being changed.
    promised: Callable[[Obj, Mapping[str, int]], Mapping[str, int] | None] = lambda node, offered: {}

    def on_node(self, node: Obj) -> bool:
        return self.devices.on_node(node)
