"""This module plans the namespaces that a stack needs, as few charts render theirs."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, name_of, namespace_of
from gpu_lifecycle.model.ownership import with_metadata
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.pod_security import Level, level_of

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
# Every cluster has them, and their Pod Security level is the cluster's business.
SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")


def plan_namespaces(installs: Sequence[Install], declared: Sequence[Obj]) -> list[Obj]:
    namespaces: dict[str, Obj] = {}
    for obj in declared:  # Several charts can bring one, each with labels of its own.
        namespaces[name_of(obj)] = merge(namespaces.get(name_of(obj), {}), obj)
    for install in (install for install in installs if install.namespace not in SYSTEM_NAMESPACES):
        namespaces.setdefault(install.namespace, kinds.NAMESPACE.new(install.namespace))
    for name, level in needed_levels(installs).items():
        if level is Level.PRIVILEGED and name in namespaces:
            namespaces[name] = with_metadata(namespaces[name], "labels", {ENFORCE_LABEL: "privileged"})
    return [namespaces[name] for name in sorted(namespaces)]


def needed_levels(installs: Sequence[Install]) -> dict[str, Level]:
    """Return the Pod Security level that each namespace needs, by the catalog or else by the rendered pods."""
    stated = [(each.namespace, Level.PRIVILEGED) for each in installs if each.entry.neighbours.privileged]
    rendered = [
        (namespace_of(obj), level_of(obj))
        for install in installs
        for obj in (*(() if install.is_built_in else install.objects), *install.hook_objects)
        if Kind.of(obj) in kinds.WORKLOADS
    ]
    return {name: level for name, level in sorted([*stated, *rendered]) if name not in SYSTEM_NAMESPACES}
