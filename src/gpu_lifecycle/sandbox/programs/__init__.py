"""This package holds what runs in simulated pods: stand-ins that mimic the controllers, and the real Kueue."""

from collections.abc import Callable

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.gpustack_neighbours import is_device_manager, is_worker
from gpu_lifecycle.catalog.kmm import CONTROLLER_IMAGE, WEBHOOK_IMAGE
from gpu_lifecycle.catalog.nfd import runs
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.workloads import runs_image
from gpu_lifecycle.sandbox.programs import amd, cert_manager, csi, gpustack, kmm, kueue, nfd, nvidia
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.real_kueue import RealKueue, is_real_version

# Each stand-in, with the test for the pods that it runs in. The first match counts.
_STAND_INS: dict[type[Program], Callable[[Obj], bool]] = {
    kueue.Kueue: lambda pod: runs_image(pod, "kueue"),
    nfd.Master: lambda pod: runs(pod, "nfd-master"),
    nfd.Worker: lambda pod: runs(pod, "nfd-worker"),
    nvidia.Operator: CATALOG["nvidia"].is_controller,
    nvidia.Plugin: lambda pod: runs_image(pod, "nvidia-device-plugin-daemonset"),
    nvidia.FeatureDiscovery: lambda pod: runs_image(pod, "gpu-feature-discovery"),
    amd.Operator: CATALOG["amd"].is_controller,
    amd.Plugin: lambda pod: runs_image(pod, "amd-device-plugin"),
    amd.Labeller: lambda pod: runs_image(pod, "amd-node-labeller"),
    kmm.Controller: lambda pod: runs_image(pod, CONTROLLER_IMAGE),
    kmm.Webhook: lambda pod: runs_image(pod, WEBHOOK_IMAGE),
    cert_manager.Controller: lambda pod: runs_image(pod, "cert-manager-controller"),
    cert_manager.Injector: lambda pod: runs_image(pod, "cert-manager-cainjector"),
    cert_manager.Webhook: lambda pod: runs_image(pod, "cert-manager-webhook"),
    gpustack.Worker: is_worker,
    gpustack.DeviceManager: is_device_manager,
    csi.Provisioner: lambda pod: runs_image(pod, "csi-provisioner"),
}


def chooser(*, real_kueue: bool) -> Callable[[Obj], type[Program]]:
    programs: dict[type[Program], Callable[[Obj], bool]] = {RealKueue: is_real_version} if real_kueue else {}
    programs |= _STAND_INS
    return lambda pod: next((program for program, runs_in in programs.items() if runs_in(pod)), Program)
