"""This module edits a stack's state by export and import, for what no run of Pulumi can do."""

import json
from collections.abc import Iterable

from gpu_lifecycle.automation.pulumi_cli import pulumi
from gpu_lifecycle.automation.stored import StoredStack
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.program.project import Project


class EditedState:
    """This is a stack's state in memory. Its secrets pass through pipes only, and the import encrypts them again."""

    def __init__(self, project: Project, stack: str) -> None:
        self._project, self._stack = project, stack
        self._document = json.loads(pulumi(project, stack, "stack", "export", "--show-secrets"))
        self._deployment: Obj = self._document.setdefault("deployment", {})
        self.stored = StoredStack(dict(self._deployment))  # It does not follow `drop`.

    def properties(self, urn: str) -> list[Obj]:
        """Return a resource's inputs and outputs, to be changed in place."""
        copies = (each for each in self._deployment["resources"] if each["urn"] == urn)
        return [each[side] for each in copies for side in ("inputs", "outputs") if side in each]

    def drop(self, urns: Iterable[str]) -> None:
        """Remove these resources, and the edges to them. One stays if it is the parent of a resource that stays."""
        gone = set(urns)
        for resource in reversed(self._deployment["resources"]):  # Parents are listed before their children.
            if resource["urn"] not in gone:
                gone.discard(resource.get("parent", ""))
        staying = self._deployment["resources"] = [r for r in self._deployment["resources"] if r["urn"] not in gone]
        pending = self._deployment.get("pending_operations") or []
        self._deployment["pending_operations"] = [
            each for each in pending if each["resource"].get("parent") not in gone
        ]
        for resource in staying:
            by_property = resource.get("propertyDependencies", {}).values()
            for edges in filter(None, (resource.get("dependencies"), resource.get("replaceWith"), *by_property)):
                edges[:] = [urn for urn in edges if urn not in gone]
            if resource.get("deletedWith") in gone:
                del resource["deletedWith"]

    def save(self) -> None:
        pulumi(self._project, self._stack, "stack", "import", stdin=json.dumps(self._document))
