"""Would the cluster admit a workload's pod? A dry run answers at once what a wait would only time out on."""

import re
from http import HTTPStatus

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, dig, name_of, namespace_of
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.plan.secrets import placed_values

POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')?")
WEBHOOK = re.compile(r'admission webhook "([^"]+)" denied')
UNCALLED_WEBHOOK = re.compile(r'failed calling webhook "([^"]+)"')
# These are about the caller, the server or the namespace, and say nothing of the pod.
_NO_VERDICT = re.compile(
    "cannot create resource|rejected the credentials|got no Kubernetes answer|does not support dry run"
    '|etcdserver|Internal error occurred|namespaces "[^"]+" not found|already exists'
)
# A new namespace gets its account in a moment, and a new quota its counts. A dying namespace is a finding of its own.
_PASSING = re.compile('serviceaccount "default" not found|status unknown for quota|because it is being terminated')
_PREAMBLE = re.compile(r'^.*?(?:pods "[^"]*" is forbidden: |Pod "[^"]*" is invalid: |Internal error occurred: )')
_NO_UID = "00000000-0000-4000-8000-000000000000"


def refusal_of(cluster: Cluster, workload: Obj) -> str:
    """Why its pod would be refused, or "". Raises `ApiError` where the cluster gave no verdict on the pod."""
    pod = _pod_of(workload)
    (owner,) = pod["metadata"]["ownerReferences"]
    message = _verdict(cluster, pod)
    if f'"{owner["name"]}" not found' in message and WEBHOOK.search(message):
        # Kueue's webhook looks the controlling owner up, which need not exist yet.
        owner["controller"] = False
        message = _verdict(cluster, pod)
    return reason_in(message, workload)


def reason_in(message: str, workload: Obj) -> str:
    """The lasting reason in the API server's answer to a pod, without the pod's name or the workload's secrets."""
    if _PASSING.search(message):
        return ""
    return scrub(_PREAMBLE.sub("", message, count=1), list(filter(None, placed_values(workload))))


def _verdict(cluster: Cluster, pod: Obj) -> str:
    try:
        cluster.create(pod, dry_run=True)
    except ApiError as error:
        message = str(error)
        # A policy or a webhook chooses its own status and words.
        if any(pattern.search(message) for pattern in (POLICY, WEBHOOK, UNCALLED_WEBHOOK)):
            return message
        is_busy = error.status == HTTPStatus.TOO_MANY_REQUESTS or error.status > HTTPStatus.INTERNAL_SERVER_ERROR
        if is_busy or _NO_VERDICT.search(message):
            raise
        return message
    return ""


def _pod_of(workload: Obj) -> Obj:
    """The pod as its controller would send it. Policies look at its owner."""
    template, kind, name = workload["spec"]["template"], Kind.of(workload), name_of(workload)
    pod_name = f"{name[:50].rstrip('.-')}-dry-run"
    owner = {"name": name, "uid": workload["metadata"].get("uid", _NO_UID)}
    if kind == kinds.DEPLOYMENT:
        kind, owner = kinds.REPLICA_SET, {"name": pod_name, "uid": _NO_UID}
    metadata = {
        **{key: dig(template, "metadata", key, default={}) for key in ("labels", "annotations")},
        "generateName": f"{owner['name']}-",
        "ownerReferences": [{"apiVersion": kind.api_version, "kind": kind.name, **owner, "controller": True}],
    }
    claims = list(map(name_of, dig(workload, "spec", "volumeClaimTemplates", default=[])))
    volumes = [
        *(volume for volume in template["spec"].get("volumes") or [] if volume.get("name") not in claims),
        *({"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}-0"}} for claim in claims),
    ]
    spec = template["spec"] | ({"volumes": volumes} if volumes else {})
    return kinds.POD.new(pod_name, namespace_of(workload), metadata=metadata, spec=spec)
