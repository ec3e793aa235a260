"""This module gathers all that a Pulumi program needs before it declares its first resource. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpu_lifecycle.charts.helm import Capabilities
from gpu_lifecycle.cluster.binding import require_same_cluster
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import Endpoint
from gpu_lifecycle.cluster.discovery import Resource
from gpu_lifecycle.install.composition import composition_findings, live_defaults
from gpu_lifecycle.install.edits import yield_fields
from gpu_lifecycle.install.helm_records import adoption_findings
from gpu_lifecycle.install.transitions import Transition, transitions
from gpu_lifecycle.install.upgrade import health_findings, upgrade_findings
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Ref, uid_of
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.target import ClusterTarget, Connection
from gpu_lifecycle.plan.installs import StackPlan
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.plan.stamps import stamp
from gpu_lifecycle.program.planning import plan_stack


@dataclass(frozen=True)
class Prepared:
    """This is a stack's plan, with the facts about its cluster that declaring the resources depends on."""

    plan: StackPlan
    target: ClusterTarget
    endpoint: Endpoint
    served_versions: Mapping[Kind, Sequence[str]]
    changing: frozenset[Ref] = frozenset()  # They exist, with other content than is planned.
    outgrown: Mapping[Ref, str] = field(default_factory=dict)  # Those that cannot be updated in place, with their UIDs.
    pending: frozenset[Ref] = frozenset()  # They are new, or change.


def connection_of(settings: StackSettings) -> Connection:
    return Connection(context=settings.cluster.context or "", kubeconfig=settings.cluster.kubeconfig or "")


def prepare(settings: StackSettings, stack: str, root: Path, secrets: Secrets) -> Prepared:
    connection = connection_of(settings)
    cluster = Cluster.connect(connection)
    uid = cluster.uid()
    require_same_cluster(connection, uid, settings.cluster.uid or uid)
    # pulumi-kubernetes starts by reading it, and after a change of CRDs the server takes seconds to build it.
    cluster.transport.warm("/openapi/v2", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf")
    served = cluster.rediscover()
    capabilities = Capabilities(cluster.version(), _api_versions(served))
    namespaced = {kind: versions[0].namespaced for kind, versions in served.items()}
    try:
        plan = plan_stack(settings, root, capabilities, namespaced, live_defaults(cluster, stack, settings))
        steps = _judge_against(cluster, stack, plan, secrets, capabilities.kube_version)
    except ConfigError as error:
        # Helm and the schema check can quote values.
        raise ConfigError(secrets.redact(str(error))) from None
    target = ClusterTarget(stack=stack, connection=connection, cluster_uid=uid, backup_dir=settings.backup_dir or "")
    versions = {
        kind: [each.kind.version for each in found] for kind, found in served.items() if kinds.is_built_in(kind)
    }
    changing = [pair for step in steps for pair in step.changing]
    pending = frozenset(Ref.of(obj) for step in steps for obj in step.pending)
    outgrown = {Ref.of(pair.planned): uid_of(pair.live) for pair in changing if pair.is_outgrown}
    return Prepared(
        plan, target, cluster.endpoint, versions, frozenset(Ref.of(p.planned) for p in changing), outgrown, pending
    )


def _judge_against(
    cluster: Cluster, stack: str, plan: StackPlan, secrets: Secrets, kubernetes: str
) -> list[Transition]:
    """Run the checks that need the objects' bodies, and return each install's change. Preflight does the rest."""
    stamp(plan.installs, secrets)
    steps = transitions(cluster, stack, plan.installs)
    for transition in steps:
        yield_fields(cluster, transition)
    found = [
        *health_findings(cluster, steps),
        *plan.findings,
        *composition_findings(cluster, stack, plan),
        *adoption_findings(cluster, plan),
        *upgrade_findings(cluster, stack, plan, steps, secrets, kubernetes),
    ]
    plan.findings[:] = [replace(finding, cause=secrets.redact(finding.cause)) for finding in found]
    return steps


def _api_versions(served: Mapping[Kind, Sequence[Resource]]) -> list[str]:
    """List the served APIs as Helm does for `.Capabilities.APIVersions`."""
    found = [resource.kind for versions in served.values() for resource in versions]
    return sorted({name for kind in found for name in (kind.api_version, f"{kind.api_version}/{kind.name}")})
