"""What a stack has on a cluster, in a form in which two installs can be compared."""

from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model.objects import annotations_of, is_terminating, labels_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from gpu_lifecycle.model.values import leaves

# What a cluster assigns, and so differs between any two installs.
ASSIGNED = {
    "caBundle",
    *("ca.crt", "ca.key", "tls.crt", "tls.key"),
    "clusterIP",
    "clusterIPs",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
}


def installed(box):
    """Every field of every object of the stack."""

    def fields(ref):
        obj = box.cluster.get(ref.at_any_version())
        body = {key: value for key, value in obj.items() if key != "status"}
        body["metadata"] = {"labels": labels_of(obj), "annotations": annotations_of(obj), "going": is_terminating(obj)}
        if "aggregationRule" in body:
            del body["rules"]
        return {(ref.key, path, value) for path, value in leaves(body) if ASSIGNED.isdisjoint(path)}

    marked = [ref for ref, facts in box.inventory().facts.items() if any(f"label {STACK_LABEL}=" in f for f in facts)]
    return set().union(*concurrently(fields, [ref for ref in marked if not ref.kind.name.startswith("Endpoint")]))
