"""This module reconciles a GPUCluster, which offers GPUs through DRA in place of a ClusterPolicy's device plugin."""

from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, is_terminating, name_of
from gpu_lifecycle.model.workloads import pod_spec
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.daemons import container, daemon_set, pods_of
from gpu_lifecycle.sandbox.programs.nvidia import operands, status
from gpu_lifecycle.sandbox.programs.nvidia.node_labels import DEPLOY

GPU_CLUSTER = Kind("nvidia.com", "GPUCluster", "v1alpha1")
SWITCHES = ("driver", "dra-driver", "dra-validator", "dcgm-dra", "dcgm-exporter-dra")
DRA_DRIVER, KUBELET_PLUGIN = "gpu.nvidia.com", "nvidia-dra-driver-kubelet-plugin"
_FINALIZER = "gpucluster.nvidia.com/dra-resourceclaim"
_DEVICE_CLASS, _CLAIM_TEMPLATE = (Kind("resource.k8s.io", name) for name in ("DeviceClass", "ResourceClaimTemplate"))
# Each DaemonSet: the label that places it, its section of the spec, and the template of the claim that it holds.
_OPERANDS = {
    KUBELET_PLUGIN: ("dra-driver", "draDriver", ""),
    "nvidia-dra-validator": ("dra-validator", "draDriver", "nvidia-dra-validator-gpu"),
    "nvidia-dcgm-exporter-dra": ("dcgm-exporter-dra", "dcgmExporter", "nvidia-dcgm-exporter-admin"),
}


def reconcile(program: Program, cluster: Obj, policy: Obj | None) -> None:
    wanted = [_daemon_set(cluster, name, program.namespace) for name in _OPERANDS]
    if is_terminating(cluster):
        # Their pods need the kubelet plugin to give their claims back, so they go before it.
        claimants = [daemons for daemons in wanted if "resourceClaims" in pod_spec(daemons)]
        left = [program.remove(Ref.of(daemons), cluster) or pods_of(program.world, daemons) for daemons in claimants]
        program.guard(cluster, _FINALIZER, in_use=any(left))
        return
    cluster = program.guard(cluster, _FINALIZER, in_use=True)
    if policy:
        status.report_not_ready(
            program, cluster, "PrerequisiteNotMet", f"ClusterPolicy {name_of(policy)} is in the way"
        )
        return
    program.label_namespace({"resource.kubernetes.io/admin-access": "true"})
    for obj in _dra_objects(program.namespace) if program.world.cluster.resource(_DEVICE_CLASS) else ():
        program.ensure(obj, cluster)
    waiting = []
    for daemons in wanted:
        if dig(cluster, "spec", _OPERANDS[name_of(daemons)][1], "enabled") is False:
            program.remove(Ref.of(daemons), cluster)
        elif not status.seems_ready(program, program.ensure(daemons, cluster)):
            waiting.append(name_of(daemons))
    if waiting:
        status.report_not_ready(program, cluster, "OperandNotReady", f"not ready: {', '.join(waiting)}")
    else:
        status.report_ready(program, cluster)


def _daemon_set(cluster: Obj, name: str, namespace: str) -> Obj:
    switch, section, template = _OPERANDS[name]
    main = container(name, dig(cluster, "spec", section, "version", default="latest"))
    spec = operands.pod_spec(main, {DEPLOY + switch: "true"}, dig(cluster, "spec", "daemonsets", default={}))
    if template:
        spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": template}]
        main["resources"] = {"claims": [{"name": "gpus"}]}
    return daemon_set(name, namespace, spec)


def _dra_objects(namespace: str) -> list[Obj]:
    selectors = [{"cel": {"expression": f"device.driver == '{DRA_DRIVER}'"}}]
    request = {"name": "gpus", "exactly": {"deviceClassName": DRA_DRIVER, "adminAccess": True}}
    claim = {"spec": {"devices": {"requests": [request]}}}
    templates = (_CLAIM_TEMPLATE.new(name, namespace, spec=claim) for *_, name in _OPERANDS.values() if name)
    return [_DEVICE_CLASS.new(DRA_DRIVER, spec={"selectors": selectors}), *templates]
