"""Which kinds a cluster serves, from one document that a dead APIService cannot break."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from gpu_lifecycle.cluster.transport import ApiError, Transport
from gpu_lifecycle.model.errors import ClusterError, Unreadable
from gpu_lifecycle.model.objects import Kind, Obj

_AGGREGATED = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)


@dataclass(frozen=True)
class Resource:
    """One version of a kind, as discovery describes it."""

    kind: Kind
    plural: str
    namespaced: bool
    verbs: frozenset[str]

    @property
    def is_stored(self) -> bool:
        """False for views and reviews, which hold nothing."""
        return {"list", "delete"} <= self.verbs

    def path(self, namespace: str = "", name: str = "") -> str:
        root = f"/apis/{self.kind.api_version}" if self.kind.group else f"/api/{self.kind.version}"
        place = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        return f"{root}{place}/{self.plural}" + (f"/{quote(name, safe=':')}" if name else "")


@dataclass(frozen=True)
class Discovery:
    """What the cluster served at one moment."""

    resources: dict[Kind, list[Resource]] = field(default_factory=dict)  # The preferred version of each comes first.
    stale: dict[str, set[str]] = field(default_factory=dict)  # By group, the versions whose server does not answer.

    def lists(self, kind: Kind) -> bool:
        """Whether the kind is served. That cannot be known of one that an unavailable APIService may hold."""
        stale = self.stale.get(kind.group)
        if kind in self.resources or not stale:
            return kind in self.resources
        if kind.version in stale or all(other.group != kind.group for other in self.resources):
            raise Unreadable(kind.key, f"the APIService of {kind.group} is unavailable")
        return False


def discover(transport: Transport) -> Discovery:
    found = Discovery()
    for root in ("/api", "/apis"):
        document = read(transport, root, accept=f"{_AGGREGATED},application/json")
        if document.get("kind") != "APIGroupDiscoveryList":
            raise ClusterError(
                "This cluster does not support aggregated discovery. Kubernetes 1.27 or later is needed."
            )
        for group in document.get("items", []):
            group_name = group["metadata"].get("name", "")
            for version in group.get("versions", []):
                if version.get("freshness") == "Stale":
                    found.stale.setdefault(group_name, set()).add(version["version"])
                for item in version.get("resources") or []:
                    if name := (item.get("responseKind") or {}).get("kind"):
                        kind, verbs = Kind(group_name, name, version["version"]), frozenset(item.get("verbs") or ())
                        resource = Resource(kind, item["resource"], item["scope"] == "Namespaced", verbs)
                        found.resources.setdefault(kind, []).append(resource)
    return found


def read(transport: Transport, path: str, **options: Any) -> Obj:
    """GET a path that must exist."""
    try:
        return transport.request("GET", path, **options)
    except ApiError as error:
        raise Unreadable(path, str(error)) from error
