"""Objects that carry the mark of a Helm release whose record is gone, and so refuse the next install."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import CATALOG, csi, releasing
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import UNKNOWN_SOFTWARE, Action, Problem, Remedy
from gpu_lifecycle.doctor.releases import summary_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, labels_of, name_of, namespace_of, refs
from gpu_lifecycle.model.ownership import AGGREGATOR, deployer_of, is_aggregation_ghost
from gpu_lifecycle.model.releases import Release, release_of, survives_uninstall
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.workloads import matches, pod_spec, replicas

_BINDINGS = (kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING)
_ROLES = (kinds.ROLE, kinds.CLUSTER_ROLE)
# These hold no data, and whether anything still uses them can be told.
_REMOVABLE = (*_BINDINGS, *_ROLES, kinds.CSI_DRIVER)


def stale_ownership(diagnosis: Diagnosis) -> Iterator[Problem]:
    histories = diagnosis.histories()
    marked: dict[Release, list[Obj]] = defaultdict(list)
    for obj in diagnosis.notable:
        release = release_of(obj)
        if (
            release
            and release not in histories
            and not diagnosis.is_leaving(obj)
            and not survives_uninstall(obj)
            and not deployer_of(obj)
        ):
            marked[release].append(obj)
    for release, objects in sorted(marked.items()):
        try:
            # Flux can store a record outside its release's namespace.
            namesakes = (records[-1] for other, records in histories.items() if other.name == release.name)
            if all(summary_of(diagnosis.snapshot, record)["namespace"] != release.namespace for record in namesakes):
                yield from _orphans(diagnosis, release, objects)
        except Unreadable:
            continue


def ghosts(diagnosis: Diagnosis) -> Iterator[Problem]:
    suffixes = tuple(suffix for entry in CATALOG.values() for suffix in entry.checks.aggregated_roles)
    for role in filter(is_aggregation_ghost, diagnosis.notable_of(kinds.CLUSTER_ROLE)):
        # An empty role could also be somebody's placeholder, so the catalog must know it too.
        whole = name_of(role).endswith(suffixes) and diagnosis.snapshot.get(Ref.of(role))
        if _is_aggregating(role) or (whole and is_aggregation_ghost(whole)):
            finding = Finding(
                "stale-helm-ownership",
                f"The aggregated {Ref.of(role)} came back after being deleted",
                cause="Kubernetes recreated it without its labels, so Helm refuses to install over it.",
                fix="Delete it.",
                objects=refs([role]),
            )
            problem = Problem(finding, remedies=(Remedy(Action.DELETE, role, "Kubernetes recreated it", frozenset()),))
            yield problem if whole else problem.if_named(f"clusterrole/{name_of(role)}", UNKNOWN_SOFTWARE)


def _orphans(diagnosis: Diagnosis, release: Release, objects: list[Obj]) -> Iterator[Problem]:
    here = frozenset({release.namespace})
    running = [obj for kind in kinds.WORKLOADS for obj in diagnosis.notable_of(kind) if obj in objects]
    chain = ("an install under another name fails with `invalid ownership metadata`", f"{release} has no record")
    going = [] if running else _unused(diagnosis, release, [obj for obj in objects if Kind.of(obj) in _REMOVABLE])
    if going:
        finding = Finding(
            "stale-helm-ownership",
            f"{release} is gone, and left {count(len(going), 'object')} behind",
            cause="The release's record was deleted, most likely with its namespace, so Helm can no longer remove "
            "them.",
            fix="Delete them.",
            objects=refs(going),
        )
        steps = (Remedy(Action.DELETE, obj, f"{release} is gone", here) for obj in going)
        problem = Problem(finding, chain, tuple(steps), namespaces=here)
        charts = {labels_of(obj).get("helm.sh/chart", "").rpartition("-")[0] for obj in objects} - {""}
        known = [bool(releasing(release.name, chart)) for chart in charts or [None]]
        # Another product can have an add-on as its subchart.
        is_known = all(known) or (any(known) and bool(releasing(release.name)))
        yield problem if is_known else problem.if_named(f"release/{release.namespace}/{release.name}", UNKNOWN_SOFTWARE)
    # Its registrations are judged by their backends.
    if staying := [obj for obj in objects if obj not in going and Kind.of(obj) not in kinds.REGISTRATIONS]:
        flag = " --keep-crds" if kinds.CRD.among(staying) else ""
        finding = Finding(
            "stale-helm-ownership",
            f"{count(len(staying), 'object')} of {release}, which has no record, may still be needed",
            cause=f"{some(refs(running), 3)} is still there." if running else "They may hold data or be in use.",
            fix="Install the release again under the same name and namespace, which takes them over. Or, to remove an "
            f"add-on's objects, run `gpu-lifecycle reset --namespace {release.namespace}{flag}`.",
            objects=refs(staying),
            severity=Severity.WARNING,
        )
        yield Problem(finding, chain, namespaces=here)


def _unused(diagnosis: Diagnosis, release: Release, objects: Sequence[Obj]) -> list[Obj]:
    """Bindings first, then the roles that no remaining binding grants, then the drivers without volumes."""
    own = set(map(Ref.of, objects))
    needs_rbac = any(ref.kind != kinds.CSI_DRIVER for ref in own)
    bindings = [obj for kind in _BINDINGS for obj in diagnosis.snapshot.each(kind)] if needs_rbac else []
    accounts = {
        (namespace_of(obj), pod_spec(obj).get("serviceAccountName") or "default")
        for obj in diagnosis.workloads()
        if replicas(obj) and not diagnosis.is_leaving(obj)
    }

    def is_someones(namespace: str, name: str) -> bool:
        """An account that is not the release's may be used from outside the cluster."""
        account = diagnosis.snapshot.get(kinds.SERVICE_ACCOUNT.named(name, namespace))
        is_others = account is not None and not diagnosis.is_leaving(account) and release_of(account) != release
        if is_others or (namespace, name) in accounts:
            return True
        others = (
            (*diagnosis.running_pods(namespace), *diagnosis.snapshot.each(kinds.CRON_JOB, namespace)) if account else ()
        )
        return any(pod_spec(obj).get("serviceAccountName") == name and not diagnosis.is_leaving(obj) for obj in others)

    def serves_someone(binding: Obj) -> bool:
        subjects = binding.get("subjects") or []
        places = ((s["kind"], s.get("namespace") or namespace_of(binding), s["name"]) for s in subjects)
        return any(kind != "ServiceAccount" or is_someones(namespace, name) for kind, namespace, name in places)

    staying = [binding for binding in bindings if Ref.of(binding) not in own or serves_someone(binding)]
    needed = _with_members(diagnosis, {*map(Ref.of, staying), *map(_granted, staying)})
    needed |= {Ref.of(driver) for driver in kinds.CSI_DRIVER.among(objects) if _has_volumes(diagnosis, driver)}
    unused = [obj for obj in objects if Ref.of(obj) not in needed]
    # A role that others aggregate goes last, or Kubernetes writes the aggregating one again.
    return sorted(unused, key=lambda obj: (Kind.of(obj) not in _BINDINGS, not _is_aggregating(obj), Ref.of(obj)))


def _with_members(diagnosis: Diagnosis, granted: set[Ref]) -> set[Ref]:
    """Add the ClusterRoles whose rules reach somebody by aggregation, as `aggregate-to-edit` ones do through `edit`."""
    roles = list(diagnosis.snapshot.each(kinds.CLUSTER_ROLE)) if granted else []
    rules = (
        dig(role, "aggregationRule", "clusterRoleSelectors", default=[]) for role in roles if Ref.of(role) in granted
    )
    selectors = [selector for rule in rules for selector in rule]
    members = {Ref.of(role) for role in roles if any(matches(selector, labels_of(role)) for selector in selectors)}
    return granted if members <= granted else _with_members(diagnosis, granted | members)


def _is_aggregating(role: Obj) -> bool:
    return any(entry["manager"] == AGGREGATOR for entry in role["metadata"].get("managedFields", []))


def _granted(binding: Obj) -> Ref:
    role = binding["roleRef"]
    is_local = role["kind"] == kinds.ROLE.name
    return kinds.ROLE.named(role["name"], namespace_of(binding)) if is_local else kinds.CLUSTER_ROLE.named(role["name"])


def _has_volumes(diagnosis: Diagnosis, driver: Obj) -> bool:
    return diagnosis.snapshot.ask(
        f"volumes/{name_of(driver)}", lambda cluster: bool(csi.volumes_in_use(cluster, [name_of(driver)]))
    )
