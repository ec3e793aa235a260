"""This module defines the plan: a list of installs, each split into the phases in which it is applied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.catalog import BUILT_IN, CATALOG, Catalog, serving
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, stored_kind
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, refs
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.rendered import Rendered
from gpu_lifecycle.model.settings import AddonSettings
from gpu_lifecycle.model.traits import Traits
from gpu_lifecycle.model.workloads import backends, selects
from gpu_lifecycle.teardown.order import CREATION_ORDER, Stage, stage_of

# What a pod can need in order to be admitted, to start or to reach the API server.
_PREREQUISITES = (
    *(kinds.RESOURCE_QUOTA, kinds.LIMIT_RANGE, kinds.PRIORITY_CLASS, kinds.RUNTIME_CLASS),
    *(kinds.SECRET, kinds.CONFIG_MAP, *kinds.RBAC, *kinds.STORAGE, kinds.STORAGE_CLASS),
    Kind("networking.k8s.io", "NetworkPolicy"),
)


def phase_of(obj: Obj, *, served_here: bool, from_user: bool) -> Stage:
    """Choose an object's phase.

    Users' `objects` come last, unless pods can need them. A chart's object of another's CRD is configuration.
    """
    kind = Kind.of(obj)
    stage = stage_of(kind)
    # Kubernetes deletes a token whose account does not exist yet.
    is_prerequisite = kind in _PREREQUISITES and obj.get("type") != "kubernetes.io/service-account-token"
    if stage in (Stage.CRDS, Stage.REGISTRATIONS) or is_prerequisite:
        return stage
    if served_here or from_user:
        return Stage.RESOURCES
    return stage if stage is Stage.WORKLOADS else Stage.CONFIGURATION


@dataclass
class Install:
    """An install is an add-on, or a subchart split out of one, with its objects sorted into phases."""

    name: str  # The capability: `nfd`, whichever chart brings it.
    addon: str  # The stack file's entry that brings it.
    version: str  # That add-on's, to which waivers, upgrade routes and the markers on objects refer.
    namespace: str
    settings: AddonSettings
    phases: dict[Stage, list[Obj]] = field(default_factory=lambda: {stage: [] for stage in CREATION_ORDER})
    users_objects: set[Ref] = field(default_factory=set)  # Those that the settings add to the chart's.
    traits: Traits | None = None  # None for a built-in add-on whose settings list no finalizer.
    after: list[str] = field(default_factory=list)  # All the installs that start before it.
    prefers_after: set[str] = field(default_factory=set)  # It starts after these too, unless one of them needs it.
    hooks: dict[str, list[Obj]] = field(default_factory=dict)  # By event, those that run, in their order.
    before_hooks: set[Ref] = field(default_factory=set)  # The chart's objects that its hooks need.
    all_hooks: set[Ref] = field(default_factory=set)  # What a hook has left stays, even once that hook is skipped.
    kept_crds: set[str] = field(default_factory=set)  # Those that another chart ships too, and says to keep.
    skipped_hooks: list[Ref] = field(default_factory=list)
    revisions: dict[str, str] = field(default_factory=dict)  # For `change` and `delete`: a digest that covers secrets.
    subchart_version: str = ""  # Set if it is split out of the add-on's chart.

    @property
    def own_version(self) -> str:
        """Return the version of the software that it runs, which is the one to show beside its name."""
        return self.subchart_version or self.version

    @property
    def entry(self) -> Entry:
        return Catalog({self.name: self.traits})[self.name] if self.traits else CATALOG[self.name]

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN

    @property
    def hook_objects(self) -> list[Obj]:
        return list({id(obj): obj for objects in self.hooks.values() for obj in objects}.values())

    @property
    def timeout(self) -> int:
        return self.settings.timeout or self.entry.timeout

    @property
    def objects(self) -> list[Obj]:
        return [obj for phase in CREATION_ORDER for obj in self.phases[phase]]

    @property
    def footprint(self) -> Footprint:
        chart_objects = [obj for phase in CREATION_ORDER if phase is not Stage.RESOURCES for obj in self.phases[phase]]
        return Footprint.of(self.name, self.namespace, chart_objects)

    @property
    def releases(self) -> list[Release]:
        return adopted_releases(self.addon, self.settings, self.namespace)

    def served_in(self, other: "Install") -> Ref | None:
        """Return one of the other install's objects whose kind this one defines, if there is any."""
        defined = {*map(stored_kind, self.phases[Stage.CRDS]), *self.entry.controller.runtime_kinds}
        return next((Ref.of(obj) for obj in (*other.objects, *other.hook_objects) if Kind.of(obj) in defined), None)

    def is_controlled_by(self, other: "Install") -> bool:
        """Tell whether the other install runs the controller of this one's CRDs."""
        keys = {key for keys in self.traits.controllers.values() for key in keys} if self.traits else set()
        return other is not self and not keys.isdisjoint(inventory(other.phases[Stage.WORKLOADS]))

    def claims_crd(self, crd: Obj) -> bool:
        """Tell whether an existing CRD that has no owner becomes the stack's."""
        return self.settings.adopt and not CATALOG.is_shared(group_of(crd), self.name)

    @property
    def convertible_crds(self) -> list[str]:
        return inventory(crd for crd in self.phases[Stage.CRDS] if len(crd["spec"]["versions"]) > 1)

    @property
    def recreating(self) -> list[str]:
        deployments = kinds.DEPLOYMENT.among(self.objects)
        return inventory(each for each in deployments if dig(each, "spec", "strategy", "type") == "Recreate")

    @property
    def idle_webhooks(self) -> list[Obj]:
        """Return the webhook configurations that lack a CA, with no rules. The pods that inject it may need them."""
        own = () if self.is_built_in else self.phases[Stage.REGISTRATIONS]
        return [
            {**obj, "webhooks": [{**hook, "rules": []} for hook in hooks]}
            for obj in own
            if (hooks := obj.get("webhooks")) and not all(dig(hook, "clientConfig", "caBundle") for hook in hooks)
        ]

    @property
    def by_products(self) -> list[str]:
        """List what other add-ons make for this chart's resources. What they make for `objects` is the user's."""
        rules = ((obj, serving(Kind.of(obj).group)) for obj in self.phases[Stage.CONFIGURATION])
        made = (entry.teardown.by_product.of(obj) for obj, entry in rules if entry and entry.teardown.by_product)
        return sorted(ref.key for ref in made if ref)


@dataclass(frozen=True)
class StackPlan:
    """A stack plan is all that a stack would apply, with the findings that came up while planning it."""

    installs: list[Install]  # In the order in which they start.
    namespaces: list[Obj]
    external: list[str]
    findings: list[Finding]
    renders: dict[str, Rendered] = field(default_factory=dict)

    @property
    def objects(self) -> list[Obj]:
        return [obj for install in self.installs for obj in install.objects]

    @property
    def versions(self) -> dict[str, str]:
        return {install.name: install.version for install in self.installs}

    @property
    def own_versions(self) -> dict[str, str]:
        return {install.name: install.own_version for install in self.installs}


def traits_input(installs: Iterable[Install]) -> dict[str, Obj]:
    """Return the property by which a resource stores these installs' traits. Built-in add-ons seldom have any."""
    traits = {install.name: install.traits.to_state() for install in installs if install.traits}
    return {"traits": traits} if traits else {}


def adopted_releases(addon: str, settings: AddonSettings, namespace: str) -> list[Release]:
    """Return the Helm releases whose objects the add-on takes over, its own first."""
    names = (settings.release or CATALOG[addon].chart.release, *CATALOG[addon].controller.runtime_releases)
    return [Release(namespace, name) for name in names] if settings.adopt else []


def is_plain(kind: Kind) -> bool:
    """Tell whether pulumi-kubernetes applies a kind. The others have providers that look at the live object."""
    return kinds.is_built_in(kind) and kind not in (kinds.CRD, kinds.NAMESPACE, *kinds.REGISTRATIONS)


def is_deleted_by_name(key: str) -> bool:
    kind = Ref.from_key(key).kind
    return is_plain(kind) and kind not in kinds.STORAGE


def inventory(objects: Iterable[Obj]) -> list[str]:
    return sorted(Ref.of(obj).key for obj in objects)


def aggregated_roles(objects: Iterable[Obj]) -> list[str]:
    return inventory(obj for obj in objects if "aggregationRule" in obj)


def serving_workloads(registration: Obj, objects: Sequence[Obj]) -> list[Ref]:
    """Return the Services that a webhook configuration or APIService calls, and the workloads behind them."""
    services = [service for service in kinds.SERVICE.among(objects) if Ref.of(service) in backends(registration)]
    workloads = [obj for obj in objects if any(selects(service, obj) for service in services)]
    return list(refs([*services, *workloads]))
