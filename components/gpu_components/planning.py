"""Turning a component's arguments into a plan, with or without a cluster to ask."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi

from gpu_components.cluster import ClusterSource, agreed_connection
from gpu_components.inputs import assumed, unknown_paths
from gpu_lifecycle.cluster.binding import identified
from gpu_lifecycle.model.errors import ConfigError, Unreachable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.target import Connection
from gpu_lifecycle.model.text import some
from gpu_lifecycle.plan.installs import StackPlan
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.prepare import Prepared, prepare, prepare_offline
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import validated

_CLUSTER = "the cluster"


@dataclass(frozen=True)
class Arguments:
    """All that a component was given, with its Outputs awaited."""

    name: str
    marker: str  # The one that its name gives it.
    project: Project
    given: Obj = field(repr=False)
    secrets: Secrets
    sources: Sequence[ClusterSource] = ()
    earlier: Sequence["Planned"] = ()  # The platforms that it depends on.
    awaits_resources: bool = False  # In a preview: something that it depends on has yet to be created.


@dataclass(frozen=True, eq=False)
class Planned:
    """A component's plan, and what it rests on."""

    arguments: Arguments
    settings: StackSettings
    prepared: Prepared
    earlier: Sequence["Planned"] = ()  # Those on the same cluster.
    unknown: Sequence[str] = ()  # What a preview does not know. With any, the checks wait for `up`.

    @property
    def cluster(self) -> frozenset[object]:
        return frozenset([self.prepared.target.cluster_uid]) if self.prepared.target else _makers(self.arguments)


def _makers(arguments: Arguments) -> frozenset[Any]:
    return frozenset(each for source in arguments.sources for each in source.needs)


def plan_component(arguments: Arguments) -> Planned:
    unknown = unknown_paths(arguments.given)
    if not unknown:
        return _deferring(_plan(arguments, arguments.given, []))
    failure = ""
    for placeholders in (True, False):
        try:
            return _deferring(_plan(arguments, assumed(arguments.given, placeholders=placeholders), unknown))
        except ConfigError as error:
            failure = (
                f"Without those values no object can be shown, so do not trust the deletions in this preview: {error}"
            )
    return _deferring(
        _plan(arguments, {**assumed(arguments.given, placeholders=False), "addons": {}}, unknown), failure
    )


def _plan(arguments: Arguments, given: Obj, unknown: Sequence[str]) -> Planned:
    root, secrets = arguments.project.root, arguments.secrets
    # Half of `cluster` would not pass validation.
    is_named = not any(path.partition(".")[0] == "cluster" for path in unknown)
    settings = validated(
        given if is_named else {**given, "cluster": None}, arguments.project, arguments.name, secrets, prefix=""
    )
    connection = _connection(arguments, settings) if is_named else None
    cluster = _makers(arguments) if connection is None or not arguments.earlier else {identified(connection)[1]}
    earlier = [each for each in arguments.earlier if not each.cluster.isdisjoint(cluster)]
    plans: list[StackPlan] = [each.prepared.plan for each in earlier]
    if connection is None:
        return Planned(
            arguments, settings, prepare_offline(settings, root, secrets, plans), earlier, [*unknown, _CLUSTER]
        )
    prepared = prepare(
        settings, arguments.marker, root, secrets, connection=connection, earlier=plans, judge=not unknown
    )
    return Planned(arguments, settings, prepared, earlier, unknown)


def _connection(arguments: Arguments, settings: StackSettings) -> Connection | None:
    if not arguments.awaits_resources or not (settings.cluster or arguments.sources):
        return agreed_connection(settings, arguments.sources)
    # What it depends on may be the cluster, whose kubeconfig is then missing or stale.
    with suppress(ConfigError, Unreachable):
        connection = agreed_connection(settings, arguments.sources)
        return connection if connection and identified(connection) else None
    return None


def _deferring(planned: Planned, failure: str = "") -> Planned:
    """Say what the preview does not know. Findings that may rest on a stand-in are dropped."""
    if not planned.unknown:
        return planned
    name, unknown = planned.arguments.name, some(planned.unknown)
    if not pulumi.runtime.is_dry_run():
        raise ConfigError(f"{name}: this run does not know {unknown}. Run it without --target or --exclude.")
    note = Finding(
        "checks-deferred",
        f"The checks of {name} run at `up`, as this preview does not know {unknown}",
        cause=failure or "Its objects are shown as far as they can be rendered without that, and can still change.",
        fix="Nothing. `up` runs every check before the component's first write.",
        severity=Severity.WARNING,
    )
    plan = planned.prepared.plan
    kept = plan.findings if planned.unknown == [_CLUSTER] else []
    return replace(planned, prepared=replace(planned.prepared, plan=replace(plan, findings=[*kept, note])))
