"""This module gives a stack's objects or values with their secrets masked, for people to read. It needs no cluster."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gpu_lifecycle.automation.likely_secrets import likely_secrets
from gpu_lifecycle.charts.helm import Capabilities
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, name_of, namespace_of
from gpu_lifecycle.model.rendered import Sourced
from gpu_lifecycle.model.settings import MASKED, StackSettings
from gpu_lifecycle.model.text import suggest
from gpu_lifecycle.model.values import at_path
from gpu_lifecycle.plan.installs import Install, StackPlan
from gpu_lifecycle.program.planning import plan_stack
from gpu_lifecycle.review.masking import masked, masked_values, with_secrets_sealed


@dataclass(frozen=True)
class Shown:
    """This is one document to print, with a few words on where it belongs."""

    about: str
    content: Obj


class Rendering:
    """A rendering is the plan of a stack for a bare cluster, of which one add-on or all are shown."""

    def __init__(self, settings: StackSettings, root: Path, kube_version: str, addon: str | None) -> None:
        if settings.cluster is None:  # As for an empty file, which must not pass for a stack with no add-ons.
            raise ConfigError("The stack file has no `gpu-lifecycle:` settings, so there is nothing to render.")
        managed = [name for name, each in settings.addons.items() if not each.external]
        if addon is not None and addon not in managed:
            hint = (
                "It is marked `external: true`."
                if addon in settings.addons
                else suggest(addon, managed)
                if managed
                else ""
            )
            raise ConfigError(f"The stack does not manage '{addon}'. {hint}".strip())
        scopes = dict.fromkeys(kinds.CLUSTER_SCOPED, False)
        self._make_plan = partial(plan_stack, settings, root, Capabilities(kube_version, []), scopes)
        self._settings, self._addon, self._plan = settings, addon, self._make_plan()

    @property
    def findings(self) -> list[Finding]:
        names = {"", *(install.name for install in self._installs(self._plan))}
        return [finding for finding in self._plan.findings if self._addon is None or finding.addon in names]

    def objects(self) -> list[Shown]:
        """List the objects in the order of `up`. What a second plan has otherwise, the chart has generated."""
        first = list(self._objects(self._plan))
        is_generating = any(self._plan.renders[install.addon].steady_digest for install in self._installs(self._plan))
        second = list(self._objects(self._make_plan())) if is_generating else first
        if len(first) != len(second):
            raise ConfigError(
                "The chart renders a different number of objects each time. Pin the values that it generates in "
                "`values`."
            )
        return [Shown(a.about, _masked(a.content, b.content)) for a, b in zip(first, second, strict=True)]

    def values(self) -> list[Shown]:
        """List what Helm is given for each chart: values files, `values` and derived values, merged."""
        if self._addon and self._settings.addons[self._addon].manifests:
            raise ConfigError(f"{self._addon} comes from `manifests`, and so has no values.")
        shown = []
        for addon in dict.fromkeys(install.addon for install in self._installs(self._plan)):
            rendered = self._plan.renders[addon]
            values = deepcopy(rendered.given)
            for path in likely_secrets(values, (item.obj for item in rendered.chart_objects)):
                at_path(values, path[:-1])[path[-1]] = MASKED
            shown += [] if self._settings.addons[addon].manifests else [Shown(addon, masked_values(values))]
        return shown

    def _installs(self, plan: StackPlan) -> list[Install]:
        return [install for install in plan.installs if self._addon in (None, install.addon)]

    def _objects(self, plan: StackPlan) -> Iterator[Shown]:
        installs = self._installs(plan)
        used = {name for each in installs for name in (each.namespace, *map(namespace_of, each.objects))}
        used |= {name_of(i.obj) for e in installs for i in _given(plan, e) if Kind.of(i.obj) == kinds.NAMESPACE}
        yield from (Shown("namespace", obj) for obj in plan.namespaces if not self._addon or name_of(obj) in used)
        for install in installs:
            about = install.name if install.name == install.addon else f"{install.name}, from {install.addon}"
            yield from _hooks(install, about, "pre")
            yield from (Shown(about, obj) for obj in install.objects)
            yield from _hooks(install, about, "post")


def _given(plan: StackPlan, install: Install) -> list[Sourced]:
    return [*plan.renders[install.addon].chart_objects, *plan.renders[install.addon].user_objects]


def _hooks(install: Install, about: str, when: str) -> Iterator[Shown]:
    """Yield each hook of an install or upgrade once. Those of a delete must not reach `kubectl apply`."""
    events = [f"{side}-{action}" for side in ("pre", "post") for action in ("install", "upgrade")]
    for obj in install.hook_objects:
        own = [event for event in events if obj in install.hooks.get(event, ())]
        if own and own[0].startswith(when):
            yield Shown(f"{about}: hook {', '.join(own)}", obj)


def _masked(obj: Obj, again: Obj) -> Obj:
    """A CRD is spared the search for telling names, as its schema only describes secrets."""
    steady = _agreed(obj, again)
    shown: Obj = steady if Kind.of(obj) == kinds.CRD else masked(with_secrets_sealed(steady))
    return {**shown, "metadata": {**shown["metadata"], "name": name_of(obj)}}


def _agreed(first: Any, second: Any) -> Any:
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _agreed(child, second.get(key)) for key, child in first.items()}
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return list(map(_agreed, first, second))
    return MASKED
