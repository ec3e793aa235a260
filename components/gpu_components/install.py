"""One component per install: its phases, the guards between them, and the edges that order both ways."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import pulumi

from gpu_components import resources
from gpu_components.apiservices import ApiServices
from gpu_components.context import INSTALL_TYPES, TYPE_PREFIX, BuildContext, Edges
from gpu_components.crds import Crds
from gpu_components.hooks import hook_inputs
from gpu_components.objects import Objects
from gpu_components.webhooks import Webhooks
from gpu_lifecycle.catalog.entry import Role
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.plan.installs import Install, aggregated_roles, inventory, serving_workloads, traits_input
from gpu_lifecycle.teardown.order import CREATION_ORDER, Stage, batches, drain_stage


class InstallComponent(pulumi.ComponentResource):
    """One install's objects and guards, declared in the reverse of the delete order.

    `first` is what must exist before any of it. `earlier` are the drains of the installs that must serve before this
    one's pods start.
    """

    by_role: ClassVar[dict[Role, type["InstallComponent"]]] = {}
    drain: pulumi.Resource
    ends: Edges  # What a later install waits for: the drain, and the guard of the hooks that follow it.
    version: pulumi.Output[str]
    namespace: pulumi.Output[str]

    def __init_subclass__(cls, role: Role) -> None:
        super().__init_subclass__()
        cls.by_role[role] = cls

    def __init__(self, install: Install, context: BuildContext, first: Edges, earlier: Edges) -> None:
        options = pulumi.ResourceOptions(
            parent=context.platform,
            protect=install.settings.protect or None,
            aliases=context.names.aliases(install.name),
        )
        self._own_name = context.names.of(install.name)
        super().__init__(TYPE_PREFIX + INSTALL_TYPES[install.entry.role], self._own_name, None, options)
        self._install, self._context, self._first, self._earlier = install, context, first, earlier
        self._traits = traits_input(
            each
            for each in context.installs
            if each is install or each.served_in(install) or each.is_controlled_by(install)
        )
        self._objects = Objects(install, context, self)
        self._declared: dict[Stage, list[pulumi.Resource]] = {}
        for stage in CREATION_ORDER:
            # Every leaf names all earlier stages: an edge to the last one alone does not hold on delete.
            self._declared[stage] = self._declare(stage, [each for done in self._declared.values() for each in done])
        self.ends = self._declared[Stage.DRAIN]
        self.drain = self.ends[0]
        self.version = self.ends[-1].urn.apply(lambda _: context.hidden(install.own_version))
        self.namespace = self.ends[-1].urn.apply(lambda _: install.namespace)
        self.register_outputs({"version": context.hidden(install.own_version), "namespace": install.namespace})

    def _declare(self, stage: Stage, after: Edges) -> list[pulumi.Resource]:
        install, shared = self._install, {"install": self._install.name, "kinds": self._context.preflight.kinds}
        checking = {**shared, "stateId": self._context.preflight.stateId}
        match stage:
            case Stage.RESIDUE_CHECK:
                releases = [[each.namespace, each.name] for each in install.releases]
                keys = sorted({*inventory(install.objects), *inventory(install.hook_objects)})
                adopting = {"adopting": {"releases": releases, "objects": keys}} if releases else {}
                leftovers = {"aggregatedRoles": aggregated_roles(install.objects), "byProducts": install.by_products}
                products = {"hasProducts": True} if install.hooks or not install.is_built_in else {}
                return self._guard(resources.ResidueCheck, self._first, **shared, **leftovers, **adopting, **products)
            case Stage.CRDS:
                return self._crds(after)
            case Stage.CONFIGURATION:
                # The exception, as it saves a tenth of the state: this order matters only when the whole install goes.
                return self._configuration([each for each in after if each not in self._declared[Stage.CRDS][:-1]])
            case Stage.REAPER:
                inputs: dict[str, Any] = {"footprint": install.footprint.to_state(), "recreating": install.recreating}
                if idle := [self._context.manifest(obj, install) for obj in install.idle_webhooks]:
                    inputs["idleWebhooks"] = idle
                return self._guard(
                    resources.WebhookReaper, [*after, *self._earlier], **inputs, adopt=install.settings.adopt
                )
            case Stage.WORKLOADS:
                checked = self._in_use_check(checking)
                return [self._objects.add(obj, [*after, checked]) for obj in install.phases[stage]]
            case Stage.REGISTRATIONS:
                return self._registrations(after)
            case Stage.RESOURCES:
                return self._resources(install.phases[stage], after)
            case Stage.DRAIN:
                keys = inventory(install.objects)
                drain = self._guard(resources.FinalizerDrain, [*after, self._check], **checking, inventory=keys)
                return [*drain, *self._hooks(resources.PostHooks, "post", [*after, *drain])]
        return []  # The other stages are the whole stack's.

    def _guard(self, guard: type[resources.Dynamic], after: Edges, **inputs: Any) -> list[pulumi.Resource]:
        inputs |= {"site": self._context.preflight.site, "timeout": self._install.timeout, **self._traits}
        # Deleting first lets a replacement inherit what the old copy has recorded.
        options = pulumi.ResourceOptions(parent=self, depends_on=list(after), delete_before_replace=True)
        return [guard(self._own_name, inputs, options)]

    def _hooks(self, guard: type[resources.Dynamic], moment: str, after: Edges) -> list[pulumi.Resource]:
        install, context = self._install, self._context
        if not install.hooks:
            return []
        inputs = hook_inputs(install, moment, context.actions.get(install.name, "install"), context.secrets)
        return self._guard(guard, after, install=install.name, kinds=context.preflight.kinds, **inputs)

    def _in_use_check(self, inputs: dict[str, Any]) -> pulumi.Input[pulumi.Resource]:
        """This guard must be both created and deleted before the workloads, which no edge can say.

        Pulumi deletes in layers, the deepest first, and an empty parent in the workloads' layer puts the guard one
        deeper. The workloads wait for it through the result, which is only the reaper, and so adds no edge.
        """
        (reaper,) = self._declared[Stage.REAPER]
        beside_workloads = pulumi.ResourceOptions(parent=self, depends_on=[reaper])
        layer = pulumi.ComponentResource(TYPE_PREFIX + "Layer", self._own_name, None, beside_workloads)
        layer.register_outputs({})
        options = pulumi.ResourceOptions(parent=layer, delete_before_replace=True)
        self._check = resources.InUseCheck(
            self._own_name, {**inputs, **self._traits, "site": self._context.preflight.site}, options
        )

        async def once_created() -> pulumi.Resource:
            await self._check.urn.future()
            return reaper

        return pulumi.Output.from_input(once_created())

    def _crds(self, after: Edges) -> list[pulumi.Resource]:
        """Declare the CRDs. The smallest depends on all the others, so later stages need an edge to it alone."""
        crds = sorted(self._install.phases[Stage.CRDS], key=lambda crd: -len(json.dumps(crd)))
        if not crds:
            return []
        group = Crds(self._install, self._context, self)
        made = [group.add(crd, after) for crd in crds[:-1]]
        return [*made, group.add(crds[-1], [*after, *made])]

    def _configuration(self, after: Edges) -> list[pulumi.Resource]:
        """Pre-install hooks come before the chart's objects, and after the user's, such as a pull Secret or a quota."""
        install, objects = self._install, self._install.phases[Stage.CONFIGURATION]
        early = install.users_objects | install.before_hooks if install.hooks else set()
        first = self._objects_in_order([obj for obj in objects if Ref.of(obj) in early], after)
        crds = self._declared[Stage.CRDS]
        hooks = self._hooks(resources.PreHooks, "pre", [*after, *crds, *first, *self._earlier])
        rest = self._objects_in_order([obj for obj in objects if Ref.of(obj) not in early], [*after, *hooks])
        return [*first, *hooks, *rest]

    def _objects_in_order(self, objects: Sequence[Obj], after: Edges) -> list[pulumi.Resource]:
        built_in = [obj for obj in objects if kinds.is_built_in(Kind.of(obj))]
        made = {Ref.of(obj): self._objects.add(obj, after) for obj in built_in if "aggregationRule" not in obj}
        custom = self._resources(
            [obj for obj in objects if not kinds.is_built_in(Kind.of(obj))], [*after, *self._earlier]
        )
        # Deleted before its member roles, or Kubernetes would write it again when they go.
        roles = [resource for ref, resource in made.items() if ref.kind == kinds.CLUSTER_ROLE]
        aggregated = [self._objects.add(obj, [*after, *roles]) for obj in built_in if "aggregationRule" in obj]
        return [*made.values(), *custom, *aggregated]

    @cached_property
    def _webhooks(self) -> Webhooks:
        return Webhooks(self._install, self._context, self)

    @cached_property
    def _api_services(self) -> ApiServices:
        return ApiServices(self._install, self._context, self)

    def _registrations(self, after: Edges) -> list[pulumi.Resource]:
        workloads = dict(
            zip(map(Ref.of, self._install.phases[Stage.WORKLOADS]), self._declared[Stage.WORKLOADS], strict=True)
        )
        made = []
        for obj in self._install.phases[Stage.REGISTRATIONS]:
            group = self._api_services if Kind.of(obj) == kinds.API_SERVICE else self._webhooks
            backends = serving_workloads(obj, self._install.phases[Stage.WORKLOADS])
            made.append(group.add(obj, after, [workloads[ref] for ref in backends]))
        return made

    def _resources(self, objects: Sequence[Obj], after: Edges) -> list[pulumi.Resource]:
        """In the reverse of the drain's order, so that dropping several at once cannot deadlock."""
        made: list[pulumi.Resource] = []
        for batch in reversed(batches(objects, drain_stage)):
            made += [self._objects.add(obj, [*after, *made]) for obj in batch]
        return made


def build_installs(
    installs: Sequence[Install], context: BuildContext, first: Edges, others: Edges
) -> dict[str, InstallComponent]:
    """Each starts after those that the plan puts first, and after `others`: the ends of the platforms it needs."""
    built: dict[str, InstallComponent] = {}
    for install in installs:
        earlier = [end for name in install.after for end in built[name].ends]
        built[install.name] = InstallComponent.by_role[install.entry.role](install, context, first, [*others, *earlier])
    return built
