"""The table of `verify`: a row for each link from the operator's pods to the queues.

A row states facts. Each of `doctor`'s findings is a row too, and its blockers are the rows that fail. Beyond those,
`verify` fails only where it has nothing to show: with no GPU meant to be on offer, or with a link that it cannot read.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Role
from gpu_lifecycle.catalog.symptoms import Gpus
from gpu_lifecycle.doctor.checks.answers import REGISTRATION_IDS, addon_registrations, answer_of
from gpu_lifecycle.doctor.checks.gpus import gpu_nodes, hindrance, takes_work
from gpu_lifecycle.doctor.checks.pods import addon_pods, vendor_status
from gpu_lifecycle.doctor.checks.queues import queues_by_kind
from gpu_lifecycle.doctor.diagnose import examine
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj, Ref, holds, name_of, refs
from gpu_lifecycle.model.results import Result, Status
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import has_ended

_MOST_ALIKE = 10  # More nodes than this with the same facts share a row.
# The findings of each check. Any other belongs to `cluster`.
_FINDINGS = {
    "pods": (
        "unhealthy-pod",
        "pods-refused",
        "pods-missing",
        "missing-controller",
        "controller-scaled-down",
        "orphaned-finalizer",
    ),
    "status": ("vendor-not-ready", "conflicting-resources", "runtime-class-conflict", "toolkit-misconfigured"),
    "gpus": ("node-without-gpus", "too-few-gpus", "mig-config-failed", "no-usable-gpu"),
    "driver": tuple(f"driver-upgrade-{phase}" for phase in ("failed", "stalled", "manual", "skipped")),
    "webhook": REGISTRATION_IDS,
    "queues": ("inactive-queue",),
}


def verify(diagnosis: Diagnosis) -> list[Result]:
    judged = [_judged(problem.finding) for problem in examine(diagnosis)]
    named = {ref for row in judged for ref in row.objects}
    links = {
        "pods": _pods(diagnosis),
        "status": _statuses(diagnosis),
        "gpus": _nodes(diagnosis, judged),
        "webhook": _registrations(diagnosis),
        "queues": _queues(diagnosis),
        "migration": _confirmations(diagnosis),
    }
    facts: list[Result] = []
    for name, rows in links.items():
        try:
            facts += [row for row in rows if name == "gpus" or named.isdisjoint(row.objects)]
        except Unreadable as error:
            facts.append(
                Result(name, "the cluster", Status.FAILED, str(error), "Run as a user with permission to read it.")
            )
    return [*facts, *judged]


def _judged(finding: Finding) -> Result:
    """A finding takes the place of the rows whose objects it names."""
    objects = finding.objects
    check = next((name for name, ids in _FINDINGS.items() if finding.id in ids), "cluster")
    if finding.id == "migration-incomplete":
        check = finding.addon
    elif check == "webhook" and objects[0].kind == kinds.API_SERVICE:
        check = "apiservice"
    names = f" See {some(objects, 3)}." if objects else ""
    detail = f"[{finding.id}] {finding.summary}. {finding.cause}{names}"
    subject = finding.addon or (objects[0].namespace or objects[0].name if objects else "the cluster")
    return Result(check, subject, Status.FAILED if finding.blocks else Status.WARNING, detail, finding.fix, objects)


def _pods(diagnosis: Diagnosis) -> Iterator[Result]:
    installs = diagnosis.installs()
    for namespace in sorted({namespace for _, namespace in installs}):
        pods = [pod for pod in addon_pods(diagnosis, namespace) if not has_ended(pod)]
        subject = f"{namespace} ({', '.join(entry.name for entry, place in installs if place == namespace)})"
        detail = f"{sum(holds(pod, 'Ready') for pod in pods)} of {len(pods)} ready"
        yield Result("pods", subject, Status.OK, detail, objects=refs([*pods, *diagnosis.workloads(namespace)]))


def _statuses(diagnosis: Diagnosis) -> Iterator[Result]:
    for entry in {entry.name: entry for entry, _ in diagnosis.installs() if entry.role is Role.OPERATOR}.values():
        resources, verdict = vendor_status(diagnosis, entry)
        if not resources and entry.checks.gpus:
            detail = f"there is no {entry.checks.status_kinds[0].name}"
            yield Result("status", entry.name, Status.WARNING, detail, "Create one.")
        elif resources or not entry.checks.status_kinds:
            doubt = verdict.waiting or verdict.unverified
            detail = doubt or f"{some(refs(resources), 3) or 'it'} is ready"
            fix = "Nothing, if that is expected or temporary."
            yield Result("status", entry.name, Status.WARNING if doubt else Status.OK, detail, fix, refs(resources))


def _nodes(diagnosis: Diagnosis, judged: Sequence[Result]) -> Iterator[Result]:
    named, usable = {ref for row in judged if row.check in ("gpus", "driver") for ref in row.objects}, False
    for entry, gpus, nodes in gpu_nodes(diagnosis.snapshot):
        usable = usable or any(takes_work(node) and offered for node, offered in nodes)
        alike: dict[tuple[str, str], list[Obj]] = defaultdict(list)
        for node, offered in nodes:
            if Ref.of(node) not in named:
                alike[_node_facts(gpus, node, offered)].append(node)
        for (detail, fix), own in alike.items():
            groups: Sequence[list[Obj]] = [own] if len(own) > _MOST_ALIKE else [[node] for node in own]
            for group in groups:
                subject = f"{name_of(group[0]) if len(group) == 1 else count(len(group), 'node')} ({entry.name})"
                yield Result("gpus", subject, Status.WARNING if fix else Status.OK, detail, fix, refs(group))
        versions = Counter(filter(None, (gpus.driver_version(node) for node, _ in nodes)))
        if len(versions) > 1:
            detail = "nodes differ: " + ", ".join(f"{number} with {name}" for name, number in sorted(versions.items()))
            yield Result("driver", entry.name, Status.WARNING, detail, "Let the driver upgrade finish.")
    if not usable and all(row.status is not Status.FAILED for row in judged):
        fix = "Add a GPU node, and install its vendor's operator."
        yield Result("gpus", "the cluster", Status.FAILED, "no schedulable node offers a GPU", fix)


def _node_facts(gpus: Gpus, node: Obj, offered: dict[str, int]) -> tuple[str, str]:
    """Return what a node's row says, and what to do if it gives no GPU to new pods."""
    facts = [
        "labelled" if gpus.on_node(node) else "not labelled",
        f"allocatable {some(f'{name}={number}' for name, number in sorted(offered.items())) or 'none'}",
        f"driver {gpus.driver_version(node) or 'unknown'}",
    ]
    if why := hindrance(node):
        return ", ".join([*facts, why.removeprefix("is ")]), "Bring the node back, or uncordon it."
    if not offered:
        return ", ".join(facts), "Unless it is opted out or being set up, look at its driver and device plugin pods."
    return ", ".join(facts), "" if gpus.on_node(node) else gpus.if_unlabelled


def _registrations(diagnosis: Diagnosis) -> Iterator[Result]:
    for ref, called in addon_registrations(diagnosis):
        answer, check = answer_of(diagnosis, ref, called), "apiservice" if ref.kind == kinds.API_SERVICE else "webhook"
        detail = "it answered a request" if answer["isSent"] else "its backend is ready; no request reached it"
        status = Status.WARNING if answer["error"] else Status.OK
        yield Result(check, ref.name, status, answer["error"] or detail, "Fix the other rows first.", (ref,))


def _queues(diagnosis: Diagnosis) -> Iterator[Result]:
    for kind, queues in (each for entry in CATALOG.values() for each in queues_by_kind(diagnosis, entry)):
        active = sum(holds(queue, "Active") for queue in queues)
        status, fix = Status.OK if active == len(queues) else Status.WARNING, "Fix the other rows first."
        yield Result("queues", kind.name, status, f"{active} of {len(queues)} active", fix, refs(queues))


def _confirmations(diagnosis: Diagnosis) -> Iterator[Result]:
    for entry in {entry.name: entry for entry, _ in diagnosis.installs()}.values():
        for claim in entry.upgrades.confirmations(diagnosis.snapshot):
            yield claim if claim.status is Status.OK else replace(claim, status=Status.WARNING)
