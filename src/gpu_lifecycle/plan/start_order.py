"""This module orders a stack's installs. They start in that order, and stop in the reverse."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product

from gpu_lifecycle.catalog.entry import Tier
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.text import suggest
from gpu_lifecycle.plan.installs import Install

# By install: each one that it needs, with the reason.
_Needs = Mapping[str, dict[str, str]]


def in_start_order(installs: Sequence[Install], external: Collection[str]) -> list[Install]:
    """Sort the installs, and note in each all that start before it."""
    ranked = sorted(installs, key=lambda install: (install.entry.tier, install.name))
    needs = {install.name: dict(_needs(install, ranked, external)) for install in ranked}
    _refuse_cycle(needs)
    for name, other in _preferences(ranked):
        if name not in _earlier(other, needs):
            needs[name].setdefault(other, "")
    for install in ranked:
        install.after = sorted(_earlier(install.name, needs))
    ordered: list[Install] = []
    while ranked:
        started = {install.name for install in ordered}
        ordered.append(ranked.pop(next(i for i, install in enumerate(ranked) if started.issuperset(install.after))))
    return ordered


def _needs(install: Install, installs: Sequence[Install], external: Collection[str]) -> Iterator[tuple[str, str]]:
    named = _named_in_after(install, installs, external)
    for other in (other for other in installs if other is not install):
        if other.entry.tier < install.entry.tier < Tier.ADDON or other.name in install.entry.neighbours.requires:
            yield other.name, "gpu-lifecycle's built-in order requires it"
        elif not named.isdisjoint((other.name, other.addon)) and other.addon != install.addon:
            yield other.name, "its `after` setting requires it"
        elif ref := other.served_in(install):
            yield other.name, f"it has {ref}"


def _named_in_after(install: Install, installs: Sequence[Install], external: Collection[str]) -> set[str]:
    """What a chart bundles keeps its own place in the order."""
    known = sorted({*external, *(name for each in installs for name in (each.name, each.addon))} - {install.addon})
    for name in install.settings.after:
        if name not in known:
            hint = suggest(name, known) if known and name != install.addon else "Remove it."
            raise ConfigError(f"addons.{install.addon}.after: the stack has no other add-on '{name}'. {hint}")
    return set(install.settings.after) if install.name == install.addon else set()


def _preferences(installs: Sequence[Install]) -> Iterator[tuple[str, str]]:
    """Yield the edges that hold unless a need runs the other way."""
    for install, other in product(installs, installs):
        if other.name in install.prefers_after and other is not install:
            yield install.name, other.name
    for install, other in product(installs, installs):
        if other.entry.tier < install.entry.tier:
            yield install.name, other.name


def _earlier(name: str, needs: _Needs) -> set[str]:
    found: set[str] = set()
    waiting = [name]
    while waiting:
        new = needs[waiting.pop()].keys() - found
        found |= new
        waiting += new
    return found


def _refuse_cycle(needs: _Needs) -> None:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        links = "".join(f"\n  {name} starts after {other}, as {needs[name][other]}." for name, other in pairwise(cycle))
        raise ConfigError(
            f"The add-ons form a cycle, {' -> '.join(cycle)}:{links}\n"
            "Remove an `after`, or turn such an object off in the values and list it in the later add-on's `objects`."
        ) from None
