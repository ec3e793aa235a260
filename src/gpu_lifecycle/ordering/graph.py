"""This module reads Pulumi's resources as a graph of Kubernetes objects and guards, with their delete order.

A guard is a resource that stands for no object, and runs a check or a cleanup step at its place in that order.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig
from gpu_lifecycle.model.secret_values import revealed, with_secret_values
from gpu_lifecycle.teardown.order import Stage

DYNAMIC = "pulumi-python:dynamic/gpu:"
COMPONENT = "gpu:lifecycle:"
HELM_RELEASE = "kubernetes:helm.sh/v3:Release"
GUARDS = {
    (GATE := "TeardownGate"): Stage.GATE,
    (ANCHOR := "Anchor"): Stage.GATE,
    (READINESS := "Readiness"): Stage.GATE,
    (DRAIN := "FinalizerDrain"): Stage.DRAIN,
    "InUseCheck": Stage.DRAIN,
    "PostHooks": Stage.DRAIN,
    "PreHooks": Stage.CONFIGURATION,
    (REAPER := "WebhookReaper"): Stage.REAPER,
    (RESIDUE_CHECK := "ResidueCheck"): Stage.RESIDUE_CHECK,
    "StackLease": Stage.PREFLIGHT,
    (PREFLIGHT := "Preflight"): Stage.PREFLIGHT,
}
_PLATFORM = re.compile(COMPONENT + r"\w*Platform")  # GpuPlatform, or a standalone component.


def type_of(urn: str) -> str:
    return urn.split("::", 3)[2].rpartition("$")[2]


def name_in(urn: str) -> str:
    return urn.split("::", 3)[3]


def install_in(parent: str) -> str:
    """Name the install that a resource belongs to, or "". The name of every parent within an install ends in it."""
    is_inside = parent and type_of(parent).startswith(COMPONENT) and not is_platform(parent)
    return name_in(parent).rpartition("/")[2] if is_inside else ""


def is_platform(urn: str) -> bool:
    return bool(_PLATFORM.fullmatch(type_of(urn)))


def manifest_in(resource_type: str, inputs: Obj) -> Obj | None:
    """Return the object that a resource stands for. For one of our CRDs, that is only what its summary tells."""
    if resource_type == DYNAMIC + "Crd":
        summary = inputs.get("summary") or {}
        spec = {"group": summary.get("group"), "names": {"kind": summary.get("kind")}}
        return kinds.CRD.new(inputs.get("name", ""), spec=spec)
    if resource_type.startswith(DYNAMIC):
        return inputs.get("manifest")
    package, _, rest = resource_type.partition(":")
    api_version, _, kind = rest.partition(":")
    is_object = package == "kubernetes" and "/" in api_version and not api_version.startswith(("helm.sh/", "yaml/"))
    # A Patch owns some fields of someone else's object, and never deletes it.
    if not is_object or kind.endswith("Patch") or api_version.startswith("kustomize/"):
        return None
    return {"metadata": {}, **inputs, "apiVersion": api_version.removeprefix("core/"), "kind": kind}


@dataclass(frozen=True, eq=False)
class Node:
    """A node is one Pulumi resource. Its `inputs` lack whatever a preview does not know yet."""

    urn: str
    inputs: Obj = field(default_factory=dict, repr=False)
    parent: str = ""
    provider: str = ""
    dependencies: frozenset[str] = frozenset()
    protect: bool = False
    retained: bool = False  # Known from stored state only.
    delete_before_replace: bool | None = None  # Known in a preview only.
    is_component: bool = False

    @cached_property
    def type(self) -> str:
        return type_of(self.urn)

    @cached_property
    def install(self) -> str:
        return install_in(self.parent)

    @cached_property
    def guard(self) -> str:
        name = self.type.removeprefix(DYNAMIC)
        return name if name in GUARDS else ""

    @cached_property
    def obj(self) -> Obj:
        """Return the Kubernetes object, which is empty for guards, components, providers and other packages."""
        manifest = manifest_in(self.type, self.inputs)
        if not manifest:
            return {}
        return {**manifest, "metadata": {"name": name_in(self.urn), **manifest["metadata"]}}

    @cached_property
    def ref(self) -> Ref:
        return Ref.of(self.obj)

    @property
    def kind(self) -> Kind:
        return self.ref.kind

    @property
    def is_ours(self) -> bool:
        """Whether a platform declared it. A user's own resource can have one as its parent."""
        is_own_type = self.type.startswith((COMPONENT, DYNAMIC))
        is_provider = self.type == "pulumi:providers:kubernetes" and name_in(self.urn).rpartition("/")[2] == "cluster"
        return is_own_type or bool(self.install) or (is_provider and bool(self.parent) and is_platform(self.parent))

    @property
    def scope(self) -> str:
        """Name the platform, if the resource's name holds it. That of a stack's only `GpuPlatform` need not."""
        above = name_in(self.parent) if self.parent and self.is_ours else ""
        if self.install:
            return above.rpartition("/")[0]
        return above if name_in(self.urn).startswith(f"{above}/") else ""

    def __str__(self) -> str:
        if not self.obj:
            return f"{self.type.rpartition(':')[2]} {name_in(self.urn)}"
        return f"{self.ref} of {self.scope}" if self.scope else str(self.ref)


class Graph:
    """A graph holds a stack's resources, from a preview or from state, and knows their delete order."""

    def __init__(self, nodes: Iterable[Node], *, stored: bool = False) -> None:
        """Set `stored` for state, which a failed run may have left and which does not say how to replace."""
        self.nodes = {node.urn: node for node in nodes}
        self.stored = stored
        self._children: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            self._children[node.parent].append(node)
        self._guards = [node for node in self.nodes.values() if node.guard]
        self._edges: dict[Node, set[Node]] = {}

    @classmethod
    def of_state(cls, resources: Sequence[Obj]) -> "Graph":
        # The old half of an unfinished replacement shares its URN with the new one, which counts.
        return cls(map(_stored_node, sorted(resources, key=lambda r: not r.get("delete"))), stored=True)

    def edges(self, node: Node) -> set[Node]:
        """Return what Pulumi deletes only after `node`, whatever else is or is not deleted in the same run."""
        if node not in self._edges:
            named = [self.nodes[urn] for urn in node.dependencies if urn in self.nodes]
            # An edge to a component stands for one to each resource in it, unless the node is in it too.
            components = (other for other in named if not other.obj and node not in self._descendants(other))
            inside = [child for component in components for child in self._descendants(component)]
            holders = [self.nodes[urn] for urn in (node.parent, node.provider) if urn in self.nodes]
            self._edges[node] = {*named, *inside, *holders}
        return self._edges[node]

    def _descendants(self, node: Node) -> Iterator[Node]:
        for child in self._children.get(node.urn, ()):
            yield child
            yield from self._descendants(child)

    def platform_of(self, node: Node) -> str:
        """Return the URN of the platform that a node is or is in, or ""."""
        if is_platform(node.urn):
            return node.urn
        parent = self.nodes.get(node.parent)
        return self.platform_of(parent) if parent else ""

    def is_ordered(self, first: Node, second: Node) -> bool:
        """Tell whether Pulumi is sure to delete `first` before `second`.

        It heeds a chain of edges only if all its links are deleted too. Guards are deleted with their controller.
        Whatever follows a platform's last guard follows all of it.
        """
        ends = (other for other in self.edges(first) if other.guard in (ANCHOR, READINESS))
        if self.platform_of(second) in map(self.platform_of, ends):
            return True
        reached, is_controller = set(self.edges(first)), bool(second.obj) and second.kind in kinds.CONTROLLERS
        if is_controller and first.install and second.install not in ("", first.install):
            links = {node for node in self._guards if node.install in (first.install, second.install)}
            guards = list(reached & links)
            while guards and second not in reached:
                further = self.edges(guards.pop()) - reached
                reached |= further
                guards += further & links
        return second in reached

    @cached_property
    def depths(self) -> dict[Node, int]:
        """Give each node's depth. A destroy deletes all of the greatest depth, waits, and goes on to the next."""
        position = {node: index for index, node in enumerate(self.nodes.values())}
        # As in the engine, only edges to earlier resources count. That also rules out cycles.
        earlier = {n: [other for other in self.edges(n) if position[other] < position[n]] for n in position}
        depths: dict[Node, int] = {}
        for node in TopologicalSorter(earlier).static_order():
            depths[node] = 1 + max((depths[other] for other in earlier[node]), default=-1)
        return depths

    def guards(self, guard: str) -> list[Node]:
        return [node for node in self._guards if node.guard == guard]

    @cached_property
    def cluster_keys(self) -> dict[str, str]:
        """Give a key for its cluster to each platform, and to each provider that is known to share one with it.

        If the platforms have one cluster and name no provider, a single provider beside them counts as that cluster's.
        """
        keys: dict[str, str] = {}
        for preflight in self.guards(PREFLIGHT):
            given, platform = preflight.inputs.get("provider", ""), self.platform_of(preflight)
            uid = preflight.inputs.get("clusterUid") or dig(preflight.inputs, "site", "clusterUid")
            keys |= dict.fromkeys(filter(None, (platform, given)), uid or given or platform)
        others = {node.provider for node in self.nodes.values() if node.obj and not node.is_ours}
        if len(others) == len(set(keys.values())) == 1 and all(map(is_platform, keys)):
            keys[others.pop()] = next(iter(keys.values()))
        return keys

    def cluster_of(self, node: Node) -> str:
        place = self.platform_of(node) if node.is_ours else node.provider
        return self.cluster_keys.get(place, place)

    @cached_property
    def clusters(self) -> list["Objects"]:
        grouped: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            if node.obj:
                grouped[self.cluster_of(node)].append(node)
        return [Objects(nodes) for nodes in grouped.values()]


class Objects:
    """This indexes the nodes that stand for the Kubernetes objects of one cluster."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.all = nodes
        self._by_ref = {node.ref: node for node in nodes}
        self.definitions = {defined_kind(node): node for node in self.of(kinds.CRD)}

    def of(self, *wanted: Kind) -> list[Node]:
        return [node for node in self.all if node.kind in wanted]

    def named(self, kind: Kind, name: str, namespace: str = "") -> list[Node]:
        """Look an object up. One that names no namespace is in its provider's, which is `default` unless set."""
        places = ("", "default") if namespace in ("", "default") else (namespace,)
        return [self._by_ref[ref] for place in places if (ref := kind.named(name, place)) in self._by_ref]


def defined_kind(crd: Node) -> Kind:
    return Kind(dig(crd.obj, "spec", "group", default=""), dig(crd.obj, "spec", "names", "kind", default=""))


def _stored_node(resource: Obj) -> Node:
    return Node(
        resource["urn"],
        revealed(with_secret_values(resource.get("inputs") or {})),
        parent=resource.get("parent", ""),
        provider=resource.get("provider", "").rpartition("::")[0],
        dependencies=frozenset(resource.get("dependencies") or ()),
        protect=bool(resource.get("protect")),
        retained=bool(resource.get("retainOnDelete")),
        is_component=not resource.get("custom"),
    )
