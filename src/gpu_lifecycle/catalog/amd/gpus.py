"""This module says how AMD's GPUs show on a node, and how pods reach them."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog.amd.names import (
    FAILED_STATES,
    GPU,
    GPU_LABELS,
    GROUP,
    RETRY_UPGRADE,
    manages_driver,
    section_of,
    selects,
    upgrade_state,
)
from gpu_lifecycle.catalog.gpu_pods import reaches_devices
from gpu_lifecycle.catalog.symptoms import Devices, Gpus, Incident
from gpu_lifecycle.model.objects import Obj, Ref, labels_of, name_of
from gpu_lifecycle.model.scheduling import is_up


def has_gpu(node: Obj) -> bool:
    return any(labels_of(node).get(label) == "true" for label in GPU_LABELS)


def plugin_resources(config: Obj) -> set[str]:
    return {GPU} if section_of(config, "devicePlugin").get("enableDevicePlugin", True) else set()


def _should_offer(configs: Sequence[Obj], node: Obj) -> bool:
    offering = (each for each in configs if plugin_resources(each) or section_of(each, "draDriver").get("enable"))
    return is_up(node) and any(selects(config, node) for config in offering)


def _incidents(configs: Sequence[Obj], node: Obj) -> Iterator[Incident]:
    """A failure to uncordon or to reboot leaves the new driver in place, so only the DeviceConfig shows it."""
    for config in (each for each in configs if manages_driver(each) and selects(each, node)):
        if (state := upgrade_state(config, node)).endswith(FAILED_STATES):
            cause = f"{Ref.of(config)} reports {state}. The operator does not retry the upgrade."
            yield Incident("driver-upgrade-failed", "AMD's driver upgrade has failed", cause, RETRY_UPGRADE)


# A partitioned GPU can be offered under the name of its partitioning, such as cpx_nps4.
DEVICES = Devices(
    r"amd\.com/(.*gpu.*|[a-z]px_nps\d+)",
    r"gpu\.amd\.com",
    lambda pod, _: reaches_devices(pod, "AMD_VISIBLE_DEVICES", GROUP, "/dev/kfd"),
    has_gpu,
)
GPUS = Gpus(
    GPU,
    f"gpu.{GROUP}",
    DEVICES,
    lambda node: labels_of(node).get(f"{GPU}.driver-version", ""),
    _should_offer,
    is_plugin=lambda daemons: name_of(daemons).endswith(("-device-plugin", "-dra-driver")),
    smoke_command=("amd-smi", "list"),
    smoke_image="docker.io/rocm/rocm-terminal",
    incidents=_incidents,
)
