"""A platform's resources, declared in the order of their creation. They are deleted in the reverse.

Preflight -> StackLease -> namespaces -> the installs, in their order -> TeardownGate and Readiness
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pulumi

from gpu_components import resources
from gpu_components.context import BuildContext, Edges, Names
from gpu_components.inputs import hidden
from gpu_components.install import InstallComponent, build_installs
from gpu_components.planning import Planned
from gpu_components.preflight_inputs import Options, preflight_inputs
from gpu_components.siblings import Siblings
from gpu_components.transforms import keep_options_through_transforms
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.credential_helper import provider_kubeconfig
from gpu_lifecycle.cluster.credentials import Endpoint
from gpu_lifecycle.install.address import address_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.objects import Kind, Ref, annotations_of, name_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST
from gpu_lifecycle.model.packing import digest, pack
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.ordering.rules import POLICY_WAIVERS, VIOLATION
from gpu_lifecycle.plan.installs import inventory, is_plain, traits_input
from gpu_lifecycle.toolchain.tools import PROVIDER


@dataclass(frozen=True)
class Placement:
    """Where a platform's resources stand in the program."""

    platform: pulumi.Resource
    names: Names
    options: Options
    needs: Edges = ()  # The resources that its arguments come from.
    earlier: Edges = ()  # The drains of the platforms on its cluster that it depends on.

    def after(self, name: str, edges: pulumi.Input[Edges], **more: Any) -> pulumi.ResourceOptions:
        aliases = self.names.aliases(name)
        return pulumi.ResourceOptions(parent=self.platform, depends_on=edges, aliases=aliases, **more)


class PlatformGraph:
    """Making one declares all of a platform's resources."""

    def __init__(self, planned: Planned, place: Placement, siblings: Siblings) -> None:
        self.planned, self._place, self._plan = planned, place, planned.prepared.plan
        keep_options_through_transforms()
        with _without_stack_traces():
            self._preflight = self._declare_preflight()
            checked = siblings.checks_of_all(place.platform, self._preflight)
            first = [self._lease(checked)] if self._plan.installs else []
            namespaces = self._namespaces(first)
            self.installs: dict[str, InstallComponent] = build_installs(
                self._plan.installs, self._context(namespaces), [*first, *namespaces.values()], place.earlier
            )
            last = [*namespaces.values(), *(end for component in self.installs.values() for end in component.ends)]
            self.gate, self.readiness = self._gate(last), self._readiness(last)

    def _lease(self, after: pulumi.Input[Edges]) -> pulumi.Resource:
        """It has no `history` until a version changes, so a stack from before there was one shows no diff."""
        history, secrets = self.planned.prepared.history, self.planned.arguments.secrets
        inputs = {**self._identity, **({"history": hidden(history, secrets)} if history else {})}
        return self._guard(resources.StackLease, "lease", inputs, after)

    def _declare_preflight(self) -> resources.Preflight:
        place, names = self._place, self._place.names
        inputs = preflight_inputs(self.planned, place.options) | ({"hasPrefix": True} if names.prefix else {})
        options = place.after("preflight", list(place.needs))
        if names.spare_prefix:  # So that its check meets what state holds under those names, and refuses.
            options.aliases = [pulumi.Alias(name=f"{names.spare_prefix}preflight")]
        return resources.Preflight(names.of("preflight"), inputs, options)

    @property
    def _identity(self) -> dict[str, Any]:
        return {"stateId": self._preflight.stateId, "kinds": self._preflight.kinds}

    def _guard(
        self,
        guard: type[resources.Dynamic],
        name: str,
        inputs: dict[str, Any],
        edges: pulumi.Input[Edges],
        **options: Any,
    ) -> pulumi.Resource:
        inputs = {"site": self._preflight.site, **inputs}
        return guard(self._place.names.of(name), inputs, self._place.after(name, edges, **options))

    def _namespaces(self, first: Edges) -> dict[str, pulumi.Resource]:
        secrets = self.planned.arguments.secrets
        return {
            name_of(obj): self._guard(
                resources.Namespace, name_of(obj), {"manifest": secrets.seal(obj, pulumi.Output.secret)}, first
            )
            for obj in self._plan.namespaces
        }

    def _context(self, namespaces: dict[str, pulumi.Resource]) -> BuildContext:
        preflight, planned = self._preflight, self.planned
        return BuildContext(
            # A targeted run can leave Preflight as an earlier release stored it, with `site` alone.
            preflight.marker.apply(lambda marker: marker or preflight.site["stack"]),
            self._place.names,
            self._place.platform,
            preflight,
            self._bound_provider(),
            namespaces,
            planned.arguments.secrets,
            planned.prepared.served_versions,
            self._plan.installs,
            {*CATALOG, *self._plan.versions, *planned.prepared.live_installs},
            planned.prepared.actions,
            has_placeholders=bool(planned.unknown),
        )

    def _bound_provider(self) -> pulumi.ProviderResource:
        """The platform has a provider of its own, whose credential helper refuses any cluster but the bound one."""
        preflight, virtualenv = self._preflight, self.planned.arguments.project.virtualenv

        # From Preflight's outputs, so that a run which skips its check (--target) keeps the bound cluster.
        def kubeconfig(stored: list[Any]) -> str:
            return provider_kubeconfig(
                ClusterTarget.model_validate(stored[0]), Endpoint.model_validate(stored[1]), virtualenv
            )

        settings = {
            "kubeconfig": pulumi.Output.all(preflight.site, preflight.endpoint).apply(kubeconfig),
            "clusterIdentifier": preflight.firstCluster.apply(lambda uid: uid or preflight.site["clusterUid"]),
            "enableConfigMapMutable": "true",
            "enableSecretMutable": "true",
            "enableServerSideApply": "true",
            "skipUpdateUnreachable": "false",
            # Adoption, and a run after a kill, create what exists. Only from 4.29 does the plugin need to be told.
            "upsertExistingObjects": "true",
        }
        # Left unset, the plugin goes by PULUMI_K8S_DELETE_UNREACHABLE on the day of the destroy.
        if any(source.delete_unreachable for source in self.planned.arguments.sources):
            settings["deleteUnreachable"] = "true"
        # The SDK's class would ask for the plugin of the SDK's own version, which is the user's to choose.
        pinned = self._place.after("cluster", [preflight], version=PROVIDER.version)
        return pulumi.ProviderResource("kubernetes", self._place.names.of("cluster"), settings, pinned)

    def _gate(self, after: Edges) -> pulumi.Resource:
        plan, endpoint = self._plan, self.planned.prepared.endpoint
        gate = {
            **self._identity,
            **traits_input(plan.installs),
            "address": address_of(endpoint) if endpoint else pulumi.UNKNOWN,
            "inventory": inventory(plan.objects),
            "timeout": max((install.timeout for install in plan.installs), default=60),
        }
        # For the policy pack, which sees no stack file. A destroy never reads them.
        allowed = self.planned.settings.allow
        if waived := [each.addon for each in allowed if each.id == VIOLATION and each.waiver(plan.versions)]:
            gate[POLICY_WAIVERS] = waived
        # With --skip-preview, Pulumi deletes all that no protected resource depends on.
        protect = any(install.settings.protect for install in plan.installs) or None
        return self._guard(resources.TeardownGate, "gate", gate, after, protect=protect)

    def _readiness(self, after: Edges) -> pulumi.Resource:
        plan = self._plan
        installs = [
            {
                "name": install.name,
                "timeout": install.timeout,
                "inventory": inventory(install.objects),
                "convertible": install.convertible_crds,
            }
            for install in plan.installs
        ]
        # A CRD counts by its storage version, which Readiness migrates to.
        public = [
            stored_kind(obj).api_version if Ref.of(obj).kind == kinds.CRD else annotations_of(obj)[CONTENT_DIGEST]
            for obj in plan.objects
        ]
        plain = {Ref.of(o).key: annotations_of(o)[CONTENT_DIGEST] for o in plan.objects if is_plain(Kind.of(o))}
        inputs = {"installs": installs, "revision": digest(public), "digests": pack(plain)}
        options = {"hide_diffs": ["digests"], "delete_before_replace": True}
        return self._guard(resources.Readiness, "readiness", inputs, after, **options)

    @property
    def outputs(self) -> dict[str, Any]:
        target = self.planned.prepared.target
        return {
            "clusterUid": target.cluster_uid if target else pulumi.UNKNOWN,
            "addons": hidden(self._plan.own_versions, self.planned.arguments.secrets),
            "namespaces": {install.name: install.namespace for install in self._plan.installs},
        }


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """Pulumi stores the call stack of each resource. Ours say nothing, and would be a sixth of every checkpoint."""
    earlier = getattr(sys, "tracebacklimit", None)
    sys.tracebacklimit = 1
    try:
        yield
    finally:
        if earlier is None:
            del sys.tracebacklimit
        else:
            sys.tracebacklimit = earlier
