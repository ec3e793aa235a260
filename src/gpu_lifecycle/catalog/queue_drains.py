"""This module says how a queue is emptied before a repair deletes it."""

from collections import defaultdict
from collections.abc import Sequence

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj, Ref, name_of
from gpu_lifecycle.model.view import Reader

DRAINING = {"spec": {"stopPolicy": "HoldAndDrain"}}
IF_STALLED = "Check that Kueue is running."


def occupants(reader: Reader, objects: Sequence[Obj]) -> dict[Ref, list[Ref]]:
    """Return the Workloads that hold quota in each queue among the objects. An empty queue is left out."""
    queues = {name_of(queue): Ref.of(queue) for queue in kueue.CLUSTER_QUEUE.among(objects)}
    found = defaultdict(list)
    for workload in reader.each(kueue.WORKLOAD) if queues else ():
        if queue := queues.get(kueue.holding_queue(workload)):
            found[queue].append(Ref.of(workload))
    return {queue: sorted(workloads) for queue, workloads in found.items()}


def evictions(reader: Reader, addon: str, queues: Sequence[Ref]) -> list[Finding]:
    return kueue.admitted_work(reader, addon, {queue.name for queue in queues}.__contains__) if queues else []
