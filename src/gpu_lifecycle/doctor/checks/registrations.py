"""APIServices, admission webhooks and conversion webhooks whose backend does not answer, of any owner."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_lifecycle.catalog import CATALOG, defining
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.doctor.checks.garbage import stalling_crds, with_stalled_collector
from gpu_lifecycle.doctor.diagnosis import Diagnosis, stays_terminating, stops, way_back
from gpu_lifecycle.doctor.problems import Action, Problem, Remedy
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import CRD_WARNING, converter_of, may_hold_old_versions, served_versions, stored_kind
from gpu_lifecycle.model.errors import ConverterDown, Unreadable
from gpu_lifecycle.model.findings import Finding, Severity, Waiver
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, finalizers_of, name_of, namespace_of, refs
from gpu_lifecycle.model.ownership import deployer_of, describe_owner
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import replicas
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES
from gpu_lifecycle.teardown.inventory import dead_apiservices
from gpu_lifecycle.teardown.liveness import Health, State
from gpu_lifecycle.teardown.safety import is_known_finalizer

_STILL_TO_COME = "It was created recently, and its Service may not exist yet"


def apiservices(diagnosis: Diagnosis) -> Iterator[Problem]:
    by_service: dict[Ref, list[Obj]] = defaultdict(list)
    for api in dead_apiservices(diagnosis.snapshot):
        by_service[_service(api["spec"]["service"])].append(api)
    for service, health in _healths(diagnosis, by_service):
        apis = by_service[service]
        available = condition(apis[0], "Available")
        if health.state is State.SERVING and diagnosis.is_overdue(available.get("lastTransitionTime")):
            health = Health(State.STOPPED, f"{service} has ready pods, but: {available.get('message')}")
        if health.state >= State.RESTARTING:
            yield _restarting(service, health, apis)
            continue
        held = refs(diagnosis.dying_namespaces.values())
        is_gone, here = health.state is State.ABSENT, frozenset({service.namespace})
        makers = _registrars(diagnosis, service.namespace, apis) if is_gone else ()
        health = replace(health, to_stop=(*health.to_stop, *makers))
        steps = [*stops(health, here), *(Remedy(Action.UNREGISTER, api, health.reason, here) for api in apis)]
        chain = [
            *stays_terminating(held),
            f"{'deletion waits on' if held else 'API discovery fails for'} {some(refs(apis), 4)}",
            health.reason,
            *([f"{some(refs(makers))} still runs, and would register it again"] if makers else []),
        ]
        finding = Finding(
            "dead-apiservice",
            f"{service} does not answer for {count(len(apis), 'APIService')}",
            cause="Kubernetes deletes a namespace only once it can ask every API what is in it.",
            fix=_fix(health, apis, "Delete the APIServices. Never force-finalize the namespace."),
            objects=refs(apis),
        )
        problem = Problem(finding, tuple(chain), tuple(steps) if is_gone else (), held, here)
        is_in_doubt = is_gone and _is_others_and_new(diagnosis, service, apis)
        yield problem.if_named(_target(service), _STILL_TO_COME) if is_in_doubt else problem


def _is_others_and_new(diagnosis: Diagnosis, service: Ref, apis: Sequence[Obj]) -> bool:
    names = [name_of(api) for api in apis]
    groups = tuple(f".{group}" for entry in CATALOG.values() for group in entry.controller.crd_groups)
    registered = {name for entry in CATALOG.values() for name in entry.controller.reregistered}
    is_known = all(name in registered or name.endswith(groups) for name in names)
    return not is_known and not _is_given_up(diagnosis, service) and _is_new(diagnosis, apis)


def _registrars(diagnosis: Diagnosis, namespace: str, apis: Sequence[Obj]) -> list[Obj]:
    """What would register these APIServices again."""
    found: list[Obj] = []
    for entry in (entry for entry in CATALOG.values() if set(entry.controller.reregistered) & set(map(name_of, apis))):
        own = [obj for obj in diagnosis.controllers(entry) if namespace_of(obj) == namespace and replicas(obj)]
        found += own or diagnosis.ending_pods(entry, namespace)
    return found


def webhooks(diagnosis: Diagnosis) -> Iterator[Problem]:
    by_service: dict[Ref, list[tuple[Obj, Obj]]] = defaultdict(list)
    for configuration in (obj for kind in kinds.WEBHOOKS for obj in diagnosis.snapshot.each(kind)):
        for hook in configuration.get("webhooks") or []:
            if called := dig(hook, "clientConfig", "service"):
                by_service[_service(called)].append((configuration, hook))
    for service, health in _healths(diagnosis, by_service):
        configurations = list({Ref.of(obj): obj for obj, _ in by_service[service]}.values())
        hooks = [hook for _, hook in by_service[service]]
        names = frozenset(hook["name"] for hook in hooks)
        if health.state is State.RESTARTING:
            yield replace(_restarting(service, health, configurations), webhooks=names)
        elif health.state is not State.SERVING:
            yield replace(_dead_webhooks(diagnosis, service, health, configurations, hooks), webhooks=names)


def _dead_webhooks(
    diagnosis: Diagnosis, service: Ref, health: Health, configurations: list[Obj], hooks: list[Obj]
) -> Problem:
    closed = [hook for hook in hooks if hook.get("failurePolicy", "Fail") == "Fail"]
    rules = [rule for hook in closed for rule in hook.get("rules") or []]
    guarded = {group for rule in rules for group in rule.get("apiGroups", [])}
    stuck = [obj for obj in diagnosis.terminating if finalizers_of(obj) and guarded & {"*", Kind.of(obj).group}]
    held = tuple(sorted({*diagnosis.held_by(stuck), *namespaces_calling(diagnosis, service)}))
    resources = some(sorted({name for rule in rules for name in rule.get("resources", [])}), 6)
    effect = f"writes of {resources} are refused" if closed else "writes are slowed, and go unchecked"
    here = frozenset({service.namespace})
    steps = stops(health, here)
    for configuration in configurations:
        own = tuple(hook["name"] for hook in configuration["webhooks"] if hook in hooks)
        if len(own) == len(configuration["webhooks"]):
            steps.append(Remedy(Action.UNHOOK, configuration, health.reason, here))
        else:
            steps.append(Remedy(Action.UNHOOK, configuration, f"{some(own)} only, as {health.reason}", here, own))
    finding = Finding(
        "dead-webhook",
        f"{service} does not answer for {count(len(hooks), 'webhook')}",
        cause="A webhook with `failurePolicy: Fail` rejects every request that it matches while it cannot be called."
        if closed
        else "They have `failurePolicy: Ignore`, so no request is rejected.",
        fix=_fix(health, configurations, "Delete these webhooks."),
        objects=refs(configurations),
        severity=Severity.BLOCKER if closed else Severity.WARNING,
    )
    chain = (*stays_terminating(held), effect, f"{service} is called by {some(refs(configurations), 3)}", health.reason)
    problem = Problem(finding, chain, tuple(steps) if health.state is State.ABSENT else (), held, here)
    doubt = _may_come_back(diagnosis, service, configurations) if problem.remedies else ""
    return problem.if_named(_target(service), doubt) if doubt else problem


def _may_come_back(diagnosis: Diagnosis, service: Ref, configurations: Sequence[Obj]) -> str:
    """Why another product's backend may return. Its webhook can be a security control, so a doubt is enough."""
    rules = (rule for obj in configurations for hook in obj["webhooks"] for rule in hook.get("rules") or [])
    guarded = {group for rule in rules for group in rule.get("apiGroups", [])}
    named = (entry for entry in CATALOG.values() if service.name.endswith(entry.controller.services))
    # What comes before the name can be a release's prefix, or make it another product's.
    is_known = any(
        service.name in entry.controller.services or guarded.intersection(entry.controller.crd_groups)
        for entry in named
    )
    if is_known or _is_given_up(diagnosis, service):
        return ""
    if diagnosis.snapshot.get(service):
        return "Its Service still exists"
    if _is_new(diagnosis, configurations):
        return _STILL_TO_COME
    if service.namespace not in SYSTEM_NAMESPACES and (near := refs(diagnosis.workloads(service.namespace))):
        return f"{some(near, 2)} may be its backend, behind a Service that does not exist yet"
    has_home = diagnosis.snapshot.get(kinds.NAMESPACE.named(service.namespace))
    owners = [describe_owner(obj) for obj in configurations if deployer_of(obj) or (has_home and describe_owner(obj))]
    return f"{owners[0]} may bring its Service back" if owners else ""


def _is_given_up(diagnosis: Diagnosis, service: Ref) -> bool:
    return service.namespace in (*diagnosis.abandoned, *diagnosis.dying_namespaces)


def _is_new(diagnosis: Diagnosis, registrations: Sequence[Obj]) -> bool:
    return not all(diagnosis.is_overdue(obj["metadata"]["creationTimestamp"]) for obj in registrations)


def _target(service: Ref) -> str:
    return f"service/{service.namespace}/{service.name}"


def converters(diagnosis: Diagnosis) -> Iterator[Problem]:
    by_service: dict[Ref, list[Obj]] = defaultdict(list)
    for crd in diagnosis.snapshot.each(kinds.CRD):
        if (service := converter_of(crd)) and (len(served_versions(crd)) > 1 or may_hold_old_versions(crd)):
            by_service[service].append(crd)
    for service, health in _healths(diagnosis, by_service):
        if health.state is State.RESTARTING:
            yield _restarting(service, health, by_service[service])
        elif health.state is not State.SERVING:
            stalling = stalling_crds(diagnosis, by_service[service])
            problem = _dead_converter(diagnosis, service, health, by_service[service], stalling)
            yield with_stalled_collector(diagnosis, problem) if stalling else problem


def _dead_converter(
    diagnosis: Diagnosis, service: Ref, health: Health, crds: list[Obj], stalling: list[Obj]
) -> Problem:
    unreadable = [crd for crd in crds if _cannot_be_listed(diagnosis, crd)]
    waiting = {name_of(crd): _waiting_on(diagnosis, crd, is_unreadable=crd in unreadable) for crd in crds}
    held = tuple(sorted({ref for group in waiting.values() for ref in group}))
    # Without conversion, fields that a version renamed are lost. So it is turned off only to let a deletion end.
    waived = [crd for crd in (*unreadable, *stalling) if _is_waived(diagnosis, crd)]
    chosen = [crd for crd in crds if waiting[name_of(crd)] or crd in waived]
    here = frozenset({service.namespace})
    steps = [Remedy(Action.STOP_CONVERTING, crd, health.reason, here) for crd in chosen]
    fix = "Turn conversion off. That unblocks the objects, but can lose fields that were renamed between API versions."
    if not chosen:
        fix = f"Install its controller again. {CRD_WARNING}"
        fix += " `repair --allow dead-conversion-webhook` turns conversion off." if unreadable or stalling else ""
    finding = Finding(
        "dead-conversion-webhook",
        f"The conversion webhook {service} does not answer for {count(len(crds), 'CRD')}",
        cause="Objects stored in an older API version can be neither read nor deleted."
        if held or unreadable
        else "Their objects can be used only in the storage version.",
        fix=fix if health.state is State.ABSENT else way_back(health),
        objects=refs(crds),
        severity=Severity.BLOCKER if held or unreadable else Severity.WARNING,
    )
    affected = some((stored_kind(crd).name for crd in chosen or unreadable or crds), 3)
    chain = (*stays_terminating(held), f"{affected} objects are converted by {service}", health.reason)
    remedies = (*stops(health, here), *steps) if steps and health.state is State.ABSENT else ()
    return Problem(finding, chain, remedies, held, here)


def _cannot_be_listed(diagnosis: Diagnosis, crd: Obj) -> bool:
    try:
        diagnosis.notable_of(stored_kind(crd))
    except Unreadable as error:
        return isinstance(error, ConverterDown)
    return False


def _is_waived(diagnosis: Diagnosis, crd: Obj) -> bool:
    entry = defining(stored_kind(crd))
    return any(
        Waiver("dead-conversion-webhook", name) in diagnosis.criteria.waivers
        for name in ("", entry.name if entry else "")
    )


def _waiting_on(diagnosis: Diagnosis, crd: Obj, *, is_unreadable: bool) -> set[Ref]:
    """The API server's cache can go on listing objects that it can no longer delete, so its complaints count too."""
    kind = stored_kind(crd)
    complaint = f"conversion webhook for {kind.group}/"
    waiting = {
        Ref.of(namespace)
        for namespace in diagnosis.dying_namespaces.values()
        if _mentions(namespace, complaint, f"Kind={kind.name} ")
    }
    if is_unreadable or may_hold_old_versions(crd):
        # An unknown finalizer is never stripped, so its object would stay all the same.
        freed = [obj for obj in kind.among(diagnosis.terminating) if all(map(is_known_finalizer, finalizers_of(obj)))]
        waiting.update(diagnosis.held_by(freed), [Ref.of(crd)] if kind in diagnosis.dying_crds else [])
    return waiting


def namespaces_calling(diagnosis: Diagnosis, service: Ref) -> tuple[Ref, ...]:
    """The terminating namespaces that complain of a call to this Service."""
    return refs(
        obj for obj in diagnosis.dying_namespaces.values() if _mentions(obj, f"{service.name}.{service.namespace}.")
    )


def _mentions(obj: Obj, *phrases: str) -> bool:
    messages = (each.get("message", "") for each in dig(obj, "status", "conditions", default=[]))
    return any(all(phrase in message for phrase in phrases) for message in messages)


def _service(reference: Obj) -> Ref:
    return kinds.SERVICE.named(reference["name"], reference["namespace"])


def _healths(diagnosis: Diagnosis, services: Iterable[Ref]) -> Iterator[tuple[Ref, Health]]:
    def health(service: Ref) -> Health | None:
        try:
            return diagnosis.of_service(service)
        except Unreadable:
            return None

    listed = sorted(services)
    return ((service, found) for service, found in zip(listed, concurrently(health, listed), strict=True) if found)


def _fix(health: Health, registrations: Sequence[Obj], when_gone: str) -> str:
    if health.state is not State.ABSENT:
        return (
            way_back(health) if health.namespaces else "Check the pods' logs, and that the API server can reach them."
        )
    owners = sorted(set(map(describe_owner, registrations)) - {""})
    stop = f"Stop {some(sorted(set(refs(health.to_stop))))} first. " if health.to_stop else ""
    return stop + when_gone + (f" Or restore the backend through {some(owners)}." if owners else "")


def _restarting(service: Ref, health: Health, registrations: Sequence[Obj]) -> Problem:
    finding = Finding(
        "backend-restarting",
        f"{service} is not ready yet",
        cause=f"{health.reason}, which may be temporary."
        if health.state is State.RESTARTING
        else "Its pods are ready, and the API server has not reached them yet.",
        fix="Wait, and run `doctor` again.",
        objects=refs(registrations),
        severity=Severity.WARNING,
    )
    return Problem(finding, namespaces=frozenset({service.namespace, *map(namespace_of, registrations)} - {""}))
