"""Judging whether an install works. Pulumi has awaited its controllers, and this confirms that and checks the rest."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Verdict
from gpu_lifecycle.catalog.offers import NOTHING_OFFERED
from gpu_lifecycle.catalog.operands import is_complete, operands_of, outdated_nodes, pods_by_node
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.admission import refused_workloads
from gpu_lifecycle.install.troubles import TROUBLE_IDS, troubles
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import DeadlineError
from gpu_lifecycle.model.findings import Finding, Severity, apply_waivers
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, condition, dig, name_of
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.scheduling import UNSEEN, daemon_lag, is_unseen, is_up
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import SKIP_AWAIT, hopeless_reasons, outdated_replicas, replicas
from gpu_lifecycle.teardown.liveness import STUCK_AFTER, Liveness

# A vendor's status has no generation, so for a moment after an edit it describes the old spec.
_SETTLE_SECONDS = 3
_LOOK_EVERY = 5
# How long a blocker must last to end the wait. A registry or a new node's taints can take minutes to come right.
_PATIENCE = {"driver-upgrade-stalled": 300, "unhealthy-pod": 300, "node-without-gpus": 120}
_USUAL_PATIENCE = 10
_ROLLING = ("NewReplicaSetCreated", "FoundNewReplicaSet", "ReplicaSetUpdated", "ProgressDeadlineExceeded")


def verdict(reader: Reader, install: str, inventory: Sequence[Ref]) -> Verdict:
    daemon_sets = [ref for ref in inventory if ref.kind == kinds.DAEMON_SET]
    nodes = list(reader.each(kinds.NODE)) if daemon_sets else []
    for ref in daemon_sets:
        if lag := daemon_lag(live, nodes) if (live := reader.get(ref)) else "does not exist":
            return Verdict(waiting=f"{ref} {lag}")
    for ref in inventory:
        if ref.kind == kinds.DEPLOYMENT and (live := reader.get(ref)) and (lag := rollout_lag(live)):
            return Verdict(waiting=f"{ref} {lag}")
    return CATALOG[install].checks.readiness(reader, inventory)


def rollout_lag(deployment: Obj) -> str:
    """Say what a Deployment's rollout lacks, or "". pulumi-kubernetes can pass an update on a stale status."""
    if is_unseen(deployment):
        return UNSEEN
    # While an old pod is left, it may be what answers, and what holds the Lease.
    if old := outdated_replicas(deployment):
        return f"still has {count(old, 'pod')} of an earlier revision"
    status, wanted = deployment.get("status", {}), replicas(deployment)
    updated, ready = status.get("updatedReplicas", 0), status.get("availableReplicas", 0)
    # A pod that fails after its rollout has ended must not fail every run.
    is_rolling = updated < wanted or condition(deployment, "Progressing").get("reason") in _ROLLING
    is_awaited = annotations_of(deployment).get(SKIP_AWAIT) != "true" and not dig(deployment, "spec", "paused")
    return f"has {ready} of {wanted} pods ready" if is_rolling and is_awaited and ready < wanted else ""


@dataclass
class ReadinessWait:
    """The wait for one install to work. It ends early once a blocker shows that the install never will."""

    session: Session
    install: str
    inventory: Sequence[Ref]
    edited: Mapping[Ref, float]  # By the monotonic clock.
    dropped: Collection[Ref]  # Pulumi deletes them only after this wait.
    _verdict: Verdict = field(default_factory=Verdict)
    _looked_at: float = float("-inf")
    _blocking_since: dict[str, float] = field(default_factory=dict)

    def run(self, timeout: float) -> None:
        edits = (when for ref, when in self.edited.items() if ref.kind in CATALOG[self.install].checks.status_kinds)
        settled_at = max(edits, default=float("-inf")) + min(_SETTLE_SECONDS, timeout / 2)
        self._looked_at = time.monotonic()  # Most waits are over before the first look.

        def obstacle() -> str:
            self._verdict = verdict(self.session.cluster, self.install, self.inventory)
            if self._verdict.waiting and time.monotonic() - self._looked_at >= _LOOK_EVERY:
                self._look_for_blockers()
            is_early = time.monotonic() < settled_at
            return self._verdict.waiting or ("its operator may not have seen the change yet" if is_early else "")

        advice = "Every object was applied. Look at the pods' events, or raise the add-on's `timeout`, then run again."
        try:
            wait_until(f"{self.install} to be ready", obstacle, timeout, advice)
        except DeadlineError:
            self._warn([*self._troubles(), *self._refusals()])
            raise
        self.session.judge(_unverified(self.install, self._verdict))
        self._warn(self._troubles())

    def _troubles(self) -> list[Finding]:
        liveness = Liveness(self.session.cluster, stuck_after=STUCK_AFTER)
        # This run may have just freed an old upgrade, so only its own timeout says that a driver is late.
        return list(troubles(liveness, CATALOG[self.install], patience=float("inf"))) + self._unpullable()

    def _unpullable(self) -> list[Finding]:
        """An outdated pod is about to be replaced, and one on a node that is down is not awaited."""
        cluster, status_kinds = self.session.cluster, CATALOG[self.install].checks.status_kinds
        own = filter(None, (cluster.get(ref) for ref in self.inventory if ref.kind in status_kinds))
        stuck: dict[Ref, str] = {}
        for daemons in filterfalse(is_complete, operands_of(cluster, list(own))):
            pods = pods_by_node(cluster, [daemons])
            if failing := {node: why for node in pods for why in hopeless_reasons([pods[node]]) if "Image" in why}:
                awaited = set(map(name_of, filter(is_up, cluster.each(kinds.NODE)))) - outdated_nodes(
                    cluster, [daemons]
                )
                stuck |= {Ref.of(pods[node]): why for node, why in failing.items() if node in awaited}
        return Finding(
            "unhealthy-pod",
            f"The image of {count(len(stuck), 'pod')} cannot be pulled",
            cause=some(f"{ref.name} is in {reason}" for ref, reason in stuck.items()) + ".",
            fix="Check the image's name and tag, the mirror and the pull secrets. Then run `up` again.",
            objects=tuple(sorted(stuck)),
            addon=self.install,
        ).if_any_objects()

    def _refusals(self) -> list[Finding]:
        homes = sorted({ref.namespace for ref in self.inventory if ref.kind in kinds.LONG_RUNNING})
        found = (each for home in homes for each in refused_workloads(self.session.cluster, home))
        return [replace(each, addon=self.install) for each in found]

    def _warn(self, findings: Iterable[Finding]) -> None:
        staying = (each for each in findings if not any(ref in self.dropped for ref in each.objects))
        self.session.judge(replace(each, severity=Severity.WARNING) if each.blocks else each for each in staying)

    def _is_awaited(self, finding: Finding) -> bool:
        """A large cluster always has a node in trouble, and that must not end a wait for something else."""
        waiting = self._verdict.waiting
        if finding.id == "node-without-gpus":
            return waiting == NOTHING_OFFERED
        if finding.id.startswith("driver-upgrade-"):
            return any(f" {node.name} (" in waiting for node in finding.objects)
        is_ours = finding.id in TROUBLE_IDS and any(ref in self.inventory for ref in finding.objects)
        return is_ours or finding.id in ("pods-refused", "unhealthy-pod")

    def _is_leaving_rival(self, ref: Ref) -> bool:
        return ref in self.dropped and ref.kind in CATALOG[self.install].checks.status_kinds

    def _look_for_blockers(self) -> None:
        found = apply_waivers([*self._troubles(), *self._refusals()], self.session.waivers)
        blockers = [each for each in found if each.blocks and self._is_awaited(each)]
        if rivals := [ref for each in blockers for ref in each.objects if self._is_leaving_rival(ref)]:
            self._verdict = Verdict(unverified=f"it can start only after {rivals[0]} is deleted at the end of this run")
            return
        now = self._looked_at = time.monotonic()
        since = self._blocking_since = {each.id: self._blocking_since.get(each.id, now) for each in blockers}
        self.session.judge(each for each in blockers if now - since[each.id] >= _PATIENCE.get(each.id, _USUAL_PATIENCE))


def missing_objects(cluster: Cluster, keys: Iterable[str]) -> list[Finding]:
    """Preflight has had those made again that were missing when the run began."""
    wanted = set(map(Ref.from_key, keys))
    if missing := sorted(wanted - cluster.lookup(wanted).keys()):
        finding = Finding(
            "missing-object",
            f"The cluster lacks {count(len(missing), 'object')} recorded in Pulumi's state",
            cause="Something deleted them during this run.",
            fix="Find out what deleted them. The next `up` creates them again.",
            objects=tuple(missing),
        )
        return [finding]
    return []


def _unverified(install: str, result: Verdict) -> list[Finding]:
    if not result.unverified:
        return []
    cause = result.unverified[0].upper() + result.unverified[1:] + "."
    summary, fix = f"{install} is installed, but could not be verified to work", "Nothing, if that is expected."
    return [Finding("unverified", summary, cause, fix, addon=install, severity=Severity.WARNING)]
