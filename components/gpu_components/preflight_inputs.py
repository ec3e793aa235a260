"""What the program tells Preflight. `plan` is for its check alone, and the rest stays in state."""

from typing import Any

import pulumi

from gpu_components.groups import with_provider_hints
from gpu_lifecycle.install.planned_pods import pod_makers
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, Ref, labels_of, name_of
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.model.packing import digest, pack
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.plan.installs import aggregated_roles, inventory, is_plain
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.plan.stamps import flattened
from gpu_lifecycle.program.prepare import Prepared


def preflight_inputs(prepared: Prepared, settings: StackSettings, secrets: Secrets, *, protect: bool) -> dict[str, Any]:
    plan, endpoint = prepared.plan, prepared.endpoint.to_state()
    placed = [*((obj, "") for obj in plan.namespaces), *((obj, i.name) for i in plan.installs for obj in i.objects)]
    waivers = filter(None, (allowance.waiver(plan.versions) for allowance in settings.allow))
    applied = [
        _as_applied(obj, prepared.target.stack, install)
        for obj, install in placed
        if install and Kind.of(obj) != kinds.CRD
    ]
    changing = [obj for obj in applied if Ref.of(obj) in prepared.changing and is_plain(Kind.of(obj))]
    secret_digests = {Ref.of(obj).key: digest(values) for obj in applied if (values := secrets.values_in(obj))}
    with_secrets = [obj for obj in applied if Ref.of(obj).key in secret_digests or Kind.of(obj) == kinds.SECRET]
    # The reaper makes way for these, as their webhooks must go first.
    reapers = {key for install in plan.installs for key in install.footprint.selectors}
    return {
        # Encrypted, as the digest of a weak secret could be guessed.
        **({"secretDigests": pulumi.Output.secret(pack(secret_digests))} if secret_digests else {}),
        "site": prepared.target.to_state(),
        "endpoint": pulumi.Output.secret(endpoint) if "@" in prepared.endpoint.proxy else endpoint,
        "stateId": "",
        "kinds": [],
        "revivals": {},
        "inventory": inventory(plan.objects),
        "aggregatedRoles": aggregated_roles(plan.objects),
        "charts": {
            name: {"version": each.version, "defaults": pack(flattened(each.defaults))}
            for name, each in plan.renders.items()
            if each.defaults
        },
        "plan": {
            "isPreview": pulumi.runtime.is_dry_run(),
            "overridden": {name: list(flattened(each.given)) for name, each in plan.renders.items()},
            "adopting": {i.name: [[each.namespace, each.name] for each in i.releases] for i in plan.installs},
            "objects": [{**Ref.of(obj).to_json(), "install": install} for obj, install in placed],
            "definedKinds": [
                *(stored_kind(crd).key for crd in kinds.CRD.among(plan.objects)),
                *(kind.key for install in plan.installs for kind in install.entry.runtime_kinds),
            ],
            "privilegedNamespaces": [
                name_of(n) for n in plan.namespaces if labels_of(n).get(ENFORCE_LABEL) == "privileged"
            ],
            "changing": _sealed(changing),
            "podMakers": _sealed(
                [
                    _as_applied(obj, prepared.target.stack, install.name)
                    for install in plan.installs
                    for obj in pod_makers(install)
                    if Ref.of(obj) in prepared.pending
                ]
            ),
            "withSecrets": _sealed(with_secrets),
            "outgrown": {ref.key: uid for ref, uid in prepared.outgrown.items() if ref.key not in reapers},
            "external": plan.external,
            "protected": [install.name for install in plan.installs if protect or install.settings.protect],
            "waivers": [[waiver.id, waiver.addon] for waiver in waivers],
            "findings": [finding.to_json() for finding in plan.findings],
        },
    }


def _as_applied(obj: Obj, stack: str, install: str) -> Obj:
    return marked(with_provider_hints(obj) if is_plain(Kind.of(obj)) else obj, stack, install)


def _sealed(objects: list[Obj]) -> pulumi.Input[str]:
    return pulumi.Output.secret(pack(objects)) if objects else pack([])
