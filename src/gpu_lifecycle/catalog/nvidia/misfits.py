"""This module finds settings of NVIDIA's resources that cannot work on this cluster, or beside each other."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.drivers import is_fallback, selects
from gpu_lifecycle.catalog.nvidia.gpus import runtime_class
from gpu_lifecycle.catalog.selectors import overlaps
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, dig, name_of, refs
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader

_RANCHER_SOCKET = "/run/k3s/containerd/containerd.sock"
_RANCHER_VALUES = (
    f"For k3s and RKE2, NVIDIA recommends `toolkit.env: [{{name: CONTAINERD_SOCKET, value: {_RANCHER_SOCKET}}}]` and "
    "no CONTAINERD_CONFIG; or, from v26.3, `cdi.nriPluginEnabled: true` and neither variable."
)


def misfits(reader: Reader, resources: Sequence[Obj]) -> Iterator[Finding]:
    nodes, drivers = list(reader.each(kinds.NODE)), names.DRIVER.among(resources)
    policies, clusters = names.CLUSTER_POLICY.among(resources), names.GPU_CLUSTER.among(resources)
    for rank in (True, False):
        yield from overlaps([each for each in drivers if is_fallback(each) is rank], nodes, selects, "nodeSelector")
    if len(roots := refs([*policies, *clusters])) > 1:
        yield Finding(
            "conflicting-resources",
            f"{' and '.join(map(str, roots))} both set up the cluster's GPUs",
            cause="The operator serves one ClusterPolicy or one GPUCluster, and leaves any other not ready.",
            fix="Keep only one of them.",
            objects=roots,
        )
    for policy in policies:
        if not dig(policy, "spec", "cdi", "nriPluginEnabled"):  # With it, the operator leaves the runtime alone.
            yield from _other_handlers(reader, policy)
            yield from _containerd(policy, nodes)


def _other_handlers(reader: Reader, policy: Obj) -> Iterator[Finding]:
    wanted = {runtime_class(policy)}
    wanted |= {"nvidia-cdi", "nvidia-legacy"} if dig(policy, "spec", "cdi", "enabled") else set()
    for found in reader.each(kinds.RUNTIME_CLASS):
        if name_of(found) in wanted and found["handler"] != name_of(found):
            yield Finding(
                "runtime-class-conflict",
                f"{Ref.of(found)} has the handler {found['handler']}, and the operator needs {name_of(found)}",
                cause="A handler cannot be changed, so the operator stops at ReconcileFailed and starts no operand.",
                fix="Delete the RuntimeClass once no pod uses it. For `nvidia`, you can instead give the operator's "
                "class another name with `operator.runtimeClass`.",
                objects=(Ref.of(policy), Ref.of(found)),
            )


def _containerd(policy: Obj, nodes: Sequence[Obj]) -> Iterator[Finding]:
    toolkit = dig(policy, "spec", "toolkit", default={})
    env = {each["name"]: str(each.get("value", "")) for each in toolkit.get("env") or []}
    rancher = [node for node in nodes if _is_ranchers(node)]
    if not toolkit.get("enabled", True) or not rancher:
        return
    objects, where = (Ref.of(policy), *refs(rancher)), some(map(name_of, rancher), 3)
    paths = (env.get(name, "") for name in ("CONTAINERD_CONFIG", "RUNTIME_CONFIG"))
    if template := next((path for path in paths if path.endswith(".tmpl")), ""):
        summary = f"NVIDIA's toolkit is set to write containerd's template on {where}"
        cause = (
            f"{template} replaces the whole configuration that k3s or RKE2 generates, and the node fails at its next "
            "start."
        )
        fix = f"{_RANCHER_VALUES} Delete the template from any node that has it already, before it restarts."
        yield Finding("toolkit-misconfigured", summary, cause, fix, objects)
    elif env.keys().isdisjoint(("CONTAINERD_SOCKET", "RUNTIME_SOCKET")):
        summary = f"NVIDIA's toolkit would not find containerd on {where}"
        cause = "k3s and RKE2 do not keep containerd's socket at the toolkit's default path."
        yield Finding("toolkit-misconfigured", summary, cause, _RANCHER_VALUES, objects, severity=Severity.WARNING)


def _is_ranchers(node: Obj) -> bool:
    """Their kubelet's version ends like +rke2r1, and that of the containerd that they bring like -k3s1."""
    info = dig(node, "status", "nodeInfo", default={})
    is_theirs = any(mark in info.get("kubeletVersion", "") for mark in ("+k3s", "+rke2"))
    return is_theirs or "-k3s" in info.get("containerRuntimeVersion", "")
