"""This module turns settings into a plan: it derives values and renders each add-on. It needs Helm, and no cluster."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from gpu_lifecycle.catalog.composition import Derived
from gpu_lifecycle.charts.helm import Capabilities
from gpu_lifecycle.charts.render import render, user_values
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.rendered import Rendered
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.plan.build import build_plan
from gpu_lifecycle.plan.composition import derive, values_for
from gpu_lifecycle.plan.generated import with_first_values
from gpu_lifecycle.plan.hooks import with_former_objects
from gpu_lifecycle.plan.installs import StackPlan
from gpu_lifecycle.plan.secrets import Secrets


def derived_values(settings: StackSettings, root: Path) -> list[Derived]:
    return derive(settings, {name: user_values(addon, root) for name, addon in sorted(settings.addons.items())})


def plan_stack(
    settings: StackSettings,
    root: Path,
    capabilities: Capabilities,
    namespaced: Mapping[Kind, bool],
    live_defaults: Mapping[Ref, bool] = {},
    *,
    read: Callable[[Ref], Obj | None] = lambda ref: None,
    secrets: Secrets | None = None,
    provided_crds: Collection[str] = (),
) -> StackPlan:
    """`read` gives a live object, from which a chart's generated values are kept."""
    derived = derived_values(settings, root)
    managed = {name: addon for name, addon in settings.addons.items() if not addon.external}

    def rendered(name: str) -> Rendered:
        return render(name, managed[name], values_for(name, derived), capabilities, root, settings.repositories)

    renders = [with_first_values(each, read, secrets or Secrets()) for each in concurrently(rendered, sorted(managed))]
    renders = [with_former_objects(each, read) for each in renders]
    return build_plan(renders, settings, namespaced, live_defaults, provided_crds)
