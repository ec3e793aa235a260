"""Policy `webhook-spares-system`.

While a fail-closed webhook is down, the requests that it matches fail. In kube-system that can stop the cluster's own
repair. Kueue's chart can be set up this way, so this is only advice.

This graph breaks it:

    MutatingWebhookConfiguration                   # matches pods, fails closed, and has no namespaceSelector
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import matches
from gpu_lifecycle.ordering.graph import Graph
from gpu_lifecycle.ordering.rules import Hazard, Rule

_SYSTEM_NAMESPACE = {"kubernetes.io/metadata.name": "kube-system"}
_WORKLOAD_GROUPS = {"", "apps", "batch", "*"}


def _covers_system(hook: Obj) -> bool:
    return (
        hook.get("failurePolicy") != "Ignore"
        and matches(hook.get("namespaceSelector") or {}, _SYSTEM_NAMESPACE)
        and matches(hook.get("objectSelector") or {}, {})
        and any(
            _WORKLOAD_GROUPS.intersection(rule.get("apiGroups", [])) and rule.get("scope") != "Cluster"
            for rule in hook.get("rules") or []
        )
    )


def system_webhooks(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for node in objects.of(*kinds.WEBHOOKS):
            if hooks := [hook.get("name") for hook in node.obj.get("webhooks") or [] if _covers_system(hook)]:
                yield Hazard(
                    (node,),
                    f"{node} has `failurePolicy: Fail` and matches requests in kube-system: {some(hooks)}",
                    "While its backend is down, those requests fail there too, which can keep the cluster from "
                    "recovering.",
                    "Exclude kube-system with a `namespaceSelector`, or set `failurePolicy: Ignore`.",
                )


RULE = Rule(
    "webhook-spares-system",
    "A fail-closed webhook leaves the system namespace alone.",
    hazards=system_webhooks,
    mandatory=False,
)
