"""This module derives the chart values that one add-on's presence dictates for another, each with its reason."""

from collections.abc import Iterator, Mapping, Sequence

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.composition import Composition, Derived
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.values import merge, nested


def derive(settings: StackSettings, values: Mapping[str, Obj]) -> list[Derived]:
    """Derive values for the add-ons that Helm renders. `values` are the user's own, for every listed add-on."""
    needs = {name: each for name in values if (each := CATALOG[name].neighbours.nfd_needs)}
    bundled = {bundle.install for name in values for bundle in CATALOG[name].chart.bundles if bundle.switch}
    installs = sorted({*values, *bundled})
    stack = Composition(values, {name: _provider(name, settings, values) for name in installs}, needs)
    derived = [
        *_bundled_switches(settings, values),
        *(each for name in installs for each in CATALOG[name].neighbours.derive(stack)),
        *(each for name in values for each in _mirror(name, settings)),
    ]
    rendered = {name for name, addon in settings.addons.items() if not addon.external and not addon.manifests}
    return [
        each
        for each in derived
        if each.addon in rendered and (each.includes_users or stack.given(each.addon, each.key) is None)
    ]


def values_for(addon: str, derived: Sequence[Derived]) -> Obj:
    return merge(*(nested(each.key, each.value) for each in derived if each.addon == addon))


def _provider(install: str, settings: StackSettings, values: Mapping[str, Obj]) -> str:
    """Name the add-on that brings an install: itself if listed, else one that shares its copy, else the first."""
    if install in values:
        return install
    copies = [
        (not bundle.shared, name)
        for name, addon in settings.addons.items()
        for bundle in CATALOG[name].chart.bundles
        if bundle.install == install
        and not addon.external
        and dig(values[name], *bundle.switch.split(".")) is not False
    ]
    return min(copies)[1] if copies else ""


def _bundled_switches(settings: StackSettings, values: Mapping[str, Obj]) -> Iterator[Derived]:
    for name in values:
        for bundle in filter(lambda bundle: bundle.switch, CATALOG[name].chart.bundles):
            provider = _provider(bundle.install, settings, values)
            if provider == bundle.install:
                yield Derived(name, bundle.switch, False, f"the stack lists {provider}", includes_users=True)
            elif provider not in ("", name) and CATALOG[provider].shares(bundle.install):
                reason = f"{provider}'s {bundle.install} serves both"
                yield Derived(name, bundle.switch, False, reason, includes_users=True)


def _mirror(name: str, settings: StackSettings) -> Iterator[Derived]:
    entry, reason = CATALOG[name], "its controller starts pods of its own"
    if entry.operands.registry_value and settings.image_registry:
        yield Derived(name, entry.operands.registry_value, settings.image_registry, reason)
    if entry.operands.pull_secrets_value and settings.image_pull_secrets:
        yield Derived(
            name, entry.operands.pull_secrets_value, [{"name": s.name} for s in settings.image_pull_secrets], reason
        )
