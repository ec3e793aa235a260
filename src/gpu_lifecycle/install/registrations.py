"""Whether a webhook configuration or an APIService answers a real request."""

from http import HTTPStatus

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, holds


def silence(cluster: Cluster, ref: Ref, probe: Obj | None) -> str | None:
    """Why a registration does not answer yet, or None once a real request has passed through it."""
    live = cluster.get(ref)
    if live is None:
        return "it does not exist"
    try:
        return (
            _api_silence(cluster, live) if Kind.of(live) == kinds.API_SERVICE else _hook_silence(cluster, live, probe)
        )
    except ApiError as error:
        # A refusal is an answer.
        return str(error) if error.status >= HTTPStatus.TOO_MANY_REQUESTS else None


def _api_silence(cluster: Cluster, api: Obj) -> str | None:
    if not holds(api, "Available"):
        return condition(api, "Available").get("message") or "it is not available"
    cluster.transport.request("GET", f"/apis/{api['spec']['group']}/{api['spec']['version']}", retry=False)
    return None


def _hook_silence(cluster: Cluster, configuration: Obj, probe: Obj | None) -> str | None:
    for hook in configuration.get("webhooks") or []:
        if dig(hook, "clientConfig", "service") and not dig(hook, "clientConfig", "caBundle"):
            return f"no CA has been injected into {hook['name']}"
    if probe and cluster.resource(Kind.of(probe)):
        cluster.create(probe, dry_run=True)
    return None
