"""This package describes the AMD GPU Operator, whose DeviceConfig has a finalizer and owns the operands."""

import re
from collections.abc import Sequence

from gpu_lifecycle.catalog import kmm
from gpu_lifecycle.catalog.amd import images
from gpu_lifecycle.catalog.amd.gpus import DEVICES, GPUS, plugin_resources
from gpu_lifecycle.catalog.amd.names import (
    DEVICE_CONFIG,
    GPU,
    GPU_LABELS,
    GROUP,
    OPERATOR_PREFIX,
    UNHEALTHY_TAINT,
    UPGRADE_TAINT,
    manages_driver,
    selects,
)
from gpu_lifecycle.catalog.amd.progress import progress
from gpu_lifecycle.catalog.amd.readiness import readiness
from gpu_lifecycle.catalog.composition import Default, DevicePlugin, NfdNeeds
from gpu_lifecycle.catalog.entry import (
    Bundled,
    Chart,
    Checks,
    CleanupPolicy,
    Controller,
    Entry,
    Hook,
    Neighbours,
    NodeMarks,
    Operands,
    Removal,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
)
from gpu_lifecycle.catalog.gpu_pods import GpuPods, gpus_in_use
from gpu_lifecycle.catalog.selectors import overlaps
from gpu_lifecycle.catalog.symptoms import Hint
from gpu_lifecycle.catalog.upgrades import Rollout, Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import would_change
from gpu_lifecycle.model.objects import Kind, Obj, Ref, labels_of, name_of, refs
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, runs_image

__all__ = ["DEVICE_CONFIG", "ENTRY", "GPU", "GPU_LABELS", "GROUP", "UPGRADE_TAINT"]

_REMEDIATIONS = Kind(GROUP, "RemediationWorkflowStatus", "")
_DRIVER_FIELDS = ("enable", "version", "image", "driverType", "kernelModuleConfig")

# Users keep labels of their own under amd.com/, so the labeller's are named one by one.
_FACTS = "device-id|family|product-name|driver-version|driver-src-version|firmware|vram|cu-count|simd-count"
_PARTITIONING = "compute-memory-partition|compute-partitioning-supported|memory-partitioning-supported"
_OWN_LABEL = re.compile(
    rf"(beta\.)?amd\.com/(gpu\.({_FACTS})(\..+)?|(gpu\.)?({_PARTITIONING}))"
    rf"|{re.escape(OPERATOR_PREFIX)}.+|testrunner\.amd\.com.*"
)


def _is_operator(workload: Obj) -> bool:
    """Recognise AMD's operator by its arguments too, since NVIDIA's image has the same name."""
    arguments = (argument for container in containers(workload) for argument in container.get("args") or [])
    return runs_image(workload, "gpu-operator") and "--config=controller_manager_config.yaml" in arguments


def _gpu_pods(reader: Reader, removal: Removal) -> list[Finding]:
    if not removal.whole and not removal.takes(DEVICE_CONFIG):
        return []
    return gpus_in_use(reader, "amd", "AMD GPUs", DEVICES, "the driver and device plugin")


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


def _exposed(reader: Reader, objects: Sequence[Obj], causes: Sequence[Obj]) -> tuple[list[Obj], list[Obj]]:
    """Where only the selector changes, a node that it matches before and after keeps its driver."""
    forms = [[each for each in causes if Ref.of(each) == ref] for ref in set(map(Ref.of, causes))]
    moves = [(own, len(own) == 2 and not _changes_module(*own)) for own in forms]

    def is_reached(node: Obj) -> bool:
        matched = [([selects(config, node) for config in own], only_moves) for own, only_moves in moves]
        return any(any(each) and not (only_moves and all(each)) for each, only_moves in matched)

    nodes = list(reader.each(kinds.NODE, metadata_only=True))
    spared = {name_of(node) for node in nodes if not is_reached(node)}
    pods = [pod for pod in GpuPods(reader, DEVICES).running() if pod["spec"]["nodeName"] not in spared]
    return [node for node in nodes if name_of(node) not in spared], pods


def _driver_fields(planned: Obj, live: Obj) -> list[tuple[str, ...]]:
    is_managed = planned["kind"] == "DeviceConfig" and (manages_driver(planned) or manages_driver(live))
    return [*(("spec", "driver", field) for field in _DRIVER_FIELDS), ("spec", "selector")] if is_managed else []


def _changes_module(planned: Obj, live: Obj) -> bool:
    return any(would_change(planned, live, "spec", "driver", field) for field in _DRIVER_FIELDS)


_HINTS = (
    Hint(
        r"(?i)linux-headers|kernel-devel|kernel headers",
        "The driver cannot be built, because no headers were found for the node's kernel.",
        "Move the node to a kernel that its package mirror has headers for, or use a precompiled driver image.",
    ),
    Hint(
        r"(?i)error (checking push permissions|pushing image)",
        "The driver image could not be pushed, because the registry in `spec.driver.image` rejects it.",
        "Name a registry that you can push to, and its credentials in `spec.driver.imageRegistrySecret`.",
    ),
    Hint(
        r"\A\S+-build\b",
        "KMM could not build the driver's image.",
        "Check that `spec.driver.version` exists for the node's operating system, and that the pod can reach its "
        "packages.",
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
        "Nothing, if no GPU node has joined yet. Otherwise check that NFD is running and that the chart's "
        "NodeFeatureRule exists.",
    ),
)

ENTRY = Entry(
    name="amd",
    role=Role.OPERATOR,
    tier=Tier.VENDOR,
    timeout=1800,
    chart=Chart(
        name="gpu-operator-charts",
        repo="https://rocm.github.io/gpu-operator",
        namespace="kube-amd-gpu",
        release="amd-gpu-operator",
        version_prefix="v",
        newest="v1.5.1",
        hooks=(
            Hook("pre-upgrade-check*", "Not run, because it checks only one DeviceConfig."),
            Hook("upgrade-crd*", "gpu-lifecycle applies the rendered CRDs first and waits for them."),
            Hook(
                "*-leftover-deviceconfigs",
                "The teardown deletes the stack's DeviceConfigs. It deletes other DeviceConfigs only with a waiver.",
            ),
            Hook("*-pre-delete", "RBAC for the hook above."),
            Hook(
                "delete-custom-resource-definitions",
                "Each CRD is deleted with the chart or subchart that installed it, and only if it belongs to the "
                "stack.",
            ),
            Hook("*-prune", "RBAC for the hook above."),
        ),
        bundles=(Bundled("node-feature-discovery", "nfd", "node-feature-discovery.enabled"), Bundled("kmm", "kmm")),
    ),
    neighbours=Neighbours(
        requires=("nfd",),
        privileged=True,
        nfd_needs=NfdNeeds(
            labels=GPU_LABELS[:1],
            tolerations=(
                {"key": "amd-dcm", "operator": "Equal", "value": "up", "effect": "NoExecute"},
                {"key": UNHEALTHY_TAINT, "operator": "Exists", "effect": "NoSchedule"},
            ),
        ),
        # The chart renders `default` at install only. It would overlap a DeviceConfig of the user's.
        defaults=(Default(DEVICE_CONFIG, any_name=True), Default(Kind("resource.k8s.io", "DeviceClass"))),
        device_plugin=DevicePlugin(
            DEVICE_CONFIG, plugin_resources, "deviceConfig.spec.devicePlugin.enableDevicePlugin"
        ),
        node_selectors=((DEVICE_CONFIG, "selector"),),
    ),
    controller=Controller(
        crd_groups=(GROUP,),
        other_kinds=(_REMEDIATIONS.name,),
        shared_crd_groups=("argoproj.io",),
        runs_in=_is_operator,
    ),
    operands=Operands(
        images=images.operand_images,
        use_pull_secrets=images.use_pull_secrets,
        priority_classes=lambda resource: ["system-node-critical"] if Kind.of(resource) == DEVICE_CONFIG else [],
        kinds=(kinds.DAEMON_SET, kinds.POD, kinds.SERVICE, kmm.MODULE),
    ),
    upgrades=Upgrades(
        (
            Series("1.2", "1.29"),
            Series("1.3", "1.29", "1.33"),
            Series("1.4", "1.29", "1.34"),
            Series("1.5", "1.29", "1.36"),
        ),
        rollout=Rollout(
            "AMD's driver",
            _driver_fields,
            _exposed,
            is_started_by=manages_driver,
            version_fields={DEVICE_CONFIG.name: "spec.driver.version"},
        ),
        progress=progress,
        is_loader=lambda workload: runs_image(workload, kmm.CONTROLLER_IMAGE),
        policies={DEVICE_CONFIG: ("spec", "driver", "upgradePolicy")},
        spec_values={DEVICE_CONFIG: "deviceConfig.spec"},
    ),
    teardown=Teardown(
        in_use=_gpu_pods,
        drain_order=(DEVICE_CONFIG,),
        finalizers=frozenset({"amd.node.kubernetes.io/deviceconfig-finalizer"}),
        runtime_objects=(
            RuntimeObject.named(kinds.LEASE, f"gpu.{GROUP}"),
            RuntimeObject(kinds.LEASE, lambda obj, _: name_of(obj).startswith("workflow-controller")),
            RuntimeObject.named(kinds.CONFIG_MAP, "default-dcm-config"),
            RuntimeObject.named(_REMEDIATIONS, "default"),
            # It is made beside each DeviceConfig, and that can be in any namespace.
            RuntimeObject(_REMEDIATIONS, lambda obj, _: name_of(obj) == "default", CleanupPolicy.WITH_CRD),
        ),
        node_marks=_node_marks,
        aftermath=_host_state,
    ),
    checks=Checks(
        readiness=readiness,
        misfits=lambda reader, configs: overlaps(configs, reader.each(kinds.NODE), selects, "selector"),
        hints=_HINTS,
        status_kinds=(DEVICE_CONFIG,),
        related_kinds=(Kind("argoproj.io", "Workflow", ""),),
        related_images=("node-problem-detector",),
        gpus=GPUS,
    ),
)
