"""This module says which changes restart NVIDIA's driver, on which nodes, and which pods would stop the upgrade."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_lifecycle.catalog.gpu_pods import GpuPods
from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.drivers import UPGRADE_POLICIES, Driver, drivers_of, is_fallback, selects
from gpu_lifecycle.catalog.nvidia.gpus import DEVICES, has_gpu
from gpu_lifecycle.catalog.upgrades import Rollout
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, labels_of, name_of, namespace_of, owners_of
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import matches

_BUDGET = Kind("policy", "PodDisruptionBudget")
# What else of a ClusterPolicy ends up in the driver's pod, or decides which nodes have one.
_BEYOND_DRIVER = (
    *(
        ("daemonsets", key)
        for key in ("tolerations", "priorityClassName", "labels", "annotations", "podSecurityContext")
    ),
    *(("hostPaths", key) for key in ("rootFS", "driverInstallDir")),
    *(("sandboxWorkloads", key) for key in ("enabled", "defaultWorkload")),
)


def _driver_fields(planned: Obj, live: Obj) -> list[tuple[str, ...]]:
    """The policy for upgrades restarts nothing. GDS and GDRCopy are containers of the driver's pod."""
    if Kind.of(planned) == names.DRIVER:
        keys = {*planned.get("spec", {}), *live.get("spec", {})} - {"upgradePolicy"}
        return [("spec", key) for key in sorted(keys)]
    drivers = [dig(policy, "spec", "driver", default={}) for policy in (planned, live)]
    if Kind.of(planned) != names.CLUSTER_POLICY or not any(driver.get("enabled", True) for driver in drivers):
        return []
    sidecars = [(name,) for name in ("gds", "gdrcopy") if any(dig(p, "spec", name, "enabled") for p in (planned, live))]
    fields = [("driver", key) for key in sorted({*drivers[0], *drivers[1]} - {"upgradePolicy"})]
    return [("spec", *field) for field in (*fields, *sidecars, *_BEYOND_DRIVER)]


def _exposed(reader: Reader, objects: Sequence[Obj], causes: Sequence[Obj]) -> tuple[list[Obj], list[Obj]]:
    def is_reached(node: Obj, cause: Obj) -> bool:
        if Kind.of(cause) != names.DRIVER:
            return True
        is_anothers = labels_of(node).get(names.DRIVER_OWNER, name_of(cause)) != name_of(cause)
        return selects(cause, node) and not (is_fallback(cause) and is_anothers)

    nodes = list(filter(has_gpu, reader.each(kinds.NODE, metadata_only=True)))
    spared = {name_of(node) for node in nodes if not any(is_reached(node, cause) for cause in causes)}
    pods = [pod for pod in GpuPods(reader, DEVICES).running() if pod["spec"]["nodeName"] not in spared]
    return [node for node in nodes if name_of(node) not in spared], pods


def _skipped(reader: Reader, objects: Sequence[Obj]) -> set[str]:
    """The label holds back only an automatic upgrade. A node whose DaemonSet goes loses its driver all the same."""

    def places(drivers: Iterable[Driver]) -> set[tuple[str, Ref, bool]]:
        return {(name_of(node), Ref.of(d.resource), d.is_precompiled) for d in drivers for node in d.nodes}

    nodes = list(reader.each(kinds.NODE, labels=f"{names.UPGRADE_SKIP}=true", metadata_only=True))
    live = [each for kind in UPGRADE_POLICIES for each in reader.each(kind)] if nodes else []
    automatic = (driver for driver in drivers_of(objects, nodes) if driver.is_automatic)
    return {name for name, *_ in places(automatic) & places(drivers_of(live, nodes))}


def _unevictable(
    reader: Reader, objects: Sequence[Obj], nodes: Sequence[Obj], pods: Sequence[Obj]
) -> Iterator[Finding]:
    users, budgets = GpuPods(reader, DEVICES), list(reader.each(_BUDGET))
    policies = {name_of(n): d.policy for d in drivers_of(objects, nodes) if d.is_automatic for n in d.nodes}
    reasons = {
        Ref.of(pod): reason
        for pod in pods
        if (policy := policies.get(pod["spec"]["nodeName"]))
        and (reason := _why_it_stays(pod, policy, budgets, is_granted=users.is_granted(pod)))
    }
    yield from Finding(
        "pods-not-evictable",
        f"The operator cannot evict {count(len(reasons), 'GPU pod')}, which would stop the driver's upgrade",
        cause=some((f"{ref.namespace}/{ref.name} {why}" for ref, why in sorted(reasons.items())), 10)
        + (
            f". Its node would stay cordoned, most likely in {names.FAILED}, and block the upgrade of every other node."
        ),
        fix="Stop these pods first. The operator deletes a pod that has no owner only if `force` is set under "
        "`driver.upgradePolicy.gpuPodDeletion`, and a pod with an emptyDir only if `deleteEmptyDir` is set there.",
        objects=tuple(sorted(reasons)),
        severity=Severity.WARNING,
    ).if_any_objects()


def _why_it_stays(pod: Obj, policy: Obj, budgets: Sequence[Obj], *, is_granted: bool) -> str:
    """The operator deletes the pods that request a GPU. Only if that fails does it drain, where the policy says so."""
    if not is_granted:
        return "requests no GPU, so the operator overlooks it"
    steps = [policy.get("podDeletion") or policy.get("gpuPodDeletion") or {}]
    steps += [policy["drain"]] if dig(policy, "drain", "enable") else []
    controllers = [owner["kind"] for owner in owners_of(pod) if owner.get("controller")]
    if kinds.DAEMON_SET.name in controllers:
        return "belongs to a DaemonSet"
    if not controllers and not any(step.get("force") for step in steps):
        return "has no owner"
    has_scratch = any("emptyDir" in volume for volume in pod["spec"].get("volumes") or [])
    if has_scratch and not any(step.get("deleteEmptyDir") for step in steps):
        return "has an emptyDir volume"
    for budget in (each for each in budgets if namespace_of(each) == namespace_of(pod)):
        selector = budget["spec"].get("selector")
        if (
            selector is not None
            and matches(selector, labels_of(pod))
            and not dig(budget, "status", "disruptionsAllowed")
        ):
            return f"is protected by {Ref.of(budget)}"
    return ""


# A new version of the operator nearly always brings a new driver too.
ROLLOUT = Rollout(
    "NVIDIA's driver",
    _driver_fields,
    _exposed,
    is_started_by=lambda obj: Kind.of(obj) == names.DRIVER,
    hindrances=_unevictable,
    skipped=_skipped,
    version_fields={names.CLUSTER_POLICY.name: "spec.driver.version", names.DRIVER.name: "spec.version"},
)
