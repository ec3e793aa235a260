"""This module defines a catalog entry, the record of everything that is particular to one add-on."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from fnmatch import fnmatchcase

from gpu_lifecycle.catalog.composition import Composition, Default, Derived, DevicePlugin, NfdNeeds, Planned
from gpu_lifecycle.catalog.symptoms import Gpus, Hint
from gpu_lifecycle.catalog.upgrades import Upgrades
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.images import ImageField
from gpu_lifecycle.model.objects import Kind, Obj, Ref, labels_of, name_of, namespace_of, owner_ref, owners_of
from gpu_lifecycle.model.results import Result
from gpu_lifecycle.model.traits import Traits
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import runs_image

_FINALIZER_PREFIX = re.compile(r"^([\w-]+\.)?finalizers?\.(?!.*/)")  # Some have no path, as x.finalizers.GROUP.


class Role(StrEnum):
    """A role says which job an add-on does in a cluster."""

    CERTIFICATES = "cert-manager"
    KUEUE = "kueue"
    NFD = "nfd"
    CSI = "csi"
    OPERATOR = "operator"
    ADDON = "addon"


class Tier(IntEnum):
    """A tier orders add-ons among each other: lower tiers start first and stop last."""

    CERTIFICATES = 5
    QUEUEING = 10  # Its webhooks see every later pod, so they must serve by then.
    NODE_SERVICES = 20
    KERNEL_MODULES = 25
    NETWORK = 27  # For GPUDirect RDMA, the GPU driver builds against the NIC driver and holds its modules.
    VENDOR = 30
    DRA = 35  # Its kubelet plugin needs the GPU driver, and keeps that from unloading.
    PLATFORM = 40  # Its queues go while Kueue still lives.
    ADDON = 50  # Unless an add-on of a lower tier needs it.


@dataclass(frozen=True)
class Hook:
    """This names Helm hook objects, by a glob, that are never applied, and says what does their work instead."""

    names: str
    instead: str

    def matches(self, obj: Obj) -> bool:
        return fnmatchcase(name_of(obj), self.names)


@dataclass(frozen=True)
class Bundled:
    """This names a subchart that is split out of its parent chart and becomes an install of its own."""

    chart: str
    install: str
    switch: str = ""  # The value that turns it off, if a cluster can have only one.
    shared: bool = False  # It also serves the other add-ons, whose own copies are turned off.


class CleanupPolicy(StrEnum):
    """A cleanup policy says when a teardown deletes an object that a controller created at run time."""

    LOCAL = "local"  # In the controller's namespace. It goes with the controller.
    ANYWHERE = "anywhere"  # It goes with the last such controller.
    WITH_CRD = "with-crd"
    BACKED_UP = "backed-up"  # It describes users' work, and goes with its CRD after a backup.


@dataclass(frozen=True)
class RuntimeObject:
    """This rule recognises objects that a controller creates at run time, which no chart lists."""

    kind: Kind
    matches: Callable[[Obj, Footprint], bool]
    cleanup: CleanupPolicy = CleanupPolicy.LOCAL

    @classmethod
    def named(cls, kind: Kind, name: str) -> "RuntimeObject":
        return cls(kind, lambda obj, _: name_of(obj) == name)

    def covers(self, obj: Obj, footprint: Footprint) -> bool:
        is_in_place = self.cleanup is not CleanupPolicy.LOCAL or namespace_of(obj) == footprint.namespace
        return self.kind == Kind.of(obj) and is_in_place and self.matches(obj, footprint)


@dataclass(frozen=True)
class ByProduct:
    """This rule links a custom resource to an ownerless object made for it, as a Certificate to its Secret."""

    of: Callable[[Obj], Ref | None]
    source: Callable[[Obj], Ref | None]  # By the by-product's own account.


@dataclass(frozen=True)
class NodeMarks:
    """These are the labels, annotations, taints, extended resources and cordon that an add-on has put on one node."""

    labels: frozenset[str] = frozenset()
    annotations: frozenset[str] = frozenset()
    taints: frozenset[str] = frozenset()  # As key:effect.
    resources: frozenset[str] = frozenset()
    cordon: bool = False


@dataclass(frozen=True)
class Overwrites:
    """This lists what a controller overwrites without keeping what was there, and so has to be put back after it."""

    manager: str = ""  # The field manager under which it writes.
    objects: tuple[Kind, ...] = ()  # The cluster-wide kinds of which it takes some over.
    deleted: tuple[str, ...] = ()  # The names among them that it can also delete. No other is made again.
    namespace_labels: tuple[str, ...] = ()  # Of its own namespace.


@dataclass(frozen=True)
class Removal:
    """A removal holds the live objects of one install that a run would delete. `whole` means that none stay."""

    install: str
    objects: Sequence[Obj]
    whole: bool
    going_uids: frozenset[str] = frozenset()  # Of all installs.

    def takes(self, kind: Kind) -> set[str]:
        return set(map(name_of, kind.among(self.objects)))


@dataclass(frozen=True)
class Verdict:
    """A verdict says that an add-on is ready, unless `waiting` is set. `unverified` says why that is unproven."""

    waiting: str = ""
    unverified: str = ""


@dataclass(frozen=True)
class Chart:
    """This says where an add-on's chart is published, and what is known of its contents."""

    name: str = ""
    repo: str = ""
    namespace: str = ""
    release: str = ""
    version_prefix: str = ""
    versioned_image: str = ""  # Its tag gives the version, where no label does.
    former_repo: str = ""  # It has the versions before `repo_since`, and is tried for later ones if `repo` fails.
    repo_since: str = "0"
    newest: str = ""  # The latest version that the catalog was written for.
    hooks: tuple[Hook, ...] = ()
    bundles: tuple[Bundled, ...] = ()
    is_subchart: bool = False  # It only ever comes inside another add-on's chart.


@dataclass(frozen=True)
class Neighbours:
    """This says what an add-on needs of the cluster and of other add-ons, and what it must not share with them."""

    requires: tuple[str, ...] = ()
    privileged: bool = False  # Its controller starts pods that need the Pod Security level `privileged`.
    nfd_needs: NfdNeeds | None = None
    derive: Callable[[Composition], Iterable[Derived]] = lambda stack: ()
    review: Callable[[Planned], Iterable[Finding]] = lambda planned: ()
    defaults: tuple[Default, ...] = ()
    device_plugin: DevicePlugin | None = None
    # What its configuration, which is among these objects, fails to give those add-ons.
    shortfalls: Callable[[Iterable[Obj], Sequence["Entry"]], Iterable[Finding]] | None = None
    # The node labels that would go if its ConfigMaps changed from the first objects to the second.
    lost_labels: Callable[[Reader, Sequence[Obj], Sequence[Obj]], set[str]] | None = None
    may_move: bool = False  # Two copies can run for a while, so one run can move it to another namespace.
    duplicate_id: str = "duplicate-controller"  # Of the finding for a second copy.
    node_selectors: tuple[tuple[Kind, str], ...] = ()  # Its kinds that select nodes by label, and the field of `spec`.


@dataclass(frozen=True)
class Controller:
    """This says how to recognise an add-on's controller, and which APIs it serves."""

    runs_in: Callable[[Obj], bool] | None = None  # It is asked of workloads and of their pods.
    is_optional: bool = False  # The chart's values can leave it out, and keep its ServiceAccount.
    crd_groups: tuple[str, ...] = ()
    other_kinds: tuple[str, ...] = ()  # Of those groups, besides `drain_order` and `runtime_kinds`.
    shared_crd_groups: tuple[str, ...] = ()  # Used as they are if anyone else installed them.
    # The kinds whose CRDs the controller creates, not the chart; each with whether it is namespaced.
    runtime_kinds: Mapping[Kind, bool] = field(default_factory=dict)
    services: tuple[str, ...] = ()  # How the names of the Services end that its webhooks call.
    webhook_probe: Obj | None = None  # Creating it as a dry run passes through the webhooks.
    reregistered: tuple[str, ...] = ()  # APIServices that the controller makes again for as long as it runs.
    csi_driver: str = ""  # The name under which it registers unless a flag says otherwise.
    install_lease: str = ""  # The controller holds it while it installs releases of its own.
    runtime_releases: tuple[str, ...] = ()  # Helm releases that the controller installs in its namespace.


@dataclass(frozen=True)
class Operands:
    """Operands are the workloads and other objects that a controller makes for its custom resources."""

    kinds: tuple[Kind, ...] = ()  # Owned, through ownerReferences, by its custom resources.
    images: Callable[[Obj], Iterable[ImageField]] = lambda resource: ()
    use_pull_secrets: Callable[[Obj, Sequence[str]], None] = lambda resource, names: None
    registry_value: str = ""  # Chart values by which the controller learns of a mirror.
    pull_secrets_value: str = ""
    priority_classes: Callable[[Obj], Iterable[str]] = lambda resource: ()
    is_ended_first: Callable[[Obj], bool] | None = None  # The DaemonSets that a finalizer takes before the others.


@dataclass(frozen=True)
class Teardown:
    """This says what forbids an add-on's removal, in which order its resources go, and what it leaves behind."""

    in_use: Callable[[Reader, Removal], list[Finding]] = lambda reader, removal: []
    drain_order: tuple[Kind, ...] = ()
    finalizers: frozenset[str] = frozenset()
    pod_finalizers: frozenset[str] = frozenset()
    # Why the controller must be stopped before these objects are deleted, or "".
    stop_first: Callable[[Reader, Sequence[Obj]], str] = lambda reader, targets: ""
    runtime_objects: tuple[RuntimeObject, ...] = ()
    by_product: ByProduct | None = None
    overwrites: Overwrites = field(default_factory=Overwrites)
    node_marks: Callable[[Obj], NodeMarks] | None = None
    # The node labels that go with some of its resources, while the add-on itself stays.
    dropped_labels: Callable[[Reader, Removal], set[str]] = lambda reader, removal: set()
    namespace_labels: frozenset[str] = frozenset()
    aftermath: Callable[[Reader], list[Finding]] = lambda reader: []


@dataclass(frozen=True)
class Checks:
    """This says how `up`, `doctor`, `verify` and `bundle` tell whether an add-on works, and why it does not."""

    readiness: Callable[[Reader, Sequence[Ref]], Verdict] = lambda reader, inventory: Verdict()
    # Why its resources, be they live or planned, cannot work on this cluster. Each finding names those at fault.
    misfits: Callable[[Reader, Sequence[Obj]], Iterable[Finding]] = lambda reader, resources: ()
    hints: tuple[Hint, ...] = ()
    on_host: Callable[[Obj | None], list[Result]] | None = None  # Checks this machine, against its node if given.
    gpus: Gpus | None = None
    status_kinds: tuple[Kind, ...] = ()  # The resources whose status `readiness` reads.
    active_kinds: tuple[Kind, ...] = ()  # They work only while their condition Active holds.
    aggregated_roles: tuple[str, ...] = ()  # How the names of its aggregated ClusterRoles end.
    related_kinds: tuple[Kind, ...] = ()  # Other APIs that the vendor's support asks for.
    related_images: tuple[str, ...] = ()  # Pods, in any namespace, whose logs it asks for.


@dataclass(frozen=True)
class Entry:
    """An entry describes one add-on. Its defaults are those of any chart, so it states only where it differs."""

    name: str
    role: Role = Role.ADDON
    tier: Tier = Tier.ADDON
    timeout: int = 600
    chart: Chart = field(default_factory=Chart)
    neighbours: Neighbours = field(default_factory=Neighbours)
    controller: Controller = field(default_factory=Controller)
    operands: Operands = field(default_factory=Operands)
    upgrades: Upgrades = field(default_factory=Upgrades)
    teardown: Teardown = field(default_factory=Teardown)
    checks: Checks = field(default_factory=Checks)
    traits: Traits | None = None  # What its chart's objects show. It is filled in for all but the built-in entries.

    @property
    def registers_crds(self) -> bool:
        return bool(self.controller.runtime_kinds)

    def is_controller(self, workload: Obj) -> bool:
        return bool(self.controller.runs_in and self.controller.runs_in(workload))

    def defines(self, kind: Kind) -> bool:
        """Tell whether the kind is the add-on's own. Other products can have kinds in the same API group."""
        apis = self.controller
        is_listed = kind in (*self.teardown.drain_order, *apis.runtime_kinds) or kind.name in apis.other_kinds
        is_rendered = self.traits is not None and kind.key in self.traits.controllers
        return is_rendered or (is_listed and kind.group in apis.crd_groups)

    def finalizes(self, name: str) -> bool:
        """Tell whether a finalizer is the add-on's: one that is listed, or one in an API group of its chart's CRDs."""
        served = (
            (Kind.from_key(key).group for key, found in self.traits.controllers.items() if found) if self.traits else ()
        )
        return name in self.teardown.finalizers or _FINALIZER_PREFIX.sub("", name).partition("/")[0] in served

    def owns(self, obj: Obj) -> bool:
        """Tell whether an object has owners, and all of them are of the add-on's own kinds."""
        return bool(owners_of(obj)) and all(self.defines(owner_ref(obj, owner).kind) for owner in owners_of(obj))

    def has_hook(self, job: Obj) -> bool:
        """Tell whether a hook Job comes from the add-on's chart, by its name and by its image or chart label."""
        is_labelled = labels_of(job).get("helm.sh/chart", "").rpartition("-")[0] == self.chart.name
        is_its = is_labelled or self.is_controller(job) or runs_image(job, self.chart.versioned_image or self.name)
        return is_its and any(hook.matches(job) for hook in self.chart.hooks)

    def shares(self, install: str) -> bool:
        return any(bundle.shared and bundle.install == install for bundle in self.chart.bundles)

    def drain_stage(self, kind: Kind) -> int:
        return (
            self.teardown.drain_order.index(kind)
            if kind in self.teardown.drain_order
            else len(self.teardown.drain_order)
        )
