"""The component that stands for one cluster's whole GPU stack."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pulumi

from gpu_components import resources
from gpu_components.context import TYPE_PREFIX, BuildContext
from gpu_components.installs import InstallComponent, build_installs
from gpu_components.preflight_inputs import preflight_inputs
from gpu_lifecycle.cluster.credential_helper import provider_kubeconfig
from gpu_lifecycle.cluster.credentials import Endpoint
from gpu_lifecycle.install.address import address_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.objects import Kind, Ref, annotations_of, name_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, stack_id
from gpu_lifecycle.model.packing import digest, pack
from gpu_lifecycle.model.progress import configure_logging
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.ordering.rules import POLICY_WAIVERS, VIOLATION
from gpu_lifecycle.plan.installs import inventory, is_plain
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.prepare import Prepared, prepare
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.toolchain.tools import PROVIDER


class GpuPlatform(pulumi.ComponentResource):
    """Installs the add-ons in `settings`, and removes them again in a safe order. One per Pulumi stack.

    `secrets` are the values in `settings` that must be encrypted wherever a chart renders them. `root` is the
    folder that paths in `settings` are relative to; by default the Pulumi project's.
    """

    installs: dict[str, InstallComponent]

    def __init__(
        self,
        name: str,
        settings: StackSettings,
        *,
        secrets: Iterable[str] = (),
        root: Path | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        configure_logging()
        project, known_secrets = Project.around(Path.cwd()), Secrets(secrets)
        stack = stack_id(pulumi.get_project(), pulumi.get_stack())
        prepared = prepare(settings, stack, root or project.root, known_secrets)
        super().__init__(TYPE_PREFIX + "Platform", name, None, opts)
        with _without_stack_traces():
            self._declare(prepared, settings, known_secrets, project.virtualenv)
        self.register_outputs({"clusterUid": prepared.target.cluster_uid, "addons": prepared.plan.versions})

    def _declare(self, prepared: Prepared, settings: StackSettings, secrets: Secrets, virtualenv: str) -> None:
        plan = prepared.plan
        inputs = preflight_inputs(prepared, settings, secrets, protect=bool(self._protect))
        preflight = resources.Preflight("preflight", inputs, self._after([]))
        identity = {"site": preflight.site, "stateId": preflight.stateId, "kinds": preflight.kinds}
        first: list[pulumi.Resource] = (
            [resources.StackLease("lease", identity, self._after([]))] if plan.objects else []
        )
        namespaces = {
            name_of(obj): resources.Namespace(
                name_of(obj), {"site": preflight.site, "manifest": obj}, self._after(first)
            )
            for obj in plan.namespaces
        }
        provider = self._bound_provider(preflight, prepared, virtualenv)
        context = BuildContext(
            prepared.target.stack, self, preflight, provider, namespaces, secrets, prepared.served_versions
        )
        self.installs = build_installs(plan.installs, context, [*first, *namespaces.values()])
        self._bracket(preflight, prepared, settings, [*namespaces.values()])

    def _after(self, edges: list[pulumi.Resource]) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=edges)

    def _bound_provider(
        self, preflight: resources.Preflight, prepared: Prepared, virtualenv: str
    ) -> pulumi.ProviderResource:
        # From Preflight's outputs, so that a run which skips its check (--target) keeps the bound cluster.
        def kubeconfig(stored: list[Any]) -> str:
            return provider_kubeconfig(
                ClusterTarget.model_validate(stored[0]), Endpoint.model_validate(stored[1]), virtualenv
            )

        settings = {
            "kubeconfig": pulumi.Output.all(preflight.site, preflight.endpoint).apply(kubeconfig),
            "clusterIdentifier": preflight.site["clusterUid"],
            "enableConfigMapMutable": "true",
            "enableSecretMutable": "true",
            "enableServerSideApply": "true",
            "deleteUnreachable": "false",
            "skipUpdateUnreachable": "false",
            # Adoption, and a run after a kill, create what exists. Only from 4.29 does the plugin need to be told.
            "upsertExistingObjects": "true",
        }
        # The SDK's class would ask for the plugin of the SDK's own version, which is the user's to choose.
        pinned = pulumi.ResourceOptions(parent=self, depends_on=[preflight], version=PROVIDER.version)
        return pulumi.ProviderResource("kubernetes", "cluster", settings, pinned)

    def _bracket(
        self,
        preflight: resources.Preflight,
        prepared: Prepared,
        settings: StackSettings,
        namespaces: list[pulumi.Resource],
    ) -> None:
        plan = prepared.plan
        after = self._after([*namespaces, *(component.drain for component in self.installs.values())])
        gate = {
            "site": preflight.site,
            "stateId": preflight.stateId,
            "kinds": preflight.kinds,
            "address": address_of(prepared.endpoint),
            "inventory": inventory(plan.objects),
            "timeout": max((install.timeout for install in plan.installs), default=60),
        }
        # For the policy pack, which sees no stack file. A destroy never reads them.
        if waived := [each.addon for each in settings.allow if each.id == VIOLATION and each.waiver(plan.versions)]:
            gate[POLICY_WAIVERS] = waived
        # With --skip-preview, Pulumi deletes all that no protected resource depends on.
        protect = pulumi.ResourceOptions(protect=any(install.settings.protect for install in plan.installs) or None)
        resources.TeardownGate("gate", gate, pulumi.ResourceOptions.merge(after, protect))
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
        readiness = {"site": preflight.site, "installs": installs, "revision": digest(public), "digests": pack(plain)}
        quietly = pulumi.ResourceOptions(hide_diffs=["digests"], delete_before_replace=True)
        resources.Readiness("readiness", readiness, pulumi.ResourceOptions.merge(after, quietly))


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
