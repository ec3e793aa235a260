"""This module asks NVML about the machine that it runs on, and compares the answers with the node's labels."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpu_lifecycle.catalog.nvidia.gpus import driver_version
from gpu_lifecycle.catalog.nvidia.names import GROUP
from gpu_lifecycle.model.objects import Obj, Ref, labels_of, name_of
from gpu_lifecycle.model.results import Result, Status
from gpu_lifecycle.model.text import count, some

_RELABEL = "Restart the gpu-feature-discovery pod on this node. If that changes nothing, a driver upgrade is half done."


@dataclass(frozen=True)
class Device:
    """A device is one GPU as NVML reports it."""

    index: int
    name: str
    mig: bool | None  # None where the GPU has no such mode.
    pending_mig: bool | None


def local_results(node: Obj | None) -> list[Result]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return [_no_driver(pynvml, error, node)]
    try:
        driver = pynvml.nvmlSystemGetDriverVersion()
        results, devices = [Result("driver", "this machine", Status.OK, driver)], []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                devices.append(_device(pynvml, handle, index))
                results += [_describe(devices[-1]), _users(pynvml, handle, index)]
            except pynvml.NVMLError as error:
                fix = "Look for Xid errors in `dmesg`. A GPU that has fallen off the bus needs a reboot."
                results.append(Result("device", f"GPU {index}", Status.FAILED, f"NVML says: {error}", fix))
        if len(results) == 1:
            results.append(Result("device", "this machine", Status.FAILED, "the driver sees no GPU", "Check `lspci`."))
        return [*results, *(_compare(node, driver, devices) if node else ())]
    except pynvml.NVMLError as error:
        return [_no_driver(pynvml, error, node)]
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _no_driver(nvml: Any, error: Any, node: Obj | None) -> Result:
    reasons = {
        nvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
            "no NVIDIA driver is installed here: libnvidia-ml.so.1 was not found",
            "Run this on a GPU node. For the operator's driver, point LD_LIBRARY_PATH into /run/nvidia/driver.",
        ),
        nvml.NVML_ERROR_DRIVER_NOT_LOADED: (
            "the NVIDIA driver is installed, but not loaded",
            "Look at the driver pod's log, or `dmesg`.",
        ),
        nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
            "the loaded driver and its library differ in version",
            "Reboot the node.",
        ),
    }
    detail, fix = reasons.get(error.value, (f"NVML says: {error}", "Run as root, and look at `dmesg`."))
    claimed = driver_version(node) if node else ""
    return Result(
        "driver", "this machine", Status.FAILED, detail + (f"; its labels say {claimed}" if claimed else ""), fix
    )


def _unless_unsupported(nvml: Any, query: Callable[[Any], Any], handle: Any) -> Any:
    # An older driver lacks some functions, and only newer bindings have an error of their own for that.
    mismatch = getattr(nvml, "NVMLLibraryMismatchError", nvml.NVMLError_FunctionNotFound)
    try:
        return query(handle)
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound, mismatch):
        return None


def _device(nvml: Any, handle: Any, index: int) -> Device:
    modes = _unless_unsupported(nvml, nvml.nvmlDeviceGetMigMode, handle)
    current, pending = map(bool, modes) if modes else (None, None)
    return Device(index, nvml.nvmlDeviceGetName(handle), current, pending)


def _describe(device: Device) -> Result:
    words = {True: "on", False: "off", None: "not supported"}
    detail = f"{device.name}, MIG {words[device.mig]}"
    if device.mig == device.pending_mig:
        return Result("device", f"GPU {device.index}", Status.OK, detail)
    detail += f", {words[device.pending_mig]} after a reset"
    return Result("device", f"GPU {device.index}", Status.WARNING, detail, "Reset the GPU, or reboot the node.")


def _users(nvml: Any, handle: Any, index: int) -> Result:
    def named(pid: int) -> str:
        try:
            return f"{pid} ({nvml.nvmlSystemGetProcessName(pid)})"
        except nvml.NVMLError:
            return str(pid)

    queries = (
        nvml.nvmlDeviceGetComputeRunningProcesses,
        nvml.nvmlDeviceGetGraphicsRunningProcesses,
        nvml.nvmlDeviceGetMPSComputeRunningProcesses,
    )
    subject = f"GPU {index}"
    try:
        answers = [_unless_unsupported(nvml, query, handle) for query in queries]
    except nvml.NVMLError_NoPermission:
        return Result("processes", subject, Status.WARNING, "NVML does not tell this user", "Run as root.")
    if all(answer is None for answer in answers):
        return Result("processes", subject, Status.WARNING, "this driver cannot list them", "Use `fuser /dev/nvidia*`.")
    if pids := sorted({process.pid for answer in answers for process in answer or ()}):
        detail = f"would block a driver unload: {some(map(named, pids), 20)}"
        return Result("processes", subject, Status.WARNING, detail, "End them before a driver upgrade.")
    return Result("processes", subject, Status.OK, "none")


def _compare(node: Obj, driver: str, devices: list[Device]) -> Iterator[Result]:
    labels = labels_of(node)

    def result(fact: str, label: str | None, truth: str, agrees: bool) -> Result:
        subject = f"{name_of(node)} {fact}"
        if not label:
            fix = "Check that gpu-feature-discovery runs on this node."
            return Result("labels", subject, Status.WARNING, f"no label; NVML says {truth}", fix, (Ref.of(node),))
        detail = label if agrees else f"the label says {label}, and NVML {truth}"
        return Result("labels", subject, Status.OK if agrees else Status.FAILED, detail, _RELABEL, (Ref.of(node),))

    yield result("driver", driver_version(node), driver, driver_version(node) == driver)
    product, names = labels.get(f"{GROUP}/gpu.product", ""), sorted({"-".join(d.name.split()) for d in devices})
    # The label gains a suffix under sharing and under MIG.
    yield result(
        "product", product, some(names) or "none", product.removesuffix("-SHARED").partition("-MIG-")[0] in names
    )
    sliced, config = sum(bool(device.mig) for device in devices), labels.get(f"{GROUP}/mig.config")
    if not sliced:  # Under MIG the label counts slices.
        number = labels.get(f"{GROUP}/gpu.count")
        yield result("count", number, str(len(devices)), number == str(len(devices)))
    if config and config.startswith("all-"):  # Any other name is the site's own, and says nothing of the mode.
        capable = sum(device.mig is not None for device in devices)
        truth = f"that MIG is on for {count(sliced, 'GPU')}"
        yield result("MIG", config, truth, sliced == (0 if config == "all-disabled" else capable))
