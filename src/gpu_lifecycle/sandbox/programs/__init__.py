"""This package holds what runs in simulated pods: stand-ins that mimic the controllers, and some real ones.

The stand-ins spell out every name and label themselves. They test the catalog, so they take nothing from it.
"""

from collections.abc import Callable

from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.workloads import containers, runs_image
from gpu_lifecycle.sandbox.programs import cert_manager, csi, gpustack, kmm, kueue, nfd
from gpu_lifecycle.sandbox.programs.amd import node_programs as amd_nodes
from gpu_lifecycle.sandbox.programs.amd import operator as amd
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.generic import Generic
from gpu_lifecycle.sandbox.programs.nvidia import node_programs as nvidia_nodes
from gpu_lifecycle.sandbox.programs.nvidia import operator as nvidia
from gpu_lifecycle.sandbox.programs.nvidia.gpu_cluster import KUBELET_PLUGIN
from gpu_lifecycle.sandbox.programs.real_kueue import RealKueue, is_real_version
from gpu_lifecycle.sandbox.programs.real_nfd import RealMaster

_PodTest = Callable[[Obj], bool]


def _image(name: str) -> _PodTest:
    return lambda pod: runs_image(pod, name)


def _command(*wanted: str) -> _PodTest:
    """Match the pods with a container whose command line has all these words, in whichever folder."""

    def words(container: Obj) -> set[str]:
        return {word.rpartition("/")[2] for key in ("command", "args") for word in container.get(key) or []}

    return lambda pod: any(words(container).issuperset(wanted) for container in containers(pod))


# Each stand-in, with the test for the pods that it runs in. The first match counts.
_STAND_INS: dict[type[Program], _PodTest] = {
    kueue.Kueue: _image("kueue"),
    nfd.Master: _command("nfd-master"),
    nfd.Worker: _command("nfd-worker"),
    nvidia.Operator: lambda pod: any(each.get("command") == ["gpu-operator"] for each in containers(pod)),
    nvidia_nodes.Plugin: _image("nvidia-device-plugin-daemonset"),
    nvidia_nodes.FeatureDiscovery: _image("gpu-feature-discovery"),
    nvidia_nodes.KubeletPlugin: _image(KUBELET_PLUGIN),
    amd.Operator: lambda pod: (
        runs_image(pod, "gpu-operator") and _command("--config=controller_manager_config.yaml")(pod)
    ),
    amd_nodes.Plugin: _image("amd-device-plugin"),
    amd_nodes.Labeller: _image("amd-node-labeller"),
    kmm.Controller: _image("kernel-module-management-operator"),
    kmm.Webhook: _image("kernel-module-management-webhook-server"),
    cert_manager.Controller: _image("cert-manager-controller"),
    cert_manager.Injector: _image("cert-manager-cainjector"),
    cert_manager.Webhook: _image("cert-manager-webhook"),
    gpustack.Worker: _command("gpustack-operator", "worker"),
    gpustack.DeviceManager: _command("gpustack-operator", "device-manager"),
    csi.Provisioner: _image("csi-provisioner"),
}


def chooser(*, real_kueue: bool, real_nfd: bool) -> Callable[[Obj], type[Program]]:
    programs: dict[type[Program], _PodTest] = {RealKueue: is_real_version} if real_kueue else {}
    programs |= {RealMaster: _STAND_INS[nfd.Master]} if real_nfd else {}
    programs |= _STAND_INS
    return lambda pod: next((program for program, runs_in in programs.items() if runs_in(pod)), Generic)
