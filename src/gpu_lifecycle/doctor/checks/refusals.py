"""Workloads that lack pods because the cluster refuses them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.install.admission import lacks_pods, pods_refused, refusal_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    namespace_of,
    refs,
)
from gpu_lifecycle.model.text import some

_MOST_DRY_RUNS = 40


def refused_pods(diagnosis: Diagnosis) -> Iterator[Problem]:
    addons = {namespace for _, namespace in diagnosis.installs()}
    suspects = [
        workload
        for workload in diagnosis.workloads()
        if (Kind.of(workload) == kinds.DAEMON_SET or namespace_of(workload) in addons)
        and lacks_pods(workload)
        and not diagnosis.is_leaving(workload)
    ]
    suspects = sorted(suspects, key=lambda workload: namespace_of(workload) not in addons)

    def refusal(workload: Obj) -> str:
        with suppress(Unreadable):
            return diagnosis.snapshot.ask(
                f"dry-runs/{Ref.of(workload).key}", lambda cluster: refusal_of(cluster, workload)
            )
        return ""

    for skipped in suspects[_MOST_DRY_RUNS:]:
        diagnosis.snapshot.failures[f"dry-runs/{Ref.of(skipped).key}"] = f"only {_MOST_DRY_RUNS} are tried in one run"
    grouped: dict[tuple[str, str], list[Obj]] = defaultdict(list)
    for workload, why in zip(suspects, concurrently(refusal, suspects[:_MOST_DRY_RUNS]), strict=False):
        if why:
            grouped[namespace_of(workload), why].append(workload)
    for (namespace, why), workloads in sorted(grouped.items()):
        chain = (f"{some(refs(workloads), 3)} lacks pods", "a dry run of its pod is refused")
        yield Problem(pods_refused(workloads, why), chain, namespaces=frozenset({namespace}))
