"""This module plans the namespaces that a stack needs, since the charts render none."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, name_of
from gpu_lifecycle.model.ownership import with_metadata
from gpu_lifecycle.plan.installs import Install

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
# Every cluster has them, and their Pod Security level is the cluster's business.
SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")


def plan_namespaces(installs: Sequence[Install], declared: Sequence[Obj]) -> list[Obj]:
    namespaces = {name_of(obj): obj for obj in declared}
    for install in installs:
        if install.namespace not in SYSTEM_NAMESPACES:
            namespace = namespaces.setdefault(install.namespace, kinds.NAMESPACE.new(install.namespace))
            if install.entry.neighbours.privileged:
                namespaces[install.namespace] = with_metadata(namespace, "labels", {ENFORCE_LABEL: "privileged"})
    return [namespaces[name] for name in sorted(namespaces)]
