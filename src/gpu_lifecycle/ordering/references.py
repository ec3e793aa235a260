"""This module finds what an object refers to. Any field may be absent, since a preview may not know it."""

from collections.abc import Iterator
from typing import Any

from gpu_lifecycle.catalog import serving
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, dig
from gpu_lifecycle.model.values import leaves
from gpu_lifecycle.model.workloads import account_of, configuration_of, selects
from gpu_lifecycle.ordering.graph import Graph, Node, Objects


def _listed(obj: Any, *path: str) -> list[Any]:
    return list(dig(obj, *path, default=[]))


def _named_or_awaited(graph: Graph, objects: Objects, node: Node, kind: Kind, reference: Obj) -> list[Node]:
    """Resolve a reference by name or, if a preview does not know the name, by the edge that its Output brings."""
    if "name" in reference and "namespace" in reference:
        return objects.named(kind, reference["name"], reference["namespace"])
    return [
        other
        for other in objects.of(kind)
        if (other.ref.name == reference["name"] if "name" in reference else other in graph.edges(node))
    ]


def backends(graph: Graph, objects: Objects, registration: Node) -> Iterator[Node]:
    """Yield the Services that a webhook configuration or APIService calls, and the workloads behind them."""
    hooks = _listed(registration.obj, "webhooks")
    called = [dig(registration.obj, "spec", "service"), *(dig(hook, "clientConfig", "service") for hook in hooks)]
    for reference in (each for each in called if each is not None):
        for service in _named_or_awaited(graph, objects, registration, kinds.SERVICE, reference):
            yield service
            yield from (node for node in objects.of(*kinds.LONG_RUNNING) if selects(service.obj, node.obj))


def permissions(objects: Objects, workload: Node) -> Iterator[Node]:
    """Yield a workload's ServiceAccount, the bindings that name it, and their roles."""
    account, namespace = account_of(workload.obj).name, workload.ref.namespace
    yield from objects.named(kinds.SERVICE_ACCOUNT, account, namespace)
    for binding in objects.of(kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING):
        subjects = {
            (subject.get("kind"), subject.get("name"), subject.get("namespace") or binding.ref.namespace or "default")
            for subject in _listed(binding.obj, "subjects")
        }
        if (kinds.SERVICE_ACCOUNT.name, account, namespace or "default") in subjects:
            yield binding
            role = dig(binding.obj, "roleRef", default={})
            if role.get("kind") == kinds.ROLE.name:
                yield from objects.named(kinds.ROLE, role.get("name", ""), binding.ref.namespace)
            else:
                yield from objects.named(kinds.CLUSTER_ROLE, role.get("name", ""))


def configuration(objects: Objects, workload: Node) -> Iterator[Node]:
    for ref in configuration_of(workload.obj):
        yield from objects.named(ref.kind, ref.name, ref.namespace)


def running(objects: Objects, entry: Entry) -> list[Node]:
    """Return the workloads that run an add-on's controller."""
    return [node for node in objects.of(*kinds.CONTROLLERS) if entry.is_controller(node.obj)]


def controllers(objects: Objects, kind: Kind) -> list[Node]:
    """Return a kind's controllers: those that the catalog knows, else whoever may write its status or finalizers."""
    entry = serving(kind.group)
    if entry and (known := running(objects, entry)):
        return known
    if kind not in objects.definitions:
        return []
    plural = objects.definitions[kind].ref.name.partition(".")[0]
    signs = {"*", f"{plural}/status", f"{plural}/finalizers"}
    writers = [
        workload
        for workload in objects.of(*kinds.CONTROLLERS)
        if any(
            kind.group in _listed(rule, "apiGroups")
            and signs.intersection(_listed(rule, "resources"))
            and {"*", "update", "patch"}.intersection(_listed(rule, "verbs"))
            for role in permissions(objects, workload)
            for rule in _listed(role.obj, "rules")
        )
    ]
    # Kueue, for one, writes the status of other charts' jobs, and finalizes none of them.
    return [each for each in writers if each.install and each.install == objects.definitions[kind].install] or writers


def held_by(objects: Objects, resource: Node) -> Iterator[Node]:
    """Yield the custom resources that `resource` names, and that come later in their add-on's drain order."""
    entry = serving(resource.kind.group)
    if entry and resource.kind in entry.teardown.drain_order:
        later = entry.teardown.drain_order[entry.drain_stage(resource.kind) + 1 :]
        named = {value for _, value in leaves(resource.obj.get("spec", {}))}
        yield from (other for other in objects.of(*later) if other.ref.name in named)
