"""This module says which kinds the fake serves at which paths, and writes its discovery documents."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cached_property

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, annotations_of, dig, holds

# On an APIService: the cluster-scoped kinds that its backend serves, separated by commas.
AGGREGATED_KINDS = "fake.example/kinds"
VERBS = ["create", "delete", "get", "list", "patch", "update"]


@dataclass(frozen=True)
class Served:
    kind: Kind
    plural: str
    namespaced: bool
    has_status: bool
    storage: str  # The API version in which writes are stored.

    @property
    def qualified(self):
        return f"{self.plural}.{self.kind.group}".rstrip(".")


def _plain(kind, namespaced):
    name = kind.name.lower()
    plural = name if name == "endpoints" else name.removesuffix("y") + {"y": "ies", "s": "es"}.get(name[-1], "s")
    return Served(kind, plural, namespaced, True, kind.api_version)


_NAMESPACED = (
    *(*kinds.WORKLOADS, kinds.REPLICA_SET, kinds.SERVICE, kinds.ENDPOINTS, kinds.ENDPOINT_SLICE, kinds.LEASE),
    *(kinds.SERVICE_ACCOUNT, kinds.ROLE, kinds.ROLE_BINDING, kinds.SECRET, kinds.CONFIG_MAP, kinds.EVENT, kinds.CLAIM),
    *(kinds.RESOURCE_QUOTA, kinds.LIMIT_RANGE, kinds.CONTROLLER_REVISION, Kind("policy", "PodDisruptionBudget")),
    Kind("autoscaling", "HorizontalPodAutoscaler", "v2"),
    *(Kind("networking.k8s.io", name) for name in ("Ingress", "NetworkPolicy")),
    *(Kind("resource.k8s.io", name) for name in ("ResourceClaim", "ResourceClaimTemplate")),
)
_CLUSTER_WIDE = dict.fromkeys((*kinds.CLUSTER_SCOPED, Kind("resource.k8s.io", "ResourceSlice")))
BUILT_IN = [*(_plain(kind, True) for kind in _NAMESPACED), *(_plain(kind, False) for kind in _CLUSTER_WIDE)]


def storage_version(crd):
    return next(version["name"] for version in crd["spec"]["versions"] if version["storage"])


def kind_defined_by(crd):
    return Kind(crd["spec"]["group"], crd["spec"]["names"]["kind"], storage_version(crd))


def _defined_by(crd):
    spec, stored = crd["spec"], kind_defined_by(crd)
    for version in sorted(spec["versions"], key=lambda each: (each["name"][1:].isdecimal(), each["name"]))[::-1]:
        if version["served"]:
            kind, has_status = (
                Kind(stored.group, stored.name, version["name"]),
                "status" in version.get("subresources", {}),
            )
            yield Served(kind, spec["names"]["plural"], spec["scope"] == "Namespaced", has_status, stored.api_version)


class Routes:
    """The routes follow from the CRDs and APIServices alone, and are built anew when one of those changes."""

    def __init__(self, crds, api_services):
        self.crds = {kind_defined_by(crd): crd for crd in crds}
        self.versions = {}
        self.stale = set()
        self.answers = {}
        custom = [each for crd in crds if holds(crd, "Established") for each in _defined_by(crd)]
        for each in (*BUILT_IN, *custom):
            self.versions.setdefault(each.kind.api_version, {})[each.plural] = each
        for service in api_services:
            if dig(service, "spec", "service"):
                self._aggregate(service)
        self.by_kind = {each.kind: each for served in self.versions.values() for each in served.values()}

    def _aggregate(self, service):
        version = f"{service['spec']['group']}/{service['spec']['version']}"
        self.versions[version] = {}
        if not holds(service, "Available"):
            self.stale.add(version)
            return
        for name in filter(None, annotations_of(service).get(AGGREGATED_KINDS, "").split(",")):
            each = _plain(Kind.parse(version, name), False)
            self.versions[version][each.plural] = each

    @cached_property
    def _groups(self):
        groups = {}
        for api_version, served in self.versions.items():
            group, _, version = api_version.rpartition("/")
            entry = {"version": version, "freshness": "Stale" if api_version in self.stale else "Current"}
            entry |= {"resources": list(map(_discovered, served.values()))} if served else {}
            groups.setdefault(group, []).append(entry)
        return groups

    def discovery(self, *, core):
        items = [
            {"metadata": {"name": group} if group else {}, "versions": versions}
            for group, versions in self._groups.items()
            if core != bool(group)
        ]
        return {"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "items": items}

    def resource_list(self, api_version):
        resources = list(map(_listed, self.versions[api_version].values()))
        return {"kind": "APIResourceList", "groupVersion": api_version, "resources": resources}


def _discovered(each):
    scope = "Namespaced" if each.namespaced else "Cluster"
    return {"resource": each.plural, "responseKind": {"kind": each.kind.name}, "scope": scope, "verbs": VERBS}


def _listed(each):
    digest = base64.b64encode(hashlib.sha256(f"{each.storage}/{each.kind.name}".encode()).digest()[:8]).decode()
    entry = {"name": each.plural, "kind": each.kind.name, "namespaced": each.namespaced, "verbs": VERBS}
    return {**entry, "storageVersionHash": digest}
