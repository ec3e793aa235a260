"""The smoke test of `verify`: a Job that asks for one GPU and lists it, which proves what no status can."""

import secrets
from contextlib import suppress

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.symptoms import Gpus
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.doctor.checks.gpus import gpu_nodes, takes_work
from gpu_lifecycle.install.dry_runs import refusal_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import DeadlineError, Unreadable
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, name_of, namespace_of, uid_of
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.results import Result, Status
from gpu_lifecycle.model.workloads import has_ended, hopeless_reasons, pod_spec
from gpu_lifecycle.teardown.delete import delete
from gpu_lifecycle.teardown.safety import permit_leftover

_CLAIM_TEMPLATE = Kind("resource.k8s.io", "ResourceClaimTemplate", "")
_FIX = "Check the image (--smoke-image), the namespace (--namespace), and that a GPU is free."


def smoke_jobs(snapshot: Snapshot, namespace: str, image: str, timeout: int) -> dict[str, Obj]:
    """One for each vendor whose GPUs are on offer."""
    jobs = {}
    for entry, gpus, nodes in gpu_nodes(snapshot):
        if offered := sorted({name for node, names in nodes if takes_work(node) for name in names}):
            name = f"gpu-lifecycle-smoke-{secrets.token_hex(4)}"
            has_class = gpus.runtime_class and snapshot.get(kinds.RUNTIME_CLASS.named(gpus.runtime_class))
            resource = gpus.resource if gpus.resource in offered else offered[0]
            spec = {
                "template": {
                    "spec": _pod(gpus, resource, image, name)
                    | ({"runtimeClassName": gpus.runtime_class} if has_class else {})
                },
                "backoffLimit": 0,
                # So that it goes by itself if this process is killed.
                "activeDeadlineSeconds": timeout + 60,
                "ttlSecondsAfterFinished": 300,
            }
            jobs[entry.name] = kinds.JOB.new(name, namespace, spec=spec)
    return jobs


def _pod(gpus: Gpus, resource: str, image: str, name: str) -> Obj:
    limits, is_claimed = {"cpu": "500m", "memory": "512Mi"}, resource == gpus.dra_driver
    container = {
        "name": "smoke",
        "image": image or gpus.smoke_image,
        "command": list(gpus.smoke_command),
        "resources": {"limits": limits, "claims": [{"name": "gpu"}]}
        if is_claimed
        else {"limits": {**limits, resource: "1"}},
    }
    toleration = {"key": gpus.resource, "operator": "Exists", "effect": "NoSchedule"}
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "containers": [container],
        "tolerations": [toleration],
        **({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]} if is_claimed else {}),
    }


def _create_claim_template(cluster: Cluster, addon: str, job: Obj) -> None:
    """The Job owns it, so that it goes with the Job even if this process is killed."""
    gpus, served = CATALOG[addon].checks.gpus, pod_spec(job).get("resourceClaims") and cluster.resource(_CLAIM_TEMPLATE)
    if gpus and served:
        wanted = {"deviceClassName": gpus.dra_driver}
        request = {"name": "gpu", **(wanted if served.kind.version == "v1beta1" else {"exactly": wanted})}
        owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name_of(job), "uid": uid_of(job)}
        spec = {"spec": {"devices": {"requests": [request]}}}
        cluster.create(
            served.kind.new(name_of(job), namespace_of(job), metadata={"ownerReferences": [owner]}, spec=spec)
        )


def run_smoke(cluster: Cluster, addon: str, job: Obj, timeout: float) -> Result:
    try:
        if refusal := refusal_of(cluster, job):
            return Result("smoke", addon, Status.FAILED, f"its pod is refused: {refusal}", _FIX)
        live = cluster.create(job)
    except ApiError as error:
        return Result("smoke", addon, Status.FAILED, f"its Job is refused: {error}", _FIX)
    try:
        _create_claim_template(cluster, addon, live)
        is_fine, detail = _outcome(cluster, live, timeout)
    except (ApiError, DeadlineError) as error:
        is_fine, detail = False, str(error)
    finally:
        delete(cluster, permit_leftover(live, "this command created it for one test"), live)
    return Result("smoke", addon, Status.OK if is_fine else Status.FAILED, detail, _FIX)


def _outcome(cluster: Cluster, job: Obj, timeout: float) -> tuple[bool, str]:
    pods: list[Obj] = []

    def unfinished() -> str | None:
        pods[:] = cluster.each(kinds.POD, namespace_of(job), labels=f"job-name={name_of(job)}")
        if not pods:
            return "it has no pod yet"
        if has_ended(pods[0]) or hopeless_reasons(pods):
            return None
        return condition(pods[0], "PodScheduled").get("message") or f"its pod is {dig(pods[0], 'status', 'phase')}"

    wait_until(str(Ref.of(job)), unfinished, timeout)
    phase, log = dig(pods[0], "status", "phase"), ""
    with suppress(Unreadable):
        log = cluster.log(Ref.of(pods[0]), "smoke", 3).strip()
    ending = next(iter(hopeless_reasons(pods)), phase)
    return phase == "Succeeded", f"{ending} on {pods[0]['spec'].get('nodeName')}" + (f": {log[:300]}" if log else "")
