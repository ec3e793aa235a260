"""This module says what GPUStack needs from the add-ons beside it, and what they must leave to it."""

from collections.abc import Iterator

from gpu_lifecycle.catalog.composition import Composition, Derived, NfdNeeds, Planned
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, name_of
from gpu_lifecycle.model.workloads import containers

NFD_NEEDS = NfdNeeds(classes=("02", "03", "0b", "12"), fields=(("vendor",),), tolerations=({"operator": "Exists"},))
_CERT_MANAGER = "global.certmanager.enabled"
_OWN_PLUGIN = "GPUStack's device manager offers the GPUs"
_VENDOR_SWITCHES = {
    "nvidia": {
        "devicePlugin.enabled": _OWN_PLUGIN,
        "migManager.enabled": "GPUStack partitions the GPUs",
        "cdi.enabled": "GPUStack injects the devices",
    },
    "amd": {
        "deviceConfig.spec.devicePlugin.enableDevicePlugin": _OWN_PLUGIN,
        "deviceConfig.spec.devicePlugin.enableNodeLabeller": "GPUStack labels the nodes",
    },
}


def _words(workload: Obj) -> list[str]:
    return [word for c in containers(workload) for word in (*(c.get("command") or []), *(c.get("args") or []))]


def is_worker(workload: Obj) -> bool:
    return _words(workload)[:2] == ["gpustack-operator", "worker"]


def is_device_manager(workload: Obj) -> bool:
    return {"gpustack-operator", "device-manager"} <= set(_words(workload))


def derive(stack: Composition) -> Iterator[Derived]:
    yield _certificates(stack)
    if not stack.given("gpustack", "deviceManager.enabled", True):
        return
    manufacturers = stack.given("gpustack", "global.manufacturers", {})
    for vendor, switches in _VENDOR_SWITCHES.items():
        # A manufacturer is taken out by setting its row to null.
        if vendor in stack.values and not (isinstance(manufacturers, dict) and manufacturers.get(vendor, {}) is None):
            yield from (Derived(vendor, key, False, reason) for key, reason in switches.items())
    if "nvidia" in stack.values:
        reason = "NVIDIA's operator owns RuntimeClass nvidia"
        yield Derived("gpustack", "deviceManager.createRuntimeClasses", False, reason)


def _certificates(stack: Composition) -> Derived:
    """Pin the use of cert-manager. The chart's `auto` reads the cluster, which a render cannot, and can flip."""
    if stack.given("gpustack", _CERT_MANAGER) == "auto":
        listed = "cert-manager" in stack.values
        reason = f"`auto`, and the stack {'lists' if listed else 'does not list'} cert-manager"
        return Derived("gpustack", _CERT_MANAGER, listed, reason, includes_users=True)
    if stack.given("gpustack", "modelTransfer.enabled"):
        return Derived("gpustack", _CERT_MANAGER, True, "model transfer would otherwise get a new key at every run")
    return Derived("gpustack", _CERT_MANAGER, False, "the chart's `auto` would change when cert-manager comes or goes")


def review(planned: Planned) -> Iterator[Finding]:
    for worker in filter(is_worker, kinds.DEPLOYMENT.among(planned["gpustack"])):
        flags = [word.partition("=")[2] for word in _words(worker) if word.startswith("--disable-applications=")]
        if "*" not in ",".join(flags).split(","):
            yield Finding(
                "duplicate-controller",
                "GPUStack's worker would install Helm releases of its own",
                cause="It runs without --disable-applications=*, and its Kueue and NFD would collide with the stack's.",
                fix='Use chart 0.7.3 or later, and keep "*" in `worker.disableApplications`.',
                objects=(Ref.of(worker),),
                addon="gpustack",
            )
    for settings in kinds.CONFIG_MAP.among(planned.get("kueue", ())):
        if name_of(settings).endswith("-manager-config") and "credits.gpustack.ai" not in str(settings.get("data")):
            yield Finding(
                "kueue-not-configured",
                "Kueue's configuration lacks the resource that GPUStack's queues measure quota in",
                cause="It has no `resources.transformations` to credits.gpustack.ai, so GPU quota is not enforced.",
                fix="Copy `managerConfig` from GPUStack's bundled Kueue into the values of `kueue`.",
                objects=(Ref.of(settings),),
                addon="gpustack",
                severity=Severity.WARNING,
            )
