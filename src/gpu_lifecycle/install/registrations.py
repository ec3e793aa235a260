"""Whether a webhook configuration or an APIService answers a real request."""

import time
from collections.abc import Callable, Sequence
from http import HTTPStatus

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.dry_runs import UNCALLED_WEBHOOK
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.certificate_faults import Fault, fault_in
from gpu_lifecycle.model.errors import Refused
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, holds
from gpu_lifecycle.model.progress import wait_until

INJECTION_SECONDS = 120  # Issuing a certificate and injecting its CA can take this long, with a leader to elect first.
_NO_CA = "no CA has been injected into"


def await_answer(ref: Ref, goal: str, obstacle: Callable[[], str | None], timeout: float, advice: str = "") -> None:
    """Wait for a request about `ref` to get through. A certificate that stays bad ends the wait early."""
    sound_at = time.monotonic()

    def watched() -> str | None:
        nonlocal sound_at
        reason = obstacle() or ""
        fault = Fault.NO_CA if reason.startswith(_NO_CA) else fault_in(reason)
        if not fault:
            sound_at = time.monotonic()
        elif time.monotonic() - sound_at >= INJECTION_SECONDS:
            hook = UNCALLED_WEBHOOK.search(reason)
            raise Refused([bad_certificate(f"webhook {hook[1]}" if hook else str(ref), fault, reason, [ref])])
        return reason

    wait_until(f"{ref} {goal}", watched, timeout, advice)


def bad_certificate(
    subject: str, fault: Fault, evidence: str, objects: Sequence[Ref], severity: Severity = Severity.BLOCKER
) -> Finding:
    summary = f"The certificate of {subject} {fault.predicate}"
    return Finding("bad-certificate", summary, evidence, fault.fix, tuple(objects), severity=severity)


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


def lacks_ca(configuration: Obj) -> bool:
    return not all(dig(hook, "clientConfig", "caBundle") for hook in configuration.get("webhooks") or [])


def _hook_silence(cluster: Cluster, configuration: Obj, probe: Obj | None) -> str | None:
    for hook in configuration.get("webhooks") or []:
        # One that fails open refuses nothing meanwhile, and some charts never give it a CA.
        is_closed = hook.get("failurePolicy") != "Ignore"
        if is_closed and dig(hook, "clientConfig", "service") and not dig(hook, "clientConfig", "caBundle"):
            return f"{_NO_CA} {hook['name']}"
    if probe and cluster.resource(Kind.of(probe)):
        cluster.create(probe, dry_run=True)
    return None
