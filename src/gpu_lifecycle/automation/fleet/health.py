"""This module checks that what a stack installed still works. A cluster that cannot be asked is never healthy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gpu_lifecycle.automation.engine import Engine, NoSuchStack, Request
from gpu_lifecycle.automation.fleet.outcomes import Outcome, State
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.steps import start_order
from gpu_lifecycle.automation.stored import StoredStack
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.install.readiness import verdict
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.objects import Obj, Ref, dig, is_terminating
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import outdated_replicas, replicas
from gpu_lifecycle.ordering.graph import READINESS


@dataclass(frozen=True)
class Installed:
    """This is what the backend says of a stack. It is read once, whereas each `look` asks the cluster again."""

    stored: StoredStack
    last_run: Obj
    error: str = ""

    @classmethod
    def read(cls, request: Request) -> "Installed":
        try:
            engine = Engine(request, Report(request.stack))
            stored, run = engine.stored(), engine.last_run()
        except NoSuchStack:
            return cls(StoredStack({}), {})
        except LifecycleError as error:
            return cls(StoredStack({}), {}, str(error))
        if run is None:
            return cls(stored, {})
        ended = run.end_time.replace(tzinfo=UTC).isoformat() if run.end_time else None
        return cls(stored, {"kind": run.kind, "result": run.result, "ended": ended})

    @property
    def age(self) -> float:
        """Return the seconds since the last run ended. A clock that is behind, or a run under way, gives 0."""
        ended = self.last_run.get("ended")
        return max((datetime.now(UTC) - datetime.fromisoformat(ended)).total_seconds(), 0) if ended else 0

    def look(self) -> Outcome:
        if self.error:
            return Outcome(State.UNKNOWN, self.error)
        if not (platforms := self.stored.platforms):
            return Outcome(State.ABSENT, "The stack has no resources. Run `up`.")
        versions = {name: version for platform in platforms for name, version in platform.versions.items()}
        result = {"cluster": self.stored.cluster_names, "addons": versions, "lastRun": self.last_run or None}
        try:
            seen = [_examine(platform.connect(), platform.guard(READINESS)) for platform in platforms]
        except Refused as refusal:
            findings = [finding.to_json() for finding in refusal.findings]
            return Outcome(State.UNKNOWN, refusal.findings[0].summary, {**result, "findings": findings})
        except LifecycleError as error:
            return Outcome(State.UNKNOWN, str(error), result)
        faults, doubts = ([line for lines in part for line in lines] for part in zip(*seen, strict=True))
        if faults:
            return Outcome(State.UNHEALTHY, "\n".join(faults), result)
        listed = ", ".join(f"{name} {versions[name]}" for name in sorted(versions, key=start_order))
        return Outcome(State.HEALTHY, "; ".join([listed or "no add-ons", *doubts]), result)

    def status(self) -> Outcome:
        """Check health as `look` does, and report a failed last run: pods can run well on a half-changed cluster."""
        seen = self.look()
        if seen.state is State.HEALTHY and self.last_run.get("result") == "failed":
            return Outcome(State.FAILED, f"Its last {self.last_run['kind']} failed. {seen.detail}", seen.result)
        return seen


def _examine(cluster: Cluster, readiness: Obj) -> tuple[list[str], list[str]]:
    if not readiness:
        return ["Its first `up`, or a destroy, did not finish."], []
    faults, doubts = [], []
    for install in readiness["installs"]:
        name, inventory = install["name"], list(map(Ref.from_key, install["inventory"]))
        found = list(_faults(cluster, inventory))
        judged = None if found else verdict(cluster, name, inventory)
        faults += [f"{name}: {fault}" for fault in [*found, judged and judged.waiting] if fault]
        doubts += [f"{name} is unverified"] if judged and judged.unverified else []
    return faults, doubts


def _faults(cluster: Cluster, inventory: Sequence[Ref]) -> Iterator[str]:
    for ref in inventory:
        if ref.kind in kinds.CONTROLLERS and (live := cluster.get(ref)):
            # In a rollout that is stuck, the ready pods are the old ones.
            ready = max(dig(live, "status", "readyReplicas", default=0) - outdated_replicas(live), 0)
            if ready < (wanted := replicas(live)):
                yield f"{ref} has {ready} of {wanted} pods ready and up to date"
    # Custom resources are left to the vendor's verdict: a dead converter would hide the cause above.
    built_in = [ref for ref in inventory if kinds.is_built_in(ref.kind) and ref.kind not in kinds.STORAGE]
    present = cluster.lookup(built_in)
    if missing := [ref for ref in built_in if ref not in present or is_terminating(present[ref])]:
        yield f"the cluster lacks {some(missing)}"
