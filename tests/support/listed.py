"""A cluster that is only a list of objects, for checks that read and never write."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, has_labels, namespace_of


class Listed:
    def __init__(self, *listed):
        self.listed = list(listed)
        for obj in listed:
            obj["metadata"].setdefault("uid", Ref.of(obj).key)

    def each(self, kind, namespace="", *, labels="", **options):
        wanted = dict(term.split("=") for term in labels.split(",") if term)
        return (o for o in kind.among(self.listed) if namespace in ("", namespace_of(o)) and has_labels(o, wanted))

    def get(self, ref, **options):
        return next((obj for obj in self.listed if Ref.of(obj) == ref), None)


def node(name, labels=(), *, ready=True, gpus="8", **fields):
    status = {"conditions": [{"type": "Ready", "status": str(ready)}], "allocatable": {"nvidia.com/gpu": gpus}}
    return kinds.NODE.new(name, metadata={"labels": dict(labels)}, status=status, **fields)


def owned(obj, owner):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
    uid = owner["metadata"].get("uid", Ref.of(owner).key)
    obj["metadata"]["ownerReferences"] = [{**reference, "uid": uid, "controller": True}]
    return obj
