"""This module cleans up rendered objects, so that server-side apply takes them and a second preview is empty."""

from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.ownership import HELM_NAMESPACE, HELM_RELEASE
from gpu_lifecycle.model.values import without_nulls

_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_FOREIGN_ANNOTATIONS = (HELM_RELEASE, HELM_NAMESPACE, "kubectl.kubernetes.io/last-applied-configuration")


def normalised(obj: Obj, *, namespaced: bool, default_namespace: str) -> Obj:
    clean: Obj = without_nulls({key: value for key, value in obj.items() if key != "status"})
    metadata = clean["metadata"]
    for key in _SERVER_FIELDS:
        metadata.pop(key, None)
    for key in _FOREIGN_ANNOTATIONS:
        metadata.get("annotations", {}).pop(key, None)
    namespace = metadata.pop("namespace", None) or default_namespace
    if namespaced:
        metadata["namespace"] = namespace
    if "aggregationRule" in clean:
        clean.pop("rules", None)  # Kubernetes writes them, and even an empty list would conflict.
    return clean
