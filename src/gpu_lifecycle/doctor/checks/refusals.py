"""Workloads that lack pods, because the cluster refuses them or nothing makes them."""

from collections.abc import Iterator

from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.install.admission import lacks_pods, pods_refused, refusals
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, dig, namespace_of, refs
from gpu_lifecycle.model.text import some


def refused_pods(diagnosis: Diagnosis) -> Iterator[Problem]:
    addons = {namespace for _, namespace in diagnosis.installs()}
    suspects = [
        workload
        for workload in diagnosis.workloads()
        if (Kind.of(workload) == kinds.DAEMON_SET or namespace_of(workload) in addons)
        and lacks_pods(workload)
        and not diagnosis.is_leaving(workload)
    ]
    refused = refusals(diagnosis.snapshot, sorted(suspects, key=lambda obj: namespace_of(obj) not in addons))
    for refusal, workloads in refused.items():
        chain = (f"{some(refs(workloads), 3)} lacks pods", refusal.evidence)
        finding = pods_refused(workloads, refusal.reason, refusal.severity)
        yield Problem(finding, chain, namespaces=frozenset({refusal.namespace}))
    explained = {ref for workloads in refused.values() for ref in refs(workloads)}
    for workload in suspects:
        if namespace_of(workload) in addons and explained.isdisjoint(refs([workload])):
            yield from _never_made(diagnosis, workload)


def _never_made(diagnosis: Diagnosis, workload: Obj) -> Iterator[Problem]:
    if dig(workload, "spec", "paused"):
        cause, fix = "Its rollout is paused.", "Resume it with `kubectl rollout resume`."
    elif not dig(workload, "status", "observedGeneration") and diagnosis.is_overdue(
        workload["metadata"]["creationTimestamp"]
    ):
        cause = (
            "Its Kubernetes controller has never updated its status, and there is no sign that its pods are refused."
        )
        fix = "Check that kube-controller-manager runs, and look for this name in its log."
    else:
        return
    (ref,) = refs([workload])
    finding = Finding(
        "pods-missing", f"Nothing creates the pods of {ref}", cause, fix, (ref,), severity=Severity.WARNING
    )
    yield Problem(finding, namespaces=frozenset({ref.namespace}))
