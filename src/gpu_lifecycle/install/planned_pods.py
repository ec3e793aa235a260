"""Will the cluster admit the pods that a run is about to ask for?

This is asked before the first write, of what can be known by then. It is asked again just before an install's
workloads are made, once their namespace, accounts and quotas exist.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from gpu_lifecycle.catalog import serving
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.admission import fix_for, pods_refused
from gpu_lifecycle.install.dry_runs import POLICY, UNCALLED_WEBHOOK, WEBHOOK, refusal_of
from gpu_lifecycle.install.priorities import BARRED, bar_on, namespaces_admitting
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import DeadlineError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, labels_of, namespace_of, refs
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import pod_spec, replicas
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL
from gpu_lifecycle.teardown.order import Stage

_CACHE_SECONDS = 5  # Admission reads accounts, quotas and namespaces from caches, which lag behind a write.
_UP_CHECKS = "Nothing. `up` repeats this check with its own permissions before it changes anything."


@dataclass(frozen=True)
class PlannedPods:
    """The pods of some planned objects, on a cluster to which the run has still to write what is `coming`."""

    cluster: Cluster
    coming: Sequence[Obj] = ()

    def findings(self, objects: Sequence[Obj], home: str) -> list[Finding]:
        """`objects` are those of one install that are new or change. Cluster-wide ones have operands in `home`."""
        workloads = [obj for obj in objects if Kind.of(obj) in kinds.LONG_RUNNING and replicas(obj)]
        wanted: dict[tuple[str, str], list[Obj]] = defaultdict(list)
        for obj in objects:
            for name in _operand_priority_classes(obj):
                wanted[namespace_of(obj) or home, name].append(obj)
        for workload in workloads:
            if own := pod_spec(workload).get("priorityClassName"):
                wanted[namespace_of(workload), own].append(workload)
        return [*self._priorities(wanted), *(finding for workload in workloads for finding in self._dry_run(workload))]

    @cached_property
    def _coming(self) -> dict[Ref, Obj]:
        return {Ref.of(obj): obj for obj in self.coming}

    def _priorities(self, wanted: dict[tuple[str, str], list[Obj]]) -> Iterator[Finding]:
        live = list(self.cluster.each(kinds.RESOURCE_QUOTA)) if wanted else []
        quotas = kinds.RESOURCE_QUOTA.among(({Ref.of(quota): quota for quota in live} | self._coming).values())
        refused: dict[tuple[str, str, Severity], dict[str, list[Obj]]] = defaultdict(dict)
        for (namespace, name), objects in sorted(wanted.items()):
            is_admitted = namespace in namespaces_admitting(quotas, name)
            refusal, severity = self._priority_refusal(name, live, is_admitted=is_admitted)
            if refusal:
                refused[namespace, refusal, severity][name] = objects
        for (namespace, refusal, severity), by_class in refused.items():
            subjects = tuple(sorted({ref for objects in by_class.values() for ref in refs(objects)}))
            verb = "refuses" if severity is Severity.BLOCKER else "may refuse"
            summary = f"The cluster {verb} pods of priority class {some(by_class)} in {namespace}"
            fix = fix_for(refusal, namespace, list(by_class))
            yield Finding("pods-refused", summary, refusal, fix, subjects, severity=severity)

    def _priority_refusal(self, name: str, quotas: Sequence[Obj], *, is_admitted: bool) -> tuple[str, Severity]:
        ref, admitting = kinds.PRIORITY_CLASS.named(name), namespaces_admitting(quotas, name)
        # Every cluster has those of `system-`.
        if not name.startswith("system-") and not self.cluster.get(ref, metadata_only=True):
            return "" if ref in self._coming else f"no PriorityClass with name {name} was found", Severity.BLOCKER
        try:
            return "" if is_admitted else bar_on(self.cluster, name, admitting), Severity.BLOCKER
        except ApiError:
            sign = (
                "No dry run was possible, but kube-system has a ResourceQuota for this priority class. In a namespace "
                f"without one, GKE says: {BARRED}"
            )
            return sign if "kube-system" in admitting else "", Severity.WARNING

    def _dry_run(self, workload: Obj) -> Iterator[Finding]:
        namespace = self.cluster.get(kinds.NAMESPACE.named(namespace_of(workload)), metadata_only=True)
        if namespace is None:
            return
        planned = labels_of(self._coming.get(Ref.of(namespace), namespace))
        labels = [key for key, value in planned.items() if labels_of(namespace).get(key) != value]
        fields, template = self._fields_to_omit(workload), workload["spec"]["template"]
        spec = {key: value for key, value in template["spec"].items() if key not in fields}
        try:
            trial = {**workload, "spec": {**workload["spec"], "template": {**template, "spec": spec}}}
            refusal = refusal_of(self.cluster, trial)
        except ApiError as error:
            if (level := planned.get(ENFORCE_LABEL, "privileged")) != "privileged":
                summary = f"Could not check {Ref.of(workload)} against Pod Security level {level}"
                yield Finding(
                    "unverified", summary, str(error), _UP_CHECKS, refs([workload]), severity=Severity.WARNING
                )
            return
        if refusal and self._stands(refusal, workload, [*labels, *fields]):
            # A new pod may take the place of an old one, which the dry run was counted on top of.
            may_fit = "exceeded quota" in refusal and self.cluster.get(Ref.of(workload), metadata_only=True)
            yield pods_refused([workload], refusal, Severity.WARNING if may_fit else Severity.BLOCKER)

    def _fields_to_omit(self, workload: Obj) -> list[str]:
        """Those that name what does not exist yet, for which alone the dry run would be refused."""
        spec, namespace = pod_spec(workload), namespace_of(workload)
        named = {
            "serviceAccount": (kinds.SERVICE_ACCOUNT, namespace),
            "serviceAccountName": (kinds.SERVICE_ACCOUNT, namespace),
            "priorityClassName": (kinds.PRIORITY_CLASS, ""),
            "runtimeClassName": (kinds.RUNTIME_CLASS, ""),
        }
        wanted = {field: kind.named(spec[field], place) for field, (kind, place) in named.items() if spec.get(field)}
        # An operator can make a RuntimeClass at any time, and priority classes have a check of their own.
        return [
            field
            for field, ref in wanted.items()
            if (ref in self._coming or ref.kind != kinds.SERVICE_ACCOUNT)
            and not self.cluster.get(ref, metadata_only=True)
        ]

    def _stands(self, refusal: str, workload: Obj, differences: Sequence[str]) -> bool:
        """Whether the real pod would meet it too. `differences` are the fields and namespace labels yet to come."""
        if policy := POLICY.search(refusal):
            named = [kinds.ADMISSION_POLICY.named(policy[1]), kinds.ADMISSION_POLICY_BINDING.named(policy[2] or "-")]
            rules = [obj["spec"] for obj in map(self.cluster.get, named) if obj] if differences else []
            return self._coming.keys().isdisjoint(named) and not any(each in json.dumps(rules) for each in differences)
        if WEBHOOK.search(refusal):
            return not differences
        if "violates PodSecurity" in refusal:
            return ENFORCE_LABEL not in differences
        # The run may be what mends a dead webhook.
        if UNCALLED_WEBHOOK.search(refusal) or BARRED in refusal:
            return False
        limits = (kinds.RESOURCE_QUOTA, kinds.LIMIT_RANGE)
        return not any(ref.kind in limits and ref.namespace == namespace_of(workload) for ref in self._coming)


def pod_makers(install: Install) -> list[Obj]:
    """The chart's workloads, and the resources for which its controller starts operands."""
    workloads = (obj for obj in install.phases[Stage.WORKLOADS] if Kind.of(obj) in kinds.LONG_RUNNING)
    return [*workloads, *filter(_operand_priority_classes, install.objects)]


def _operand_priority_classes(obj: Obj) -> list[str]:
    entry = serving(Kind.of(obj).group)
    return sorted(set(entry.operands.priority_classes(obj))) if entry else []


def require_admission(session: Session, objects: Sequence[Obj], home: str) -> None:
    """Refuse now what would otherwise show only as a rollout that never ends."""
    found: list[Finding] = []

    def refused() -> str:
        found[:] = PlannedPods(session.cluster).findings(objects, home)
        return some(finding.summary for finding in found if finding.blocks)

    with suppress(DeadlineError):
        wait_until("pods to be admitted", refused, _CACHE_SECONDS)
    session.judge(found)
