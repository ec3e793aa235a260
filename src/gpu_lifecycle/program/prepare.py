"""This module gathers all that a Pulumi program needs before it declares its first resource. It only reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode

from gpu_lifecycle.catalog import BUILT_IN, CATALOG
from gpu_lifecycle.catalog.generic import SINGLETONS
from gpu_lifecycle.charts.helm import Capabilities
from gpu_lifecycle.cluster.binding import identified, require_same_cluster
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import Endpoint
from gpu_lifecycle.install.composition import composition_findings, live_defaults
from gpu_lifecycle.install.drift import EditedObject, drift_findings, edited_objects, with_restorations
from gpu_lifecycle.install.edits import yield_fields
from gpu_lifecycle.install.going_back import keep_newer_crds
from gpu_lifecycle.install.helm_records import adoption_findings
from gpu_lifecycle.install.history import Move, moves, to_annotation
from gpu_lifecycle.install.pod_security import admit_baseline_pods
from gpu_lifecycle.install.transitions import Transition, transitions
from gpu_lifecycle.install.upgrade import health_findings, upgrade_findings
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import served_versions, stored_kind
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of, uid_of
from gpu_lifecycle.model.ownership import install_of, marking_stack, owned_by
from gpu_lifecycle.model.settings import AddonSettings, StackSettings
from gpu_lifecycle.model.target import ClusterTarget, Connection
from gpu_lifecycle.plan.allowances import allowance_findings
from gpu_lifecycle.plan.coherence import shortfalls
from gpu_lifecycle.plan.installs import StackPlan, is_plain
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.plan.stamps import secrets_in_names, stamp
from gpu_lifecycle.program.planning import plan_stack
from gpu_lifecycle.toolchain.tools import KUBERNETES


@dataclass(frozen=True)
class Prepared:
    """This is a stack's plan, with the facts about its cluster that declaring the resources depends on."""

    plan: StackPlan
    target: ClusterTarget | None = None  # None, like `endpoint`, in a preview that does not know the cluster yet.
    endpoint: Endpoint | None = None
    served_versions: Mapping[Kind, Sequence[str]] = field(default_factory=dict)
    found_marker: str = ""  # What the planned objects bear on the cluster. Only Preflight knows whether it is ours.
    changing: frozenset[Ref] = frozenset()  # They exist, with other content than is planned.
    outgrown: Mapping[Ref, str] = field(default_factory=dict)  # Those that cannot be updated in place, with their UIDs.
    pending: frozenset[Ref] = frozenset()  # They are new, or change.
    actions: Mapping[str, str] = field(default_factory=dict)  # By install with hooks, what Helm would call the run.
    live_installs: frozenset[str] = frozenset()  # Those that the planned objects belong to now.
    history: str = ""  # What the Lease is to record of the add-ons' versions.
    edited: Sequence[EditedObject] = ()  # They have drifted.
    restoration_findings: Sequence[Finding] = ()  # What a run that restores them finds, beyond the plan's findings.
    drift_warnings: Sequence[Finding] = ()  # What any other run says of them.


def connection_of(settings: StackSettings) -> Connection:
    if settings.cluster is None:
        raise ConfigError("gpu-lifecycle:cluster: this is required. Add it")
    return Connection(context=settings.cluster.context or "", kubeconfig=settings.cluster.kubeconfig or "")


def connect(settings: StackSettings, connection: Connection) -> tuple[Cluster, str]:
    """Return the cluster and its UID, which must be the one in the settings if they have one."""
    cluster, uid = identified(connection)
    require_same_cluster(connection, uid, (settings.cluster and settings.cluster.uid) or uid)
    return cluster, uid


def prepare(
    settings: StackSettings,
    stack: str,
    root: Path,
    secrets: Secrets,
    *,
    connection: Connection | None = None,
    earlier: Sequence[StackPlan] = (),
    judge: bool = True,
) -> Prepared:
    """Plan against the cluster. `earlier` are the plans of the components on it that this one depends on.

    `stack` is the marker that the stack's name gives. A stack that was renamed, or that took over a lost one, keeps
    another, so the plan is made for the marker that its objects bear.
    """
    connection = connection or connection_of(settings)
    cluster, uid = connect(settings, connection)
    # pulumi-kubernetes starts by reading it, and after a change of CRDs the server takes seconds to build it.
    cluster.transport.warm("/openapi/v2", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf")
    served, coming = cluster.rediscover(), _kinds_of(earlier)
    every_kind = [*(resource.kind for versions in served.values() for resource in versions), *(k for k, _ in coming)]
    capabilities = Capabilities(cluster.version(), _api_versions(every_kind))
    namespaced = dict(coming) | {kind: versions[0].namespaced for kind, versions in served.items()}

    def planned(marker: str) -> tuple[StackPlan, list[Transition]]:
        plan = _plan(
            settings,
            root,
            secrets,
            capabilities,
            namespaced,
            earlier,
            live_defaults(cluster, marker, settings),
            cluster.get,
        )
        return plan, transitions(cluster, marker, plan.installs)

    with _redacted(secrets):
        plan, steps = planned(stack)
        is_own = any(owned_by(pair.live, stack) for step in steps for pair in step.pairs)
        found = stack if is_own else _marker_on(cluster, plan)
        if found not in ("", stack):
            plan, steps = planned(stack := found)
        moving = moves(cluster, stack, steps, capabilities.kube_version)
        histories = keep_newer_crds(cluster, stack, plan, moving)
        if any(history.kept_crds for history in histories.values()):
            steps = transitions(cluster, stack, plan.installs)
            moving = [move.with_transitions(steps) for move in moving]
        plan.findings.extend(admit_baseline_pods(cluster, plan))
        edited, restoring = [], []
        if judge:
            _judge_against(cluster, stack, plan, steps, moving, secrets, capabilities.kube_version)
            if edited := edited_objects(cluster, stack, plan.namespaces, steps, secrets):
                restored = with_restorations(steps, edited)
                moving = [move.with_transitions(restored) for move in moving]
                gated = upgrade_findings(cluster, stack, plan, moving, secrets, capabilities.kube_version)
                restoring = _without_secrets([*drift_findings(edited, secrets, restoring=True), *gated], secrets)
            plan.findings.extend(list(allowance_findings(settings.allow, plan.versions, [*plan.findings, *restoring])))
    target = ClusterTarget(stack=stack, connection=connection, cluster_uid=uid, backup_dir=settings.backup_dir or "")
    versions = {kind: [each.kind.version for each in all_] for kind, all_ in served.items() if kinds.is_built_in(kind)}
    changing = [pair for step in steps for pair in step.changing]
    return Prepared(
        plan,
        target,
        cluster.endpoint,
        versions,
        found,
        changing=frozenset(Ref.of(pair.planned) for pair in changing),
        outgrown={Ref.of(pair.planned): uid_of(pair.live) for pair in changing if pair.is_outgrown},
        pending=frozenset(Ref.of(obj) for step in steps for obj in step.pending),
        actions={step.install.name: step.action for step in steps if step.install.hooks},
        live_installs=frozenset(install_of(pair.live) for step in steps for pair in step.pairs) - {""},
        history=to_annotation(histories),
        edited=edited,
        restoration_findings=[finding for finding in restoring if finding not in plan.findings],
        drift_warnings=_without_secrets(list(drift_findings(edited, secrets, restoring=False)), secrets),
    )


def prepare_offline(settings: StackSettings, root: Path, secrets: Secrets, earlier: Sequence[StackPlan]) -> Prepared:
    """Plan for a cluster that does not exist yet, as if it were a bare one of the pinned Kubernetes version."""
    namespaced = dict(_kinds_of(earlier)) | dict.fromkeys(kinds.CLUSTER_SCOPED, False)
    with _redacted(secrets):
        plan = _plan(settings, root, secrets, Capabilities(KUBERNETES.version, []), namespaced, earlier, {})
    plan.findings[:] = _without_secrets(plan.findings, secrets)
    return Prepared(plan)


def _without_secrets(findings: Sequence[Finding], secrets: Secrets) -> list[Finding]:
    return [replace(finding, cause=secrets.redact(finding.cause)) for finding in findings]


@contextmanager
def _redacted(secrets: Secrets) -> Iterator[None]:
    """Helm and the schema check can quote values."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(secrets.redact(str(error))) from None


def _plan(
    settings: StackSettings,
    root: Path,
    secrets: Secrets,
    capabilities: Capabilities,
    namespaced: Mapping[Kind, bool],
    earlier: Sequence[StackPlan],
    defaults: Mapping[Ref, bool],
    read: Callable[[Ref], Obj | None] = lambda ref: None,
) -> StackPlan:
    """An add-on that an earlier component installs counts as external, and is judged by its plan."""
    provided = {install.name: install for each in earlier for install in each.installs}
    bundled = {bundle.install for name in settings.addons for bundle in CATALOG[name].chart.bundles}
    needed = bundled.union(*(CATALOG[name].neighbours.requires for name in (*settings.addons, *bundled)))
    needed |= {entry.name for entry in SINGLETONS} if settings.addons.keys() - BUILT_IN.keys() else set()
    needed = needed.intersection(CATALOG.listable).union(*(addon.after for addon in settings.addons.values()))
    external = {name: AddonSettings(external=True) for name in sorted(needed & provided.keys())}
    crds = {name_of(crd) for each in earlier for crd in kinds.CRD.among(each.objects)}
    settings = settings.model_copy(update={"addons": external | settings.addons})
    plan = plan_stack(
        settings, root, capabilities, namespaced, defaults, read=read, secrets=secrets, provided_crds=crds
    )
    plan.external[:] = [name for name in plan.external if name not in provided]
    for name, install in provided.items():
        plan.findings.extend(shortfalls(name, install.objects, plan.versions))
    plan.findings.extend(secrets_in_names(plan.objects, secrets))
    stamp(plan.installs, secrets)
    return plan


def _kinds_of(plans: Sequence[StackPlan]) -> list[tuple[Kind, bool]]:
    """List each served version of the planned CRDs, and whether it is namespaced."""
    return [
        (replace(stored_kind(crd), version=version), crd["spec"]["scope"] == "Namespaced")
        for plan in plans
        for crd in kinds.CRD.among(plan.objects)
        for version in served_versions(crd)
    ]


def _marker_on(cluster: Cluster, plan: StackPlan) -> str:
    """Name the marker that most of the planned objects bear. CRDs do not count, as stacks can share them."""
    live = cluster.lookup(Ref.of(obj) for obj in plan.objects if is_plain(Kind.of(obj))).values()
    markers = sorted(marker for obj in live if (marker := marking_stack(obj)) and owned_by(obj, marker))
    return mode(markers) if markers else ""


def _judge_against(
    cluster: Cluster,
    stack: str,
    plan: StackPlan,
    steps: Sequence[Transition],
    moving: Sequence[Move],
    secrets: Secrets,
    kubernetes: str,
) -> None:
    """Run the checks that need the objects' bodies, and add their findings to the plan. Preflight does the rest."""
    for transition in steps:
        yield_fields(cluster, transition)
    found = [
        *health_findings(cluster, steps),
        *plan.findings,
        *composition_findings(cluster, stack, plan),
        *adoption_findings(cluster, plan),
        *upgrade_findings(cluster, stack, plan, moving, secrets, kubernetes),
    ]
    plan.findings[:] = _without_secrets(found, secrets)


def _api_versions(served: Sequence[Kind]) -> list[str]:
    """List the served APIs as Helm does for `.Capabilities.APIVersions`."""
    return sorted({name for kind in served for name in (kind.api_version, f"{kind.api_version}/{kind.name}")})
