"""Priority classes that a cluster admits only where a ResourceQuota selects them, as GKE does the critical ones."""

from collections.abc import Iterable, Sequence
from itertools import islice

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.dry_runs import refusal_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, dig, is_terminating, name_of, namespace_of
from gpu_lifecycle.model.workloads import matches

BARRED = "insufficient quota to match these scopes"
_SCOPE = "PriorityClass"
_MOST_PROBES = 3
# It asks for no rights and few resources, so that little else can refuse it.
_PLAIN_CONTAINER = {
    "name": "probe",
    "image": "registry.k8s.io/pause:3.10",
    "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}},
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


def quota_for(namespace: str, classes: Sequence[str]) -> Obj:
    scope = {"scopeName": _SCOPE, "operator": "In", "values": list(classes)}
    spec = {"hard": {"pods": "100k"}, "scopeSelector": {"matchExpressions": [scope]}}
    return kinds.RESOURCE_QUOTA.new("priority-pods", namespace, spec=spec)


def namespaces_admitting(quotas: Iterable[Obj], priority_class: str) -> set[str]:
    def selects(quota: Obj) -> bool:
        terms = dig(quota, "spec", "scopeSelector", "matchExpressions", default=[])
        return _SCOPE in dig(quota, "spec", "scopes", default=[]) or any(
            matches({"matchExpressions": [{**term, "key": term.get("scopeName")}]}, {_SCOPE: priority_class})
            for term in terms
            if term.get("scopeName") == _SCOPE
        )

    return {namespace_of(quota) for quota in quotas if selects(quota)}


def bar_on(cluster: Cluster, priority_class: str, admitting: set[str]) -> str:
    """The refusal of that class where no quota selects it, or "". Raises `ApiError` if the cluster gave no verdict.

    The bar holds in the whole cluster, so any namespace but those `admitting` the class can show it.
    """
    listed = cluster.each(kinds.NAMESPACE, metadata_only=True)
    others = {name_of(namespace) for namespace in listed if not is_terminating(namespace)} - admitting
    template = {"spec": {"priorityClassName": priority_class, "containers": [_PLAIN_CONTAINER]}}
    for namespace in islice(sorted(others, key=lambda name: (name != "default", name)), _MOST_PROBES):
        refusal = refusal_of(
            cluster, kinds.DAEMON_SET.new("gpu-lifecycle-probe", namespace, spec={"template": template})
        )
        # Quotas are the last to judge a pod, so any other refusal hides their verdict.
        if not refusal or BARRED in refusal:
            return refusal
    return ""
