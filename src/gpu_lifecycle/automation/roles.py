"""This module builds a pipeline's RBAC roles, one to plan and one to apply. The catalog gives their API groups."""

from collections.abc import Iterable

import yaml

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj

ROLES = {
    "read": "It can run plan, plan --drift, plan --destroy, doctor, fleet status and fleet soak, and writes nothing.\n"
    "It can read Secrets: RBAC has no way to grant only their metadata.",
    "apply": "It can run up and destroy. It creates roles and privileged pods, so guard it as you guard cluster-admin.",
}
ACCOUNT_NAMESPACE = "kube-system"
# By name, since `*` would take in exec, attach and proxy, for which `get` is enough.
_CORE = (
    "configmaps",
    "endpoints",
    "limitranges",
    "namespaces",
    "persistentvolumeclaims",
    "pods",
    "resourcequotas",
    "secrets",
    "serviceaccounts",
    "services",
)
_CHART_OPTIONS = ("monitoring.coreos.com",)  # Most charts can add a ServiceMonitor.


def _rule(groups: Iterable[str], resources: Iterable[str], *verbs: str) -> Obj:
    return {"apiGroups": sorted(groups), "resources": list(resources), "verbs": list(verbs)}


def _rules(role: str, more_groups: Iterable[str]) -> list[Obj]:
    add_ons = {
        group
        for entry in CATALOG.values()
        for group in (*entry.controller.crd_groups, *entry.controller.shared_crd_groups)
    }
    # Whoever may approve a certificate request can become anyone.
    groups = {*kinds.BUILT_IN_GROUPS, *add_ons, *_CHART_OPTIONS, *more_groups} - {"", "certificates.k8s.io"}
    verbs = ["get"] if role == "read" else ["get", "watch", "create", "update", "patch", "delete"]
    rules = [
        _rule(["*"], ["*"], "list"),  # Before a namespace goes, everything in it is looked at.
        _rule([""], _CORE, *verbs),
        _rule(groups, ["*"], *verbs),
        _rule([""], ["events", "nodes", "persistentvolumes"], "get", "watch"),
    ]
    if role == "apply":
        rules += [
            _rule([""], ["nodes", "nodes/status"], "patch"),
            _rule([""], ["persistentvolumes"], "create", "patch"),
            _rule([kinds.ROLE.group], ["roles", "clusterroles"], "bind", "escalate"),
        ]
    return rules


def role_objects(role: str, more_groups: Iterable[str] = ()) -> list[Obj]:
    name = f"gpu-lifecycle-{role}"
    return [
        kinds.SERVICE_ACCOUNT.new(name, ACCOUNT_NAMESPACE),
        kinds.CLUSTER_ROLE.new(name, rules=_rules(role, more_groups)),
        kinds.CLUSTER_ROLE_BINDING.new(
            name,
            roleRef={"apiGroup": kinds.CLUSTER_ROLE.group, "kind": kinds.CLUSTER_ROLE.name, "name": name},
            subjects=[{"kind": kinds.SERVICE_ACCOUNT.name, "name": name, "namespace": ACCOUNT_NAMESPACE}],
        ),
    ]


def role_text(role: str, more_groups: Iterable[str] = ()) -> str:
    about = f"An account for gpu-lifecycle, from `gpu-lifecycle rbac {role}`.\n{ROLES[role]}"
    header = "".join(f"# {line}\n" for line in about.splitlines())
    return header + yaml.safe_dump_all(role_objects(role, more_groups), sort_keys=False)
