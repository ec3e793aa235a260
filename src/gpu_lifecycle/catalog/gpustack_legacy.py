"""This module finds what GPUStack v0.5 leaves behind: v0.6 renamed every queue and flavor, and keeps the old."""

import re
from collections.abc import Iterator

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, holds, is_terminating, labels_of, name_of, refs
from gpu_lifecycle.model.results import Result, Status
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader

RESOURCE_TYPE = "resource.gpustack.ai/type"
INSTANCE_TYPE = Kind("worker.gpustack.ai", "InstanceType", "")
_OLD_NAME = re.compile(r"gpustack--.*-\d+c-\d+g")
_OLD_LABEL = re.compile(r"gpustack\.ai/.*(generic-ln-|\.z-(flavor|queue|cohort)$)")
_DEVICES_CHECK = kueue.ADMISSION_CHECK.named("gpustack-node-devices")


def _is_upgraded(reader: Reader) -> bool:
    """Tell whether v0.5, which stored no InstanceType, is gone. While it runs, its queues are no orphans."""
    return any(stored_kind(crd) == INSTANCE_TYPE for crd in reader.each(kinds.CRD))


def _is_old(obj: Obj, resource_type: str) -> bool:
    return bool(_OLD_NAME.match(name_of(obj))) and labels_of(obj).get(RESOURCE_TYPE) == resource_type


def orphans(reader: Reader) -> list[Obj]:
    """Return v0.5's objects in delete order. A name is no proof: an administrator's InstanceType can look the same."""
    if not _is_upgraded(reader):
        return []
    current, queues = set(map(name_of, reader.each(INSTANCE_TYPE))), list(reader.each(kueue.CLUSTER_QUEUE))
    old = {name_of(q): q for q in queues if _is_old(q, "instancetypes") and name_of(q) not in current}
    staying, cohorts = [q for q in queues if name_of(q) not in old], list(reader.each(kueue.COHORT))
    groups = (group for queue in staying for group in dig(queue, "spec", "resourceGroups", default=[]))
    used_flavors = {flavor["name"] for group in groups for flavor in group["flavors"]}
    parents = ("cohortName", "cohort", "parentName")
    used_cohorts = {dig(obj, "spec", field) for obj in (*staying, *cohorts) for field in parents}

    def is_mirror(queue: Obj) -> bool:
        target = dig(queue, "spec", "clusterQueue")
        return target in old and (name_of(queue) == target or name_of(queue).startswith("gpustack-fnv64-"))

    return [
        *filter(is_mirror, reader.each(kueue.LOCAL_QUEUE)),
        *old.values(),
        *(cohort for cohort in cohorts if name_of(cohort) in old.keys() - used_cohorts),
        *(f for f in reader.each(kueue.FLAVOR) if _is_old(f, "nodes") and name_of(f) not in used_flavors),
    ]


def confirmations(reader: Reader) -> Iterator[Result]:
    """Check that a migration from v0.5 is complete. A cluster that never ran v0.5 passes as well."""
    if not _is_upgraded(reader):
        return
    active = {name_of(queue) for queue in reader.each(kueue.CLUSTER_QUEUE) if holds(queue, "Active")}
    crds = (crd for crd in reader.each(kinds.CRD) if group_of(crd) in (kueue.GROUP, INSTANCE_TYPE.group))
    repair, worker = "Run `gpu-lifecycle repair{}`.", "Read the worker's log."
    checks: dict[str, tuple[tuple[Ref, ...], str]] = {
        "no CRD is terminating": (refs(filter(is_terminating, crds)), repair.format("")),
        "no v0.5 orphan": (refs(orphans(reader)), repair.format(" --only legacy-orphans")),
        "no v0.5 Cohort": (
            refs(cohort for cohort in reader.each(kueue.COHORT) if _OLD_NAME.match(name_of(cohort))),
            "Delete each Cohort that no ClusterQueue refers to.",
        ),
        "InstanceTypes are active": (refs(t for t in reader.each(INSTANCE_TYPE) if name_of(t) not in active), worker),
        "the admission check exists": (() if reader.get(_DEVICES_CHECK) else (_DEVICES_CHECK,), worker),
        "no v0.5 node label": (
            refs(node for node in reader.each(kinds.NODE) if any(map(_OLD_LABEL.search, labels_of(node)))),
            "The labels disappear once the worker has rewritten the node's NodeFeature. Restart the worker if they "
            "remain.",
        ),
    }
    for claim, (offenders, fix) in checks.items():
        status, detail = (
            (Status.FAILED, f"not true for {some(offenders, 3)}") if offenders else (Status.OK, "confirmed")
        )
        yield Result("gpustack", claim, status, detail, fix, offenders)
