"""What the program tells Preflight. `plan` is for its check alone, and the rest stays in state."""

from dataclasses import dataclass
from typing import Any

import pulumi

from gpu_components.inputs import hidden
from gpu_components.objects import with_provider_hints
from gpu_components.planning import Planned
from gpu_lifecycle.install.drift import edit_marker
from gpu_lifecycle.install.planned_pods import pod_makers
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, Ref, labels_of, name_of
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.model.packing import digest, pack
from gpu_lifecycle.plan.installs import aggregated_roles, inventory, is_plain, traits_input
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL
from gpu_lifecycle.plan.stamps import flattened
from gpu_lifecycle.program.prepare import Prepared


@dataclass(frozen=True)
class Options:
    """The resource options of a platform that its checks go by."""

    protect: bool
    retain_on_delete: bool
    provider_urn: str  # For the policy pack, which tells clusters apart by it.


def preflight_inputs(planned: Planned, options: Options) -> dict[str, Any]:
    prepared, settings, secrets = planned.prepared, planned.settings, planned.arguments.secrets
    plan, marker = prepared.plan, prepared.found_marker or planned.arguments.marker
    placed = [*((obj, "") for obj in plan.namespaces), *((obj, i.name) for i in plan.installs for obj in i.objects)]
    hooks = [(obj, install.name) for install in plan.installs for obj in install.hook_objects]
    waivers = filter(None, (allowance.waiver(plan.versions) for allowance in settings.allow))
    applied = [_as_applied(obj, marker, install) for obj, install in placed if install and Kind.of(obj) != kinds.CRD]
    changing = [obj for obj in applied if Ref.of(obj) in prepared.changing and is_plain(Kind.of(obj))]
    secret_digests = {Ref.of(obj).key: digest(values) for obj in applied if (values := secrets.values_in(obj))}
    with_secrets = [obj for obj in applied if Ref.of(obj).key in secret_digests or Kind.of(obj) == kinds.SECRET]
    # The reaper makes way for these, as their webhooks must go first.
    reapers = {key for install in plan.installs for key in install.footprint.selectors}
    charts = {
        name: {"version": each.version, "defaults": pack(flattened(each.defaults))}
        for name, each in plan.renders.items()
        if each.defaults
    }
    earlier = [each.prepared.plan for each in planned.earlier]
    is_unchangeable = options.protect or options.retain_on_delete
    return {
        # Encrypted, as the digest of a weak secret could be guessed.
        **({"secretDigests": pulumi.Output.secret(pack(secret_digests))} if secret_digests else {}),
        **_binding(planned),
        **({"provider": options.provider_urn} if options.provider_urn else {}),
        **({"retains": True} if options.retain_on_delete else {}),
        **traits_input(plan.installs),
        "stateId": "",
        "kinds": [],
        "revivals": {},
        "inventory": inventory(plan.objects),
        "aggregatedRoles": aggregated_roles(plan.objects),
        "charts": hidden(charts, secrets),
        "plan": {
            "isPreview": pulumi.runtime.is_dry_run(),
            "deferral": bool(planned.unknown),
            "foundMarker": prepared.found_marker,
            "component": planned.arguments.name,
            "comingNamespaces": [name_of(namespace) for each in earlier for namespace in each.namespaces],
            "overridden": {name: list(flattened(each.given)) for name, each in plan.renders.items()},
            "adopting": {i.name: [[each.namespace, each.name] for each in i.releases] for i in plan.installs},
            "objects": [{**Ref.of(obj).to_json(), "install": install} for obj, install in (*hooks, *placed)],
            "spared": sorted(ref.key for install in plan.installs for ref in install.all_hooks),
            "definedKinds": [
                *(stored_kind(crd).key for each in (plan, *earlier) for crd in kinds.CRD.among(each.objects)),
                *(kind.key for install in plan.installs for kind in install.entry.controller.runtime_kinds),
            ],
            "privilegedNamespaces": [
                name_of(n) for n in plan.namespaces if labels_of(n).get(ENFORCE_LABEL) == "privileged"
            ],
            "changing": _sealed(changing),
            "podMakers": _sealed(
                [
                    _as_applied(obj, marker, install.name)
                    for install in plan.installs
                    for obj in pod_makers(install)
                    if Ref.of(obj) in prepared.pending
                ]
            ),
            "withSecrets": _sealed(with_secrets),
            "outgrown": {ref.key: uid for ref, uid in prepared.outgrown.items() if ref.key not in reapers},
            "recreated": [ref.key for ref in prepared.outgrown],
            "external": plan.external,
            "protected": [install.name for install in plan.installs if is_unchangeable or install.settings.protect],
            "waivers": [[waiver.id, waiver.addon, waiver.change] for waiver in waivers],
            "findings": [finding.to_json() for finding in plan.findings],
            "drift": _drift(prepared, marker),
        },
    }


def _drift(prepared: Prepared, marker: str) -> dict[str, Any]:
    # pulumi-kubernetes replaces an object that cannot be restored in place.
    plain = [e for e in prepared.edited if e.install and is_plain(e.ref.kind) and not e.as_change.is_outgrown]
    return {
        "markers": [edit_marker(each.live) for each in prepared.edited],
        "fieldMarkers": [marker for each in prepared.edited for marker in each.field_markers],
        "keys": [each.ref.key for each in prepared.edited],
        "plain": _sealed([_as_applied(each.planned, marker, each.install) for each in plain]),
        "findings": [finding.to_json() for finding in prepared.restoration_findings],
        "warnings": [finding.to_json() for finding in prepared.drift_warnings],
    }


def _binding(planned: Planned) -> dict[str, Any]:
    """Say which cluster the platform is on. The keys that are empty here are filled by Preflight's check."""
    target, endpoint, sources = planned.prepared.target, planned.prepared.endpoint, planned.arguments.sources
    inputs = {"marker": planned.arguments.marker, "firstCluster": "", "formerClusters": []}
    if target is None or endpoint is None:
        return inputs | dict.fromkeys(("site", "endpoint", "clusterUid", "origins"), pulumi.UNKNOWN)
    site = target.model_copy(update={"delete_unreachable": any(each.delete_unreachable for each in sources)}).to_state()
    is_secret = target.connection.text or any(each.is_secret for each in sources)
    return inputs | {
        "site": pulumi.Output.secret(site) if is_secret else site,
        "endpoint": pulumi.Output.secret(endpoint.to_state()) if "@" in endpoint.proxy else endpoint.to_state(),
        "clusterUid": target.cluster_uid,
        "origins": {makers: made for each in sources for makers, made in each.origin.items()},
    }


def _as_applied(obj: Obj, stack: str, install: str) -> Obj:
    return marked(with_provider_hints(obj) if is_plain(Kind.of(obj)) else obj, stack, install)


def _sealed(objects: list[Obj]) -> pulumi.Input[str]:
    return pulumi.Output.secret(pack(objects)) if objects else pack([])
