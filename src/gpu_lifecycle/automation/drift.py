"""`plan --drift` compares the live objects with what the last `up` applied. It needs no program and no chart."""

from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from typing import Any

from gpu_lifecycle.automation.changes import whole_manifest
from gpu_lifecycle.automation.engine import Engine, Request
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.steps import start_order
from gpu_lifecycle.automation.stored import StoredPlatform
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.install.drift import edit_marker, refreshed_markers
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import put, value_at
from gpu_lifecycle.model.objects import Obj, Ref, is_terminating
from gpu_lifecycle.model.ownership import owned_by
from gpu_lifecycle.model.secret_values import with_secret_values
from gpu_lifecycle.model.text import count
from gpu_lifecycle.ordering.graph import DYNAMIC, Node
from gpu_lifecycle.plan.installs import is_plain
from gpu_lifecycle.review.drift import Edit, edits, others_paths
from gpu_lifecycle.review.fields import FieldChange
from gpu_lifecycle.review.page import Section

_PREFLIGHT = DYNAMIC + "Preflight"


@dataclass(frozen=True)
class Drifted:
    """This is one object that was edited or deleted since the last `up`."""

    ref: Ref
    install: str
    state: str  # edited, missing or terminating.
    edits: Sequence[Edit] = ()

    def to_json(self) -> dict[str, Any]:
        fields = [edit.to_json() for edit in self.edits]
        return {"object": self.ref.to_json(), "addon": self.install, "state": self.state, "fields": fields}

    @classmethod
    def from_json(cls, data: Obj) -> "Drifted":
        found = [Edit(FieldChange(f["path"], f["before"], f["after"]), tuple(f["managers"])) for f in data["fields"]]
        return cls(Ref.from_json(data["object"]), data["addon"], data["state"], found)

    def lines(self) -> list[str]:
        return [f"{self.ref} is {self.state}", *(f"    {line}" for edit in self.edits for line in edit.lines())]


@dataclass
class Drift(Report):
    """This is the report of `plan --drift`."""

    drifted: list[Drifted] = field(default_factory=list)
    checked: int = 0

    @property
    def pending(self) -> bool:
        return bool(self.drifted)

    def to_json(self) -> dict[str, Any]:
        drift = [each.to_json() for each in self.drifted]
        return {**self.identity(), "summary": self.verdict(), "pending": self.pending, "drift": drift}

    def verdict(self) -> str:
        if self.blockers:
            return "not checked"
        if not self.checked:
            return "the stack has no resources"
        among = count(self.checked, "object")
        return f"drift in {len(self.drifted)} of {among}" if self.drifted else f"no drift in {among}"

    def sections(self) -> list[Section]:
        lines: dict[str, list[str]] = {}
        for each in self.drifted:
            lines.setdefault(each.install or "stack", []).extend(each.lines())
        return [self.finding_section(), *(Section(f"Drift in {install}", own) for install, own in lines.items())]


def find_drift(request: Request, drift: Drift) -> None:
    stored = Engine(request, drift).stored()
    drift.cluster = stored.cluster_names
    inputs = {resource["urn"]: with_secret_values(resource.get("inputs") or {}) for resource in stored.resources}
    outputs = (resource.get("outputs") or {} for resource in stored.resources if resource["type"] == _PREFLIGHT)
    refreshed = {marker for each in outputs for marker in refreshed_markers(each)}
    with chdir(request.project.root):
        found = [each for platform in stored.platforms for each in _examined(platform, inputs, refreshed)]
    drift.checked = len(found)
    drift.drifted = sorted(filter(None, found), key=lambda each: (start_order(each.install), each.ref))


def _examined(platform: StoredPlatform, inputs: Obj, refreshed: set[str]) -> list[Drifted | None]:
    cluster, nodes = platform.connect(), [node for node in platform.nodes if node.obj]
    cluster.rediscover()
    return concurrently(lambda node: _drifted(cluster, platform.target.stack, node, inputs[node.urn], refreshed), nodes)


def _drifted(cluster: Cluster, stack: str, node: Node, inputs: Obj, refreshed: set[str]) -> Drifted | None:
    live = cluster.get(node.ref)
    if live is None or is_terminating(live):
        return Drifted(node.ref, node.install, "terminating" if live else "missing")
    if node.kind in (kinds.CRD, kinds.NAMESPACE) and not owned_by(live, stack):
        return None  # Borrowed, and so its owner's to change.
    applied = whole_manifest(node.type, inputs)
    if is_plain(node.ref.kind) and edit_marker(live) in refreshed:
        # pulumi-kubernetes has copied the edited values into the state. Their managers still give them away.
        for path in others_paths(live, only_tools=True):
            if value_at(applied, path) is not None:
                put(applied, path, "(the value before `pulumi refresh`)")
    found = edits(applied, live)
    return Drifted(node.ref, node.install, "edited", found) if found else None
