"""What a provider can know of the Pulumi run that it serves.

Pulumi calls `delete` alike for a destroy, a replacement, a rename and a run that is limited to some resources. A guard
must tell these apart before it touches anything but its own place in state. This module gathers the evidence.
"""

import logging
import os
import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from gpu_lifecycle.catalog import Catalog
from gpu_lifecycle.cluster.binding import connect_bound, verified
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model.findings import Finding, Waiver
from gpu_lifecycle.model.objects import Obj, Ref
from gpu_lifecycle.model.target import ClusterTarget, Connection
from gpu_lifecycle.model.waivers import environment_waivers

# --target, --exclude and their variants; or -t or -x, also after other short flags that take no value.
_LIMITING_FLAG = re.compile(r"--(target|exclude)(?!-dependents|-protected=(?i:false|0))|-[^-=smcCpv]*[tx]")
_LIMITING_VARIABLE = re.compile(r"PULUMI_OPTION_(TARGET|EXCLUDE)(?!_DEPENDENTS)")
_log = logging.getLogger("gpu_lifecycle.run")


@dataclass(frozen=True)
class Drift:
    """The objects that others have edited on the cluster."""

    markers: Sequence[str] = ()  # See `edit_marker`.
    field_markers: Sequence[str] = ()  # See `EditedObject.field_markers`.
    keys: Sequence[str] = ()
    plain: Sequence[Obj] = ()  # As planned: those that belong to pulumi-kubernetes.
    findings: Sequence[Finding] = ()  # Of a run that restores them.
    warnings: Sequence[Finding] = ()  # Of a run that leaves them.

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocks]


@dataclass(frozen=True)
class Update:
    """What Preflight's check learned of this run. A destroy has no check, so none of it applies there."""

    target: ClusterTarget
    waivers: Sequence[Waiver]
    installs: frozenset[str]
    wanted: frozenset[str]
    state_id: str = ""
    is_takeover: bool = False  # Of the objects of a state that is lost.
    is_heir: bool = False  # This state got its objects by a takeover, now or in an earlier run.
    unwanted: frozenset[Ref] = frozenset()  # Live objects of the installs that stay and are not protected.
    changing: Sequence[Obj] = ()  # As planned: the objects of pulumi-kubernetes that differ on the cluster.
    with_secrets: Sequence[Obj] = ()  # As planned.
    pod_makers: Sequence[Obj] = ()  # As planned: the new or changing objects that lead to pods.
    rotations: Mapping[str, int] = field(default_factory=dict)  # By object: how often its secrets have changed.
    crd_digests: Mapping[str, str] = field(default_factory=dict)  # By name, of the stack's live CRDs.
    in_the_way: Mapping[Ref, str] = field(default_factory=dict)  # Each with its install. See `clear_the_way`.
    drift: Drift = Drift()


def engine_arguments() -> list[str] | None:
    """The command line of the `pulumi` that started this process, or None if there is none to be seen."""
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            program, *arguments = parent.cmdline() or [""]
            if "pulumi" in (Path(program).stem, parent.name()):
                return arguments
    return None


def is_limited(arguments: Sequence[str] | None, variables: Mapping[str, str]) -> bool:
    """Whether a run may leave some resources out. A run that cannot be seen counts as limited."""
    settings = (name for name, value in variables.items() if value.lower() not in ("", "0", "false"))
    return (
        arguments is None or any(map(_LIMITING_FLAG.match, arguments)) or any(map(_LIMITING_VARIABLE.match, settings))
    )


@dataclass(eq=False)
class PlatformRun:
    """What a run has learned of one platform, and has done to it so far."""

    update: Update | None = None
    components: set[str] = field(default_factory=set)  # Those that claim its marker. More than one is refused.
    # By provider and subject: what the program still declares, and whether the copy that stays is in place yet.
    declared: dict[tuple[str, str], bool] = field(default_factory=dict)
    replaced: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)  # The outputs of the old copies.
    drained: set[str] = field(default_factory=set)  # The installs whose drain has run.
    lease_holders: set[str] = field(default_factory=set)  # The state ids that were seen to have no namesake.
    edited: dict[Ref, float] = field(default_factory=dict)  # Custom resources that it has updated, and when.
    traits: dict[str, Obj] = field(default_factory=dict)  # By install, as the first resource that had them stores them.
    first_actions: dict[str, str] = field(default_factory=dict)  # By install: what its first hooks were run for.
    restoring: Drift = field(default_factory=Drift)  # The update's drift, if a refresh has seen it and the gates pass.
    has_moved: bool = False  # The platform is on another cluster now, and this one gets no further request.
    is_unreachable: bool = False  # As of the last attempt, where the user lets such a cluster's resources be dropped.

    def is_leaving(self, install: str) -> bool:
        return not RUN.is_partial and not (self.update and install in self.update.installs)

    @property
    def whole_update(self) -> Update | None:
        """The update, unless the run is limited to some resources."""
        return None if RUN.is_partial else self.update


@dataclass(eq=False)
class Run:
    """The state of one run. One process serves all of its dynamic resources, of every platform."""

    _platforms: dict[tuple[str, str], PlatformRun] = field(default_factory=dict)
    _clusters: dict[tuple[Connection, str], Cluster] = field(default_factory=dict)

    @cached_property
    def is_partial(self) -> bool:
        """A partial run must do only what its preview shows, so its guards delete and stop nothing."""
        partial = is_limited(engine_arguments(), os.environ)
        _log.info("this run covers %s", "only some resources, or cannot be seen" if partial else "the whole stack")
        return partial

    def platform(self, marker: str, cluster_uid: str) -> PlatformRun:
        return self._platforms.setdefault((marker, cluster_uid), PlatformRun())

    def of(self, session: Session) -> PlatformRun:
        return self.platform(session.stack, session.target.cluster_uid)

    def session(self, stored: ClusterTarget) -> Session:
        run = self.platform(stored.stack, stored.cluster_uid)
        # What is being deleted still has the kubeconfig and backup folder of the run before.
        target = run.update.target if run.update else stored
        place = target.connection, target.cluster_uid
        with _lock:
            if is_new := place not in self._clusters:
                self._clusters[place] = connect_bound(*place)
        cluster = self._clusters[place] if is_new else verified(self._clusters[place], *place)
        waivers = [*environment_waivers(), *(run.update.waivers if run.update else ())]
        return Session(cluster, target, waivers, run.is_leaving, Catalog.of_state(run.traits))


_lock = threading.Lock()
RUN = Run()
