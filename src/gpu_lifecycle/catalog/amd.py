"""This module describes the AMD GPU Operator, whose DeviceConfig has a finalizer and owns the operands."""

import re
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import kmm, nfd
from gpu_lifecycle.catalog.composition import Default, DevicePlugin, NfdNeeds
from gpu_lifecycle.catalog.entry import Bundled, Entry, Hook, NodeMarks, Removal, Role, RuntimeObject, Tier, Verdict
from gpu_lifecycle.catalog.gpu_pods import gpu_work, gpus_in_use, offers_none
from gpu_lifecycle.catalog.symptoms import Gpus, Hint
from gpu_lifecycle.catalog.upgrades import Rollout, Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.images import ImageField
from gpu_lifecycle.model.managed import would_change
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, has_labels, holds, labels_of, name_of, refs
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, runs_image

GROUP = "amd.com"
GPU = f"{GROUP}/gpu"
DEVICE_CONFIG = Kind(GROUP, "DeviceConfig", "")
FINALIZER = "amd.node.kubernetes.io/deviceconfig-finalizer"
LEADER_LEASE = f"gpu.{GROUP}"
OPERATOR_PREFIX = f"gpu.operator.{GROUP}/"
UPGRADE_TAINT = "amd-gpu-driver-upgrade"
UNHEALTHY_TAINT = "amd-gpu-unhealthy"
GPU_LABELS = (f"{nfd.FEATURE_PREFIX}amd-gpu", f"{nfd.FEATURE_PREFIX}amd-vgpu")
_ACTIVE = ("Upgrade-Not-Started", "Upgrade-Started", "Upgrade-In-Progress", "Reboot-In-Progress", "Install-In-Progress")
_DRIVER_FIELDS = ("enable", "version", "image", "driverType", "kernelModuleConfig")

# Users keep labels of their own under amd.com/, so the labeller's are named one by one.
_FACTS = "device-id|family|product-name|driver-version|driver-src-version|firmware|vram|cu-count|simd-count"
_PARTITIONING = "compute-memory-partition|compute-partitioning-supported|memory-partitioning-supported"
_OWN_LABEL = re.compile(
    rf"(beta\.)?amd\.com/(gpu\.({_FACTS})(\..+)?|(gpu\.)?({_PARTITIONING}))"
    rf"|{re.escape(OPERATOR_PREFIX)}.+|testrunner\.amd\.com.*"
)
# Each image: its section, its field, and the switch of the section that turns it on.
_IMAGES = (
    ("commonConfig", "initContainerImage", ""),
    ("commonConfig.utilsContainer", "image", ""),
    ("devicePlugin", "devicePluginImage", "enableDevicePlugin"),
    ("devicePlugin", "nodeLabellerImage", "enableNodeLabeller"),
    ("metricsExporter", "image", "enable"),
    ("metricsExporter.rbacConfig", "image", "enable"),
    ("configManager", "image", "enable"),
    ("testRunner", "image", "enable"),
    ("draDriver", "image", "enable"),
    ("remediationWorkflow", "testerImage", "enable"),
    ("remediationWorkflow", "configMapImage", "enable"),
)
_PULLING_SECTIONS = (
    "commonConfig.utilsContainer",
    "devicePlugin",
    "metricsExporter",
    "configManager",
    "testRunner",
    "draDriver",
)


def has_gpu(node: Obj) -> bool:
    return any(labels_of(node).get(label) == "true" for label in GPU_LABELS)


def _is_operator(workload: Obj) -> bool:
    """Recognise AMD's operator by its arguments too, since NVIDIA's image has the same name."""
    arguments = (argument for container in containers(workload) for argument in container.get("args") or [])
    return runs_image(workload, "gpu-operator") and "--config=controller_manager_config.yaml" in arguments


def _section(config: Obj, path: str) -> Obj:
    section: Obj = dig(config, "spec", *path.split("."), default={}) if Kind.of(config) == DEVICE_CONFIG else {}
    return section


def _operand_images(config: Obj) -> Iterator[ImageField]:
    """Yield a DeviceConfig's images, but not `driver.image`: that is where KMM stores the drivers it builds."""
    for path, field, switch in _IMAGES:
        if (section := _section(config, path)).get(field):
            yield ImageField(section, field, is_used=not switch or section.get(switch, switch != "enable"))


def _use_pull_secrets(config: Obj, names: Sequence[str]) -> None:
    for path in _PULLING_SECTIONS:
        if (section := _section(config, path)) and not section.get("imageRegistrySecret"):
            section["imageRegistrySecret"] = {"name": names[0]}  # It takes only one.


def _gpu_pods(reader: Reader, removal: Removal) -> list[Finding]:
    if not removal.whole and not removal.takes(DEVICE_CONFIG):
        return []
    loss = "the driver and device plugin"
    return gpus_in_use(reader, "amd", "AMD GPUs", lambda name: name.startswith(f"{GROUP}/"), loss)


def _node_marks(node: Obj) -> NodeMarks:
    return NodeMarks(
        labels=frozenset(filter(_OWN_LABEL.fullmatch, labels_of(node))),
        taints=frozenset({f"{UPGRADE_TAINT}:NoSchedule"}),
    )


def _host_state(reader: Reader) -> list[Finding]:
    def may_hold_driver(node: Obj) -> bool:
        return any(key.startswith(OPERATOR_PREFIX) and key.endswith(".driver") for key in labels_of(node))

    nodes = refs(filter(may_hold_driver, reader.each(kinds.NODE, metadata_only=True)))
    return Finding(
        "reboot-may-be-needed",
        f"The operator's amdgpu driver may still be loaded on {count(len(nodes), 'node')}",
        cause="The operator did not get to finish its own cleanup.",
        fix="Reboot these nodes. If `driver.blacklist` was on, delete /etc/modprobe.d/blacklist-amdgpu.conf first.",
        objects=nodes,
        addon="amd",
        severity=Severity.WARNING,
    ).if_any_objects()


def _lag(config: Obj, down: int) -> str:
    status = config.get("status", {})
    if not holds(config, "Ready") or status.get("observedGeneration", 0) < config["metadata"]["generation"]:
        failure = condition(config, "Error")
        return f"is not ready ({failure.get('message') or failure.get('reason') or 'not processed yet'})"
    for operand in ("driver", "devicePlugin", "metricsExporter", "configManager"):
        available, desired = (dig(status, operand, key, default=0) for key in ("availableNumber", "desiredNumber"))
        if available < desired and (not available or available < desired - down):
            return f"has {available} of {desired} {operand} pods"
    return ""


def _readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    configs = list(filter(None, (reader.get(ref) for ref in inventory if ref.kind == DEVICE_CONFIG)))
    if not configs:
        return Verdict(unverified="the stack has no DeviceConfig")
    nodes = list(reader.each(kinds.NODE))
    # One that selects no node never becomes ready.
    placed = [c for c in configs if any(has_labels(node, _section(c, "selector")) for node in nodes)]
    if not placed:
        return Verdict(unverified="no node has an AMD GPU that a DeviceConfig selects")
    down = refs(node for node in nodes if not holds(node, "Ready"))  # They must not fail every run.
    lags = [f"DeviceConfig {name_of(config)} {lag}" for config in placed if (lag := _lag(config, len(down)))]
    lags += [f"{node} is {state}" for node, state in _upgrade_activity(reader, placed) if node not in down]
    if any(map(_plugin_resources, placed)) and offers_none(nodes, f"{GROUP}/"):
        lags.append("no node has an allocatable GPU")
    return Verdict(waiting=next(iter(lags), ""))


def _plugin_resources(config: Obj) -> set[str]:
    return {GPU} if _section(config, "devicePlugin").get("enableDevicePlugin", True) else set()


def _upgrade_activity(reader: Reader, configs: list[Obj]) -> Iterator[tuple[Ref, str]]:
    """Yield each node in a driver upgrade, and its state. AMD's own hook reads one DeviceConfig and misses reboots."""
    nodes = list(reader.each(kinds.NODE))
    # With the driver unmanaged, a state can stick for ever.
    for config in filter(_manages_driver, configs):
        ref = Ref.of(config)
        for name, status in dig(config, "status", "nodeModuleStatus", default={}).items():
            if status.get("status") in _ACTIVE:
                yield kinds.NODE.named(name), f"{status['status']} in {ref}"
        label = f"{kmm.PREFIX}version-module.{ref.namespace}.{ref.name}"
        wanted = dig(config, "spec", "driver", "version")
        for node in nodes:
            if wanted and (version := labels_of(node).get(label, wanted)) != wanted:
                yield Ref.of(node), f"at {version}, while {ref} wants {wanted}"
    for node in nodes:
        if any(taint["key"] == UPGRADE_TAINT for taint in dig(node, "spec", "taints", default=[])):
            yield Ref.of(node), f"tainted {UPGRADE_TAINT}"
    for record in reader.each(kmm.NODE_CONFIG) if any(map(_manages_driver, configs)) else ():
        if _modules(record, "spec") != _modules(record, "status"):
            yield kinds.NODE.named(name_of(record)), "KMM is loading or unloading a module"


def _modules(record: Obj, section: str) -> set[tuple[str, str]]:
    listed = dig(record, section, "modules", default=[])
    return {(module["name"], dig(module, "config", "containerImage", default="")) for module in listed}


def _manages_driver(config: Obj) -> bool:
    return bool(dig(config, "spec", "driver", "enable"))


def _changes_driver(planned: Obj, live: Obj) -> bool:
    is_managed = planned["kind"] == "DeviceConfig" and (_manages_driver(planned) or _manages_driver(live))
    return is_managed and any(would_change(planned, live, "spec", "driver", field) for field in _DRIVER_FIELDS)


_HINTS = (
    Hint(
        r"(?i)linux-headers|kernel-devel|kernel headers",
        "The driver cannot be built, as no headers were found for the node's kernel.",
        "Move the node to a kernel that its package mirror has headers for, or use a precompiled driver image.",
    ),
    Hint(
        r"(?i)error (checking push permissions|pushing image)",
        "The driver was not stored, as the registry in `spec.driver.image` refuses it.",
        "Name a registry that you can push to, and its credentials in `spec.driver.imageRegistrySecret`.",
    ),
    Hint(
        r"\A\S+-build\b",
        "KMM could not build the driver's image.",
        "Check that `spec.driver.version` exists for the node's system, and that the pod can reach its packages.",
    ),
    Hint(
        r"driver-init",
        "The pod waits until the amdgpu module is loaded on its node.",
        "Look at KMM's build and worker pods. With `spec.driver.enable: false`, load the driver on the node.",
        follows=True,
    ),
    Hint(
        r"DeviceConfig \S+ is not ready \((?!not processed)",
        "The operator rejects the DeviceConfig, for the reason above.",
        "Correct its spec. Two DeviceConfigs must not select the same node.",
    ),
    Hint(
        r"no node has an AMD GPU",
        "The DeviceConfig's selector matches no node.",
        "Nothing, if no GPU node has joined yet. Else check that NFD runs, and has the chart's NodeFeatureRule.",
    ),
)

ENTRY = Entry(
    name="amd",
    role=Role.OPERATOR,
    tier=Tier.VENDOR,
    chart="gpu-operator-charts",
    repo="https://rocm.github.io/gpu-operator",
    namespace="kube-amd-gpu",
    release="amd-gpu-operator",
    version_prefix="v",
    newest="v1.5.1",
    hooks=(
        Hook("pre-upgrade-check*", "Not run. It looks at one DeviceConfig only."),
        Hook("upgrade-crd*", "The rendered CRDs are applied first, and awaited."),
        Hook("*-leftover-deviceconfigs", "The drain deletes the stack's DeviceConfigs, and others only by waiver."),
        Hook("*-pre-delete", "RBAC for the hook above."),
        Hook(
            "delete-custom-resource-definitions", "Each CRD goes with its own install, and only if it is the stack's."
        ),
        Hook("*-prune", "RBAC for the hook above."),
    ),
    bundles=(Bundled("node-feature-discovery", "nfd", "node-feature-discovery.enabled"), Bundled("kmm", "kmm")),
    requires=("nfd",),
    privileged=True,
    timeout=1800,
    nfd_needs=NfdNeeds(
        labels=GPU_LABELS[:1],
        tolerations=(
            {"key": "amd-dcm", "operator": "Equal", "value": "up", "effect": "NoExecute"},
            {"key": UNHEALTHY_TAINT, "operator": "Exists", "effect": "NoSchedule"},
        ),
    ),
    # The chart renders `default` at install only. It would overlap a DeviceConfig of the user's.
    defaults=(Default(DEVICE_CONFIG, any_name=True), Default(Kind("resource.k8s.io", "DeviceClass"))),
    device_plugin=DevicePlugin(DEVICE_CONFIG, _plugin_resources, "deviceConfig.spec.devicePlugin.enableDevicePlugin"),
    node_selectors=((DEVICE_CONFIG, "selector"),),
    operand_images=_operand_images,
    use_pull_secrets=_use_pull_secrets,
    crd_groups=(GROUP,),
    other_kinds=("RemediationWorkflowStatus",),
    shared_crd_groups=("argoproj.io",),
    is_controller=_is_operator,
    readiness=_readiness,
    upgrades=Upgrades(
        (Series("1.2", "1.29"), Series("1.3", "1.29"), Series("1.4", "1.29", "1.34"), Series("1.5", "1.29", "1.36")),
        rollout=Rollout("AMD's driver", _changes_driver, lambda reader, _: gpu_work(reader, has_gpu, f"{GROUP}/")),
        activity=lambda reader: _upgrade_activity(reader, list(reader.each(DEVICE_CONFIG))),
        spec_values={DEVICE_CONFIG: "deviceConfig.spec"},
    ),
    in_use=_gpu_pods,
    drain_order=(DEVICE_CONFIG,),
    finalizers=frozenset({FINALIZER}),
    runtime_objects=(
        RuntimeObject.named(kinds.LEASE, LEADER_LEASE),
        RuntimeObject(kinds.LEASE, lambda obj, _: name_of(obj).startswith("workflow-controller")),
        RuntimeObject.named(kinds.CONFIG_MAP, "default-dcm-config"),
    ),
    operand_kinds=(kinds.DAEMON_SET, kinds.POD, kinds.SERVICE, kmm.MODULE),
    node_marks=_node_marks,
    aftermath=_host_state,
    hints=_HINTS,
    status_kinds=(DEVICE_CONFIG,),
    related_kinds=(Kind("argoproj.io", "Workflow", ""),),
    related_images=("node-problem-detector",),
    gpus=Gpus(
        GPU,
        has_gpu,
        lambda node: labels_of(node).get(f"{GPU}.driver-version", ""),
        ("amd-smi", "list"),
        smoke_image="docker.io/rocm/rocm-terminal",
    ),
)
