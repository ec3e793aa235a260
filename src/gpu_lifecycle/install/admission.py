"""Would the cluster admit a workload's pods? A dry run answers at once what a wait would only time out on."""

from http import HTTPStatus

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, name_of, namespace_of, refs
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.workloads import replicas
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL

# By a phrase of the API server's refusal.
_FIXES = {
    "violates PodSecurity": f"Node agents need host access: label {{namespace}} `{ENFORCE_LABEL}=privileged`.",
    "insufficient quota to match these scopes": "Add a ResourceQuota to {namespace} whose scope selects that priority "
    "class, or clear `priorityClassName`.",
    "quota": "Raise the ResourceQuota in {namespace}, or give the pods another priority class or smaller requests.",
    "error looking up service account": "Create the ServiceAccount again, by upgrading the release that had it.",
}


def lacks_pods(workload: Obj) -> bool:
    status = workload.get("status", {})
    if Kind.of(workload) == kinds.DAEMON_SET:
        # Its controller writes no status for as long as every pod is refused.
        is_unseen = status.get("observedGeneration", 0) < workload["metadata"].get("generation", 0)
        return bool(is_unseen or status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0))
    return bool(status.get("replicas", 0) < replicas(workload))


def refusal_of(cluster: Cluster, workload: Obj) -> str:
    """Why its pod would be refused, or "". Raises where the caller may not even ask."""
    template = workload["spec"]["template"]
    metadata = {key: dig(template, "metadata", key) for key in ("labels", "annotations")}
    name = f"{name_of(workload)[:50].rstrip('.-')}-dry-run"
    try:
        cluster.create(
            kinds.POD.new(name, namespace_of(workload), metadata=metadata, spec=template["spec"]), dry_run=True
        )
    except ApiError as error:
        if "cannot create resource" in str(error):
            raise
        # A webhook that cannot be called is a finding of its own, and a new namespace gets its account in a moment.
        is_passing = 'serviceaccount "default" not found' in str(error)
        if not is_passing and (error.status == HTTPStatus.FORBIDDEN or "denied the request" in str(error)):
            return str(error).removeprefix(f'pods "{name}" is forbidden: ')
    return ""


def pods_refused(workloads: list[Obj], refusal: str, severity: Severity = Severity.BLOCKER) -> Finding:
    fix = next((fix for phrase, fix in _FIXES.items() if phrase in refusal), "Exempt {namespace} from that policy.")
    subject = Ref.of(workloads[0]) if len(workloads) == 1 else count(len(workloads), "workload")
    summary = f"The cluster refuses the pods of {subject}"
    advice = fix.format(namespace=namespace_of(workloads[0]))
    return Finding("pods-refused", summary, refusal, advice, refs(workloads), severity=severity)
