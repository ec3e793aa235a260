"""An add-on's webhooks and APIServices whose pods are ready, and through which a request still does not pass."""

from collections.abc import Iterator, Sequence
from functools import partial

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem, is_blocked
from gpu_lifecycle.install.dry_runs import UNCALLED_WEBHOOK
from gpu_lifecycle.install.registrations import silence
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig
from gpu_lifecycle.model.workloads import backends, selects
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES
from gpu_lifecycle.teardown.liveness import State

REGISTRATION_IDS = (
    *("dead-apiservice", "dead-webhook", "dead-conversion-webhook"),
    *("bad-certificate", "backend-restarting", "backend-unreachable", "backend-silent"),
)


def addon_registrations(diagnosis: Diagnosis) -> Iterator[tuple[Ref, list[Ref]]]:
    """Each registration that calls into an add-on's namespace, with the Services that it calls there."""
    namespaces = {namespace for _, namespace in diagnosis.installs()} - set(SYSTEM_NAMESPACES)
    for registration in (obj for kind in kinds.REGISTRATIONS for obj in diagnosis.snapshot.each(kind)):
        if called := sorted(ref for ref in backends(registration) if ref and ref.namespace in namespaces):
            yield Ref.of(registration), called


def answer_of(diagnosis: Diagnosis, ref: Ref, called: Sequence[Ref]) -> Obj:
    """Return the `error` of a request through the registration, and whether one `isSent`."""
    health = min(map(diagnosis.of_service, called), key=lambda each: each.state)
    if health.state is not State.SERVING:
        return {"error": health.reason, "isSent": False}
    service = diagnosis.snapshot.get(called[0]) or {"metadata": {}}
    serving = (entry for entry in CATALOG.values() if any(selects(service, c) for c in diagnosis.controllers(entry)))
    probe = next((entry.controller.webhook_probe for entry in serving), None)
    hooks = dig(diagnosis.snapshot.get(ref), "webhooks", default=[])
    return diagnosis.snapshot.ask(f"probes/answers/{ref.key}", partial(_send, ref, probe, hooks))


def _send(ref: Ref, probe: Obj | None, hooks: Sequence[Obj], cluster: Cluster) -> Obj:
    if ref.kind == kinds.API_SERVICE:
        return {"error": silence(cluster, ref, None) or "", "isSent": True}
    if probe is None or not cluster.resource(Kind.of(probe)):
        return {"error": "", "isSent": False}
    try:
        cluster.create(probe, dry_run=True)
    except ApiError as error:
        # The request also passes through other configurations, and their faults are not this one's.
        uncalled = UNCALLED_WEBHOOK.search(str(error))
        is_own = uncalled is not None and any(hook["name"] == uncalled[1] for hook in hooks)
        return {"error": str(error) if is_own else "", "isSent": is_own}
    return {"error": "", "isSent": True}


def silent_backends(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    explained = {name for problem in known if problem.finding.id in REGISTRATION_IDS for name in problem.namespaces}
    for ref, called in addon_registrations(diagnosis):
        here = frozenset(service.namespace for service in called)
        if not here.isdisjoint(explained) or is_blocked(here, known):
            continue
        is_ready = all(diagnosis.of_service(service).state is State.SERVING for service in called)
        if is_ready and (error := answer_of(diagnosis, ref, called)["error"]):
            finding = Finding(
                "backend-silent",
                f"{called[0]} has ready pods, but a request through {ref} fails",
                cause=error,
                fix="If its pods have just started, run again. Otherwise read their log, and restart them.",
                objects=(ref,),
            )
            yield Problem(finding, namespaces=here)
