"""This module makes the entry of any chart, from the traits that its rendered objects show."""

from collections.abc import Iterable
from dataclasses import replace

from gpu_lifecycle.catalog import cert_manager, kueue, nfd
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind
from gpu_lifecycle.model.traits import Traits

# A cluster has one of each, so a copy that a chart bundles becomes an install of its own.
SINGLETONS = (cert_manager.ENTRY, kueue.ENTRY, nfd.ENTRY)
_OPERAND_KINDS = (*kinds.REGISTRATIONS, *kinds.LONG_RUNNING, kinds.SERVICE, kinds.CONFIG_MAP, kinds.SECRET, *kinds.RBAC)
# Many charts ship these CRDs, and they belong to none of them.
COMMON_GROUPS = ("gateway.networking.k8s.io", "gateway.networking.x-k8s.io")


def named(entry: Entry) -> Entry:
    """Call the chart, its namespace and its release after the add-on, where the entry does not say."""
    chart, name = entry.chart, entry.name
    chart = replace(chart, name=chart.name or name, namespace=chart.namespace or name, release=chart.release or name)
    return replace(entry, chart=chart)


def with_traits(entry: Entry, traits: Traits) -> Entry:
    """Add the traits to whatever the entry states."""
    apis, defined = entry.controller, list(map(Kind.from_key, traits.controllers))
    return replace(
        entry,
        traits=traits,
        controller=replace(
            apis,
            runs_in=lambda workload: entry.is_controller(workload) or traits.recognises(workload),
            crd_groups=tuple(sorted({*apis.crd_groups, *(kind.group for kind in defined)})),
        ),
        operands=replace(entry.operands, kinds=entry.operands.kinds or (_OPERAND_KINDS if defined else ())),
    )


def with_finalizers(entry: Entry, names: Iterable[str]) -> Entry:
    return replace(entry, teardown=replace(entry.teardown, finalizers=entry.teardown.finalizers.union(names)))
