"""A root cause that `doctor` found: what waits on it, and the steps that repair it."""

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from gpu_lifecycle.catalog.queue_drains import DRAINING
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj, Ref, finalizers_of, labels_of, uid_of
from gpu_lifecycle.model.text import printable

# What `repair --only` takes.
REPAIRABLE = (
    "dead-apiservice",
    "dead-webhook",
    "dead-conversion-webhook",
    "stuck-namespace",
    "stuck-crd",
    "stuck-finalizer",
    "stranded-operand",
    "stale-helm-ownership",
    "stuck-release",
    "stuck-hook",
    "stale-replicaset",
    "node-residue",
    "legacy-orphans",
)
UNCHECKED = "unchecked"
UNKNOWN_SOFTWARE = "gpu-lifecycle does not know this software"
_HOLDING_IDS = {kinds.NAMESPACE: "stuck-namespace", kinds.CRD: "stuck-crd"}


class Action(IntEnum):
    """What a repair can do to an object, in the order in which the steps are taken."""

    UNHOOK = 1  # Before any other write, which a dead webhook could refuse.
    STOP = 2  # Or the controller registers again what is deleted next.
    UNREGISTER = 3
    STOP_CONVERTING = 4  # Before stripping, which has to read the objects.
    DRAIN = 5  # A queue. Its workloads are evicted.
    DELETE = 6  # Operands go before their owner is stripped: once its CRD is gone, nothing collects them.
    STRIP = 7
    RETIRE = 8  # An old ReplicaSet. Its successor is awaited.
    UNLOCK = 9
    UNINSTALL = 10
    CLEAR = 11  # Last, once no operand is left to write on the node.
    LABEL = 12

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Remedy:
    """One step of a repair: an action on one object, with its reason."""

    action: Action
    target: Obj  # As it was diagnosed. The step is taken only while it is still so.
    why: str
    namespaces: frozenset[str]  # Those whose business it is, for `--namespace`.
    names: tuple[str, ...] = ()  # The finalizers or node labels that go; or the webhooks, if not all do.
    addon: str = ""
    value: str | None = None  # For LABEL, the one that `names` get. None removes them.

    @property
    def ref(self) -> Ref:
        return Ref.of(self.target)

    @property
    def key(self) -> tuple[Action, str, tuple[str, ...]]:
        return self.action, uid_of(self.target), self.names

    def __str__(self) -> str:
        return f"{self.action} {self.ref}: {self.why}"

    def command(self, context: str) -> str:
        """The same step by hand, without the backup."""
        ref, kind = self.ref, self.ref.kind
        place = ["-n", ref.namespace] if ref.namespace else []
        if self.action is Action.UNINSTALL:
            cluster = ["--kube-context", context] if context else []
            return shlex.join(["helm", *cluster, *place, "uninstall", "--no-hooks", labels_of(self.target)["name"]])
        # With its version, a name reaches the CRD even where a dead APIService serves the same group.
        resource = kind.name.lower() + (f".{kind.version}.{kind.group}" if kind.group else "")
        verb, *flags = self._kubectl()
        cluster = ["--context", context] if context else []
        return shlex.join(["kubectl", *cluster, *place, verb, f"{resource}/{ref.name}", *flags])

    def _kubectl(self) -> list[str]:
        def patch(strategy: str, changes: Obj) -> list[str]:
            return ["patch", f"--type={strategy}", "-p", json.dumps(changes, separators=(",", ":"))]

        match self.action:
            case Action.STOP if self.ref.kind == kinds.POD:
                return ["wait", "--for=delete", "--timeout=5m"]
            case Action.STOP:
                return ["scale", "--replicas=0"]
            case Action.UNHOOK if self.names:
                return patch("strategic", {"webhooks": [{"name": name, "$patch": "delete"} for name in self.names]})
            case Action.UNLOCK:
                # Helm reads the status from inside the record, which kubectl cannot edit.
                return ["delete"]
            case Action.STOP_CONVERTING:
                return patch("merge", {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
            case Action.DRAIN:
                return patch("merge", DRAINING)
            case Action.STRIP:
                others = [name for name in finalizers_of(self.target) if name not in self.names]
                return patch("merge", {"metadata": {"finalizers": others}})
            case Action.CLEAR | Action.LABEL:
                return ["label", *self._label_changes()]
        return ["delete", "--wait=false"]

    def _label_changes(self) -> list[str]:
        if self.value is None:
            return [f"{name}-" for name in self.names]
        return ["--overwrite", *(f"{name}={self.value}" for name in self.names)]

    def to_json(self, context: str) -> dict[str, Any]:
        fields = {"action": str(self.action), "object": self.ref.to_json(), "why": self.why}
        return {**fields, "command": self.command(context)}


@dataclass(frozen=True)
class Problem:
    """A finding of `doctor`, with the chain from its symptom to its root cause and the steps that repair it."""

    finding: Finding
    chain: tuple[str, ...] = ()  # From what the user sees to the root cause.
    remedies: tuple[Remedy, ...] = ()
    holds: tuple[Ref, ...] = ()  # Terminating namespaces and CRDs that wait on it.
    namespaces: frozenset[str] = frozenset()
    evidence: tuple[str, ...] = ()  # Lines of logs and events.
    on_request: bool = False  # `repair` acts on it only when `--only` names it.
    may_be_waived: bool = False
    risks: tuple[Finding, ...] = ()  # Of its remedies. Each must be waived before they are taken.
    target: str = ""  # `repair` acts on it only when `--target` gives this name.
    webhooks: frozenset[str] = frozenset()  # The names of those that cannot be called because of it.
    uncollected: tuple[Ref, ...] = ()  # What waits for the garbage collector, which it has stalled.

    def if_named(self, target: str, doubt: str) -> "Problem":
        """The same, with steps that need the user's word: they delete what may be someone's working software."""
        fix = f"{self.finding.fix} {doubt}, so `repair` does this only with `--target {shlex.quote(target)}`."
        return replace(self, finding=replace(self.finding, fix=fix), target=target)

    @property
    def ids(self) -> set[str]:
        """Its own id, and those of its symptoms."""
        return {self.finding.id, *(_HOLDING_IDS[ref.kind] for ref in self.holds)}

    def concerns(self, namespace: str) -> bool:
        affected = {*self.namespaces, *(name for remedy in self.remedies for name in remedy.namespaces)}
        return namespace in affected or kinds.NAMESPACE.named(namespace) in self.holds or self.finding.id == UNCHECKED

    def text(self) -> str:
        head, *rest = self.finding.text(offer_waiver=self.may_be_waived).split("\n")
        chain = [f"  {'-> ' if index else ''}{link}" for index, link in enumerate(self.chain)]
        evidence = [f"  | {line}" for entry in self.evidence for line in entry.splitlines()]
        return printable("\n".join([head, *chain, *rest, *evidence]))

    def to_json(self) -> dict[str, Any]:
        holds = [ref.to_json() for ref in self.holds]
        return {
            **self.finding.to_json(),
            "chain": list(self.chain),
            "holds": holds,
            "evidence": list(self.evidence),
            "target": self.target,
        }


def is_blocked(namespaces: Iterable[str], problems: Sequence[Problem]) -> bool:
    """Tell whether a blocker already concerns one of these namespaces."""
    return any(problem.finding.blocks and problem.concerns(name) for name in namespaces for problem in problems)


@dataclass(frozen=True)
class Selection:
    """Which problems a run deals with, by `--namespace`, `--only` and `--target`."""

    namespace: str = ""
    only: Sequence[str] = ()
    targets: Sequence[str] = ()

    def covers(self, problem: Problem) -> bool:
        is_named = not self.only or problem.finding.id == UNCHECKED or not problem.ids.isdisjoint(self.only)
        return is_named and (not self.namespace or problem.concerns(self.namespace))

    def steps_of(self, problem: Problem) -> list[Remedy]:
        if (
            not self.covers(problem)
            or (problem.on_request and not self.only)
            or problem.target not in ("", *self.targets)
        ):
            return []
        return [step for step in problem.remedies if self.namespace in ("", *step.namespaces)]

    def steps(self, problems: Iterable[Problem]) -> list[Remedy]:
        """Within one action, in the order in which the checks gave them."""
        steps = {step.key: step for problem in problems for step in self.steps_of(problem)}
        return sorted(steps.values(), key=lambda step: step.action)
