"""Controllers that are gone, or scaled to zero, while the rest of their install stands."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from gpu_lifecycle.catalog import CATALOG, releasing
from gpu_lifecycle.catalog.operands import operands_of
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import Problem, is_blocked
from gpu_lifecycle.doctor.releases import workloads_of
from gpu_lifecycle.install.troubles import live_resources
from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, has_labels, namespace_of, refs
from gpu_lifecycle.model.ownership import STACK_LABEL, install_of, is_kept, marking_stack, owned_by
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import account_of, replicas, runs_image, selects
from gpu_lifecycle.teardown.liveness import State


def missing_controllers(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    """The best evidence comes first: Helm's record, then a stack's markers, then a vendor's running operands."""
    told: set[str] = set()
    for check in (_of_releases, _of_stacks, _of_operands):
        found: list[Problem] = []
        with suppress(Unreadable):
            found += (problem for problem in check(diagnosis) if problem.finding.addon not in told)
        told |= {problem.finding.addon for problem in found}
        yield from found


def scaled_down(diagnosis: Diagnosis, known: Sequence[Problem]) -> Iterator[Problem]:
    """A copy that is stopped in one namespace while another runs elsewhere has only been replaced."""
    for entry, namespace in diagnosis.installs():
        controllers = [obj for obj in diagnosis.controllers(entry) if not diagnosis.is_leaving(obj)]
        if is_blocked([namespace], known) or any(
            replicas(obj) for obj in controllers if namespace_of(obj) != namespace
        ):
            continue
        finding = Finding(
            "controller-scaled-down",
            f"{entry.name}'s controller is scaled to zero",
            cause="While the controller is stopped, nothing reconciles the add-on's resources.",
            fix="Scale it up again with `kubectl scale`, or finish removing the add-on.",
            objects=refs(obj for obj in controllers if namespace_of(obj) == namespace and not replicas(obj)),
            addon=entry.name,
        )
        yield from (Problem(each, namespaces=frozenset({namespace})) for each in finding.if_any_objects())


def _problem(addon: str, evidence: str, fix: str, objects: Sequence[Ref]) -> Problem:
    finding = Finding(
        "missing-controller",
        f"{addon} is installed, but its controller is gone",
        cause=f"{evidence} Without the controller, nothing reconciles the add-on's resources.",
        fix=fix,
        objects=tuple(objects),
        addon=addon,
    )
    return Problem(finding, namespaces=frozenset(ref.namespace for ref in objects if ref.namespace))


def _of_releases(diagnosis: Diagnosis) -> Iterator[Problem]:
    charts: dict[releases.Release | None, set[str]] = defaultdict(set)
    for obj in diagnosis.notable:
        charts[releases.release_of(obj)].add(releases.chart_of(obj)[0])
    present = set(refs(diagnosis.workloads()))
    for release, (*_, record) in sorted(diagnosis.histories().items()):
        by_chart = [entry for chart in sorted(charts[release] - {""}) for entry in releasing(release.name, chart)]
        entries = [*releasing(release.name), *by_chart]
        if not entries or releases.status_of(record) != "deployed" or diagnosis.is_leaving(record):
            continue
        with suppress(Unreadable):
            if gone := sorted(set(workloads_of(diagnosis.snapshot, record)) - present):
                fix = "Run `helm upgrade` with the release's chart, version and values, which recreates the controller."
                yield _problem(entries[0].name, f"{release} includes {some(gone, 3)}, which was deleted.", fix, gone)


def _of_stacks(diagnosis: Diagnosis) -> Iterator[Problem]:
    installs: dict[tuple[str, str], list[Obj]] = defaultdict(list)
    marked = [obj for kind in (kinds.SERVICE_ACCOUNT, kinds.SERVICE) for obj in _marked(diagnosis, kind)]
    for obj in (*marked, *diagnosis.workloads(), *diagnosis.snapshot.each(kinds.CRD)):
        stack = marking_stack(obj)
        is_standing = not (diagnosis.is_leaving(obj) or is_kept(obj) or releases.hook_events(obj))
        if stack and owned_by(obj, stack) and is_standing:
            installs[stack, install_of(obj)].append(obj)
    for (stack, install), objects in sorted(installs.items()):
        if left := _left_behind(diagnosis, install, objects):
            evidence = f"Stack {stack} still has {some(refs(left), 3)}, but no workload of this add-on."
            fix = (
                "Run `gpu-lifecycle up`, which recreates the controller. If the add-on was being removed, finish that "
                "removal instead."
            )
            yield _problem(install, evidence, fix, refs(left))


def _marked(diagnosis: Diagnosis, kind: Kind) -> list[Obj]:
    return diagnosis.snapshot.ask(f"probes/marked/{kind.key}", partial(_list_marked, kind))


def _list_marked(kind: Kind, cluster: Cluster) -> list[Obj]:
    return list(cluster.each(kind, labels=STACK_LABEL))


def _left_behind(diagnosis: Diagnosis, install: str, objects: Sequence[Obj]) -> list[Obj]:
    """No list of a stack's objects is on the cluster, so a workload is missed by what was made for it."""
    accounts, entry = kinds.SERVICE_ACCOUNT.among(objects), CATALOG.get(install)
    running = [obj for obj in objects if Kind.of(obj) in kinds.LONG_RUNNING]
    in_use = set(map(account_of, diagnosis.workloads()))
    idle = [account for account in accounts if Ref.of(account) not in in_use]
    if entry and entry.controller.runs_in and not entry.controller.is_optional:
        # A Deployment that is left may be the controller under another name, unless it has the add-on's own image.
        is_bare = not any(Kind.of(obj) in kinds.CONTROLLERS for obj in running)
        is_known = any(runs_image(obj, entry.chart.versioned_image) for obj in running)
        if accounts and (is_bare or (idle and is_known)):
            # The Lease that the deleted controller left in its own namespace still looks held for a while.
            own = Footprint(install=install, namespace=namespace_of((idle or accounts)[0]))
            if diagnosis.of_others(entry, own=own).state is State.ABSENT:
                return idle or accounts
    elif idle and not running and kinds.CRD.among(objects):
        return idle
    # A Service can be for others' pods, or for later ones. So an idle account must bear the labels that it selects.
    return [service for service in kinds.SERVICE.among(objects) if _has_lost_backend(diagnosis, service, idle)]


def _has_lost_backend(diagnosis: Diagnosis, service: Obj, idle: Sequence[Obj]) -> bool:
    selector, home = dig(service, "spec", "selector"), namespace_of(service)
    if not selector or not any(namespace_of(account) == home and has_labels(account, selector) for account in idle):
        return False
    is_served = any(selects(service, obj) for obj in diagnosis.workloads(home))
    return not is_served and diagnosis.of_service(Ref.of(service)).state is State.ABSENT


def _of_operands(diagnosis: Diagnosis) -> Iterator[Problem]:
    for entry in CATALOG.values():
        resources = live_resources(diagnosis, entry)
        operands = operands_of(diagnosis.snapshot, resources)
        if operands and diagnosis.of_controller(entry).state is State.ABSENT:
            evidence = f"{some(refs(resources), 3)} still has operands, but no workload runs the operator."
            fix = "Reinstall the operator with the tool that installed it."
            yield _problem(entry.name, evidence, fix, refs([*resources, *operands]))
