"""This module judges whether NVIDIA's operator has done what its resources ask, by its DaemonSets and the nodes."""

import re
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog.entry import Verdict
from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.drivers import Driver, drivers_of
from gpu_lifecycle.catalog.nvidia.gpus import GPUS, driver_version, has_gpu
from gpu_lifecycle.catalog.nvidia.images import operand_images
from gpu_lifecycle.catalog.nvidia.progress import progress_of
from gpu_lifecycle.catalog.offers import nothing_offered
from gpu_lifecycle.catalog.operands import first_lag, is_complete, operands_of
from gpu_lifecycle.catalog.upgrades import NodeUpgrade, awaited
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, holds, is_owned_by, labels_of, name_of
from gpu_lifecycle.model.scheduling import is_up
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers

STATUS_KINDS = (names.CLUSTER_POLICY, names.DRIVER, names.GPU_CLUSTER)
_ROLLING_OUT = ("OperandNotReady", "DriverNotReady")  # The reasons that say no more than the DaemonSets do.


def readiness(reader: Reader, inventory: Sequence[Ref]) -> Verdict:
    own = list(filter(None, (reader.get(ref) for ref in inventory if ref.kind in STATUS_KINDS)))
    if not own:
        return Verdict(unverified="the stack has no ClusterPolicy")
    nodes = list(reader.each(kinds.NODE))
    if not any(map(has_gpu, nodes)):
        return Verdict(unverified="no node has an NVIDIA GPU")
    operands = operands_of(reader, own)
    if waiting := next(filter(None, _shortfalls(reader, own, nodes, operands)), ""):
        return Verdict(waiting)
    down = [name_of(node) for node in nodes if has_gpu(node) and not is_up(node)]
    is_proven = not down or all(map(is_complete, operands))
    return Verdict(unverified="" if is_proven else f"the operator is not ready while {some(down)} is down")


def _shortfalls(reader: Reader, own: Sequence[Obj], nodes: Sequence[Obj], operands: Sequence[Obj]) -> Iterator[str]:
    """Yield what is still to happen, causes before what they cause. "" stands for a check that passed."""
    # An NVIDIADriver is told apart from the others, and upgraded, by resources that need not be the stack's.
    related = (names.CLUSTER_POLICY, names.DRIVER) if names.DRIVER.among(own) else ()
    known = [each for kind in related for each in reader.each(kind)] or own
    drivers = [each for each in drivers_of(known, nodes) if Ref.of(each.resource) in map(Ref.of, own)]
    # One that is not in use, or selects no node, never becomes ready.
    judged = [each for each in own if Kind.of(each) != names.DRIVER]
    judged += names.DRIVER.among(each.resource for each in drivers if each.nodes)
    yield from (_report(each) for each in judged if _has_error(each))
    if unlabelled := [name_of(n) for n in nodes if has_gpu(n) and is_up(n) and names.PRESENT not in labels_of(n)]:
        yield f"the operator has not labelled {some(unlabelled)}"
    yield from (_old_driver_template(driver, operands) for driver in drivers if driver.nodes)
    yield from (_old_template(each, operands) for each in judged)
    upgrades = [upgrade for driver in drivers for upgrade in progress_of(reader, driver, operands)]
    yield awaited(upgrades)
    for resource in judged:
        its = [each for each in operands if is_owned_by(each, resource)]
        lag = first_lag(its, nodes)
        # The operator stays notReady for a node that is down, skipped or left to a person.
        if not _says_ready(resource) and (lag or all(map(is_complete, its))):
            yield _report(resource) + (f", and {lag}" if lag else "")
        yield lag
    if all(dig(policy, "spec", "gfd", "enabled", default=True) for policy in names.CLUSTER_POLICY.among(known)):
        yield from (_old_driver_label(driver, upgrades) for driver in drivers)
    yield nothing_offered(reader, GPUS, own, nodes)


def _has_error(resource: Obj) -> bool:
    return holds(resource, "Error") and condition(resource, "Error").get("reason") not in _ROLLING_OUT


def _says_ready(resource: Obj) -> bool:
    """It is also `ready`, for another reason, while it sees no GPU."""
    reason = condition(resource, "Ready").get("reason", "Reconciled")
    return bool(dig(resource, "status", "state") == "ready" and reason == "Reconciled")


def _report(resource: Obj) -> str:
    error = condition(resource, "Error") if holds(resource, "Error") else {}
    detail = error.get("message") or error.get("reason") or condition(resource, "Ready").get("reason") or "no detail"
    return f"{Ref.of(resource)} reports {dig(resource, 'status', 'state', default='no state')} ({detail})"


def _images(daemons: Obj) -> list[str]:
    return [container.get("image", "") for container in containers(daemons)]


def _old_driver_template(driver: Driver, operands: Sequence[Obj]) -> str:
    """The operator appends the operating system to the version, unless that is a digest."""
    wanted = re.compile(rf"[:@]{re.escape(driver.version)}(-|$)" if driver.version else "")
    daemon_sets = driver.daemon_sets(operands)
    if not daemon_sets:
        return f"{Ref.of(driver.resource)} has no DaemonSet for its driver yet"
    old = (each for each in daemon_sets if not any(map(wanted.search, _images(each))))
    return next((f"{Ref.of(each)} does not have driver {driver.version} yet" for each in old), "")


def _old_template(resource: Obj, operands: Sequence[Obj]) -> str:
    """Just after an edit, the status is still that of the old spec, and only an image can tell."""
    wanted = {field.image for field in operand_images(resource) if field.is_used and not field.per_os}
    running = {image for each in operands if is_owned_by(each, resource) for image in _images(each)}
    # A policy engine can add a digest to a tag.
    running = {bare if (bare := image.partition("@")[0]) in wanted else image for image in running}
    by_repository = {_repository(image): image for image in running - wanted}
    for image in sorted(wanted - running):
        if ":" in image and (old := by_repository.get(_repository(image))):
            return f"the operands of {Ref.of(resource)} still have {old}"
    return ""


def _repository(image: str) -> str:
    return re.sub(r"(:[^/@]*)?(@.*)?$", "", image)


def _old_driver_label(driver: Driver, upgrades: Sequence[NodeUpgrade]) -> str:
    """Feature discovery reports the driver that is really loaded. A precompiled one is named by its branch alone."""
    release, left = re.match(r"[\d.]+", driver.version), {each.node for each in upgrades}
    discovered = (
        node
        for node in driver.nodes
        if labels_of(node).get(f"{names.DEPLOY_PREFIX}gpu-feature-discovery") == "true" and driver_version(node)
    )
    old = [
        node
        for node in discovered
        if release and is_up(node) and name_of(node) not in left
        if not f"{driver_version(node)}.".startswith(f"{release.group()}.")
    ]
    return f"{some(map(name_of, old))} still run driver {driver_version(old[0])}, not {driver.version}" if old else ""
