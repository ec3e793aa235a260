"""The checks of `verify`, which follow each link from the operator's pods to the queues to see if GPUs can be used."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Entry, Role
from gpu_lifecycle.catalog.offers import offers
from gpu_lifecycle.catalog.symptoms import Gpus
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.doctor.checks.certificates import bad_certificates
from gpu_lifecycle.doctor.checks.deletions import orphaned_finalizers
from gpu_lifecycle.doctor.checks.pods import addon_pods, vendor_status
from gpu_lifecycle.doctor.checks.refusals import refused_pods
from gpu_lifecycle.doctor.checks.registrations import converters
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.install.admission import lacks_pods
from gpu_lifecycle.install.registrations import silence
from gpu_lifecycle.install.troubles import troubles as vendor_troubles
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, holds, name_of, namespace_of, refs
from gpu_lifecycle.model.results import Result, Status
from gpu_lifecycle.model.scheduling import is_cordoned, is_up
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import backends, has_ended, selects
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES
from gpu_lifecycle.teardown.liveness import State

_ASK_DOCTOR = "Run `gpu-lifecycle doctor` for the cause."


def verify(cluster: Cluster, diagnosis: Diagnosis) -> list[Result]:
    checks: dict[str, Callable[[Diagnosis], Iterator[Result]]] = {
        "pods": _pods,
        "status": _statuses,
        "gpus": _nodes,
        "webhook": partial(_registrations, cluster),
        "queues": _queues,
        "migration": _confirmations,
    }
    results = []
    for name, check in checks.items():
        try:
            results += list(check(diagnosis))
        except Unreadable as error:
            results.append(Result(name, "the cluster", Status.FAILED, str(error), "Run as a user who may read that."))
    return results


def _verdict(is_fine: bool) -> Status:
    return Status.OK if is_fine else Status.FAILED


def _pods(diagnosis: Diagnosis) -> Iterator[Result]:
    installs, refused = diagnosis.installs(), [problem.finding for problem in refused_pods(diagnosis)]
    for namespace in sorted({namespace for _, namespace in installs}):
        entries = [entry for entry, place in installs if place == namespace]
        controllers = [
            obj for entry in entries for obj in diagnosis.controllers(entry) if namespace_of(obj) == namespace
        ]
        pods = [pod for pod in addon_pods(diagnosis, namespace) if not has_ended(pod)]
        unready = refs(pod for pod in pods if not holds(pod, "Ready"))
        short = refs(
            filter(lacks_pods, controllers if namespace in SYSTEM_NAMESPACES else diagnosis.workloads(namespace))
        )
        troubles = [each.reason for each in map(diagnosis.of_workload, controllers) if each.state is not State.SERVING]
        troubles += [f"not ready: {some((ref.name for ref in unready), 3)}"] if unready else []
        troubles += [f"{some(short, 3)} lacks pods"] if short else []
        causes = [finding for finding in refused if not set(short).isdisjoint(finding.objects)]
        troubles += [f"{some(finding.objects, 3)}: {finding.cause}" for finding in causes]
        fix = " ".join(dict.fromkeys(finding.fix for finding in causes)) or _ASK_DOCTOR
        detail = "; ".join([f"{len(pods) - len(unready)} of {len(pods)} ready", *troubles])
        subject = f"{namespace} ({', '.join(entry.name for entry in entries)})"
        yield Result("pods", subject, _verdict(not troubles), detail, fix, (*unready, *short))
    for finding in (problem.finding for problem in orphaned_finalizers(diagnosis)):
        yield Result("pods", finding.addon, Status.WARNING, finding.summary, finding.fix, finding.objects)


def _statuses(diagnosis: Diagnosis) -> Iterator[Result]:
    for entry in {entry.name: entry for entry, _ in diagnosis.installs() if entry.role is Role.OPERATOR}.values():
        resources, verdict = vendor_status(diagnosis, entry)
        if not resources and entry.checks.gpus:
            yield Result(
                "status", entry.name, Status.WARNING, f"there is no {entry.checks.status_kinds[0].name}", "Create one."
            )
        elif resources or not entry.checks.status_kinds:
            status = Status.FAILED if verdict.waiting else Status.WARNING if verdict.unverified else Status.OK
            detail = verdict.waiting or verdict.unverified or f"{some(refs(resources), 3) or 'it'} is ready"
            yield Result("status", entry.name, status, detail, _ASK_DOCTOR, refs(resources))


def takes_work(node: Obj) -> bool:
    return is_up(node) and not is_cordoned(node)


def gpu_nodes(reader: Reader) -> Iterator[tuple[Entry, Gpus, list[tuple[Obj, dict[str, int]]]]]:
    """Each vendor, with the nodes that have its GPUs by their labels or by what they offer, and what that is."""
    nodes = list(reader.each(kinds.NODE))
    for entry in CATALOG.values():
        if gpus := entry.checks.gpus:
            offered = offers(reader, gpus, nodes)
            own = [node for node in nodes if gpus.on_node(node) or name_of(node) in offered]
            yield entry, gpus, [(node, offered.get(name_of(node), {})) for node in own]


def _nodes(diagnosis: Diagnosis) -> Iterator[Result]:
    usable = 0
    for entry, gpus, nodes in gpu_nodes(diagnosis.snapshot):
        found = list(vendor_troubles(diagnosis, entry))
        shortages = {ref.name: each for each in found if each.id == "node-without-gpus" for ref in each.objects}
        yield from (_node(entry, gpus, node, offered, shortages.get(name_of(node))) for node, offered in nodes)
        shown = [shortages.get(name_of(node)) for node, _ in nodes]
        yield from (_trouble(entry, each) for each in found if each not in shown)
        usable += sum(bool(takes_work(node) and offered) for node, offered in nodes)
        versions = Counter(filter(None, (gpus.driver_version(node) for node, _ in nodes)))
        if len(versions) > 1:
            detail = "nodes differ: " + ", ".join(f"{number} with {name}" for name, number in sorted(versions.items()))
            yield Result("driver", entry.name, Status.WARNING, detail, "Let the driver upgrade finish.")
    if not usable:
        fix = "Install a GPU operator, or run `gpu-lifecycle doctor` if one is installed."
        yield Result("gpus", "the cluster", Status.FAILED, "no node that takes work offers a GPU", fix)


def _trouble(entry: Entry, finding: Finding) -> Result:
    check = "driver" if finding.id.startswith("driver-") else "status"
    status = Status.FAILED if finding.blocks else Status.WARNING
    return Result(check, entry.name, status, f"{finding.summary}. {finding.cause}", finding.fix, finding.objects)


def _node(entry: Entry, gpus: Gpus, node: Obj, offered: dict[str, int], shortage: Finding | None) -> Result:
    facts = [
        "labelled" if gpus.on_node(node) else "not labelled",
        f"allocatable {some(f'{name}={number}' for name, number in sorted(offered.items())) or 'none'}",
        f"driver {gpus.driver_version(node) or 'unknown'}",
    ]
    if not takes_work(node):
        status, fix = Status.WARNING, "Bring the node back, or uncordon it."
        facts.append("cordoned" if is_up(node) else "not Ready")
    elif not offered:
        status, fix = Status.FAILED, "Look at the driver and device plugin pods on it. " + _ASK_DOCTOR
    else:
        status, fix = Status.OK if gpus.on_node(node) else Status.WARNING, gpus.if_unlabelled
    detail = ", ".join(facts) + (f". {shortage.cause}" if shortage else "")
    return Result(
        "gpus", f"{name_of(node)} ({entry.name})", status, detail, shortage.fix if shortage else fix, (Ref.of(node),)
    )


def _registrations(cluster: Cluster, diagnosis: Diagnosis) -> Iterator[Result]:
    namespaces = {namespace for _, namespace in diagnosis.installs()} - set(SYSTEM_NAMESPACES)

    def serves(entry: Entry, ref: Ref) -> bool:
        service = diagnosis.snapshot.get(ref)
        return service is not None and any(selects(service, obj) for obj in diagnosis.controllers(entry))

    rows = {}
    for registration in (obj for kind in kinds.REGISTRATIONS for obj in diagnosis.snapshot.each(kind)):
        called = sorted(ref for ref in backends(registration) if ref and ref.namespace in namespaces)
        if called:
            entry = next((entry for entry in CATALOG.values() if serves(entry, called[0])), None)
            probe = entry.controller.webhook_probe if entry else None
            rows[Ref.of(registration)] = _answer(cluster, diagnosis, registration, called, probe)
    for problem in (*bad_certificates(diagnosis), *converters(diagnosis)):
        finding = problem.finding
        # Someone else's webhook is named, but only an add-on's can fail the check.
        is_fatal = finding.blocks and finding.id == "bad-certificate" and not namespaces.isdisjoint(problem.namespaces)
        for ref in finding.objects[:1] if finding.objects[0].kind == kinds.CRD else finding.objects:
            has_failed = is_fatal or (ref in rows and rows[ref].status is Status.FAILED)
            check = "apiservice" if ref.kind == kinds.API_SERVICE else "webhook"
            status, detail = Status.FAILED if has_failed else Status.WARNING, f"{finding.summary}: {finding.cause}"
            rows[ref] = Result(check, ref.name, status, detail, finding.fix, (ref,))
    yield from rows.values()


def _answer(cluster: Cluster, diagnosis: Diagnosis, registration: Obj, called: list[Ref], probe: Obj | None) -> Result:
    ref, is_api = Ref.of(registration), Kind.of(registration) == kinds.API_SERVICE
    health = min((diagnosis.of_service(service) for service in called), key=lambda each: each.state)
    trouble = health.reason if health.state is not State.SERVING else silence(cluster, ref, probe)
    is_probed = is_api or (probe is not None and cluster.may("create", Ref.of(probe)))
    detail = trouble or ("it answered a request" if is_probed else "its backend is ready; no request was sent")
    return Result("apiservice" if is_api else "webhook", ref.name, _verdict(not trouble), detail, _ASK_DOCTOR, (ref,))


def _confirmations(diagnosis: Diagnosis) -> Iterator[Result]:
    for entry in {entry.name: entry for entry, _ in diagnosis.installs()}.values():
        yield from entry.upgrades.confirmations(diagnosis.snapshot)


def _queues(diagnosis: Diagnosis) -> Iterator[Result]:
    for kind in (kind for entry in CATALOG.values() for kind in entry.checks.active_kinds):
        if queues := list(diagnosis.snapshot.each(kind)):
            idle = [queue for queue in queues if not holds(queue, "Active")]
            reasons = (f"{name_of(queue)} ({condition(queue, 'Active').get('reason', 'no status')})" for queue in idle)
            detail = f"{len(queues) - len(idle)} of {len(queues)} active" + (
                f"; not {some(reasons, 3)}" if idle else ""
            )
            # One tenant's queue that is on hold does not stop the others.
            status = Status.OK if not idle else Status.FAILED if len(idle) == len(queues) else Status.WARNING
            yield Result("queues", kind.name, status, detail, "Their condition Active says what they lack.", refs(idle))
