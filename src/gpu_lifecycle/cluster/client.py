"""Reads and writes by kind and name. It knows nothing of stacks or vendors."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from gpu_lifecycle.cluster.credentials import Endpoint, load_credentials
from gpu_lifecycle.cluster.discovery import Resource, discover
from gpu_lifecycle.cluster.transport import CONNECTIONS, JSON, ApiError, Transport
from gpu_lifecycle.cluster.writes import pins, write, write_pinned
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import served_versions, stored_kind
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.objects import Kind, Obj, Ref, holds, is_terminating, uid_of
from gpu_lifecycle.model.ownership import FIELD_MANAGER
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.site import Connection
from gpu_lifecycle.model.values import has_merged

_PAGE = 500
_UNLISTED_SECONDS = 15
_LONGEST_LOG = 8 * 2**20
_METADATA = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
_APPLY = "application/apply-patch+yaml"
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def concurrently(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    with ThreadPoolExecutor(CONNECTIONS // 2) as pool:
        return list(pool.map(work, items))


class Cluster:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._resources: dict[Kind, list[Resource]] = {}
        self._storage_versions: dict[Kind, str] = {}

    @classmethod
    def connect(cls, connection: Connection) -> "Cluster":
        return cls(Transport(lambda: load_credentials(connection)))

    @property
    def endpoint(self) -> Endpoint:
        return self.transport.credentials.endpoint

    def uid(self) -> str:
        return uid_of(self.transport.request("GET", "/api/v1/namespaces/kube-system"))

    def version(self) -> str:
        return str(self.transport.request("GET", "/version")["gitVersion"])

    def rediscover(self) -> dict[Kind, list[Resource]]:
        self._resources, self._storage_versions = discover(self.transport), {}
        return self._resources

    def resource(self, kind: Kind) -> Resource | None:
        """The version asked for if it is served; else the storage version, or the preferred one."""
        versions = self._resources.get(kind) or self.rediscover().get(kind)
        if not versions:
            return None
        by_version = {resource.kind.version: resource for resource in versions}
        if kind.version in by_version or len(versions) == 1 or kinds.is_built_in(kind):
            return by_version.get(kind.version, versions[0])
        stored = self._storage_versions.get(kind)
        if stored is None:
            crd = self.definition(kind)
            stored = self._storage_versions[kind] = stored_kind(crd).version if crd else ""
        return by_version.get(stored, versions[0])

    def definition(self, kind: Kind, *, metadata_only: bool = False) -> Obj | None:
        versions = self._resources.get(kind) or self.rediscover().get(kind)
        name = f"{versions[0].plural}.{kind.group}" if versions else None
        return self.get(kinds.CRD.named(name), metadata_only=metadata_only) if name else None

    def get(self, ref: Ref, *, metadata_only: bool = False) -> Obj | None:
        resource = self.resource(ref.kind)
        if resource is None:
            return None
        path = resource.path(ref.namespace, ref.name)
        found = self._unless_gone(path, accept=f"{_METADATA},{JSON}" if metadata_only else JSON)
        return found and _typed(found, resource)

    def each(
        self, kind: Kind, namespace: str = "", *, labels: str = "", metadata_only: bool = False, page_size: int = _PAGE
    ) -> Iterator[Obj]:
        for page in self._pages(kind, namespace, labels, metadata_only, page_size):
            yield from page

    def contents(self, crd: Obj, *, metadata_only: bool = False) -> list[Obj]:
        """Every object of a CRD. Deletes and backups rest on it, so "not found" is no "none" while the CRD serves."""
        kind = stored_kind(crd)
        pages: list[list[Obj]] = []

        def unlisted() -> str | None:
            pages[:] = self._pages(kind, "", "", metadata_only, _PAGE)
            if pages:
                return None
            live = self.get(Ref.of(crd))
            serves = live and holds(live, "Established") and served_versions(live) and not is_terminating(live)
            return f"{Ref.of(crd)} exists, but the cluster does not find its objects" if serves else None

        advice = "Check any gateway before the API server, then run again."
        wait_until(f"a list of {kind.name} objects", unlisted, _UNLISTED_SECONDS, advice)
        return [obj for page in pages for obj in page]

    def lookup(self, wanted: Iterable[Ref]) -> dict[Ref, Obj]:
        """The metadata of those that exist, by one request per kind and namespace."""
        groups: dict[tuple[Kind, str], set[Ref]] = defaultdict(set)
        for ref in wanted:
            groups[ref.kind, ref.namespace].add(ref)
        served = self.rediscover() if any(kind not in self._resources for kind, _ in groups) else self._resources

        def fetch(place: tuple[Kind, str]) -> list[Obj]:
            kind, namespace = Kind.from_key(place[0].key), place[1]
            if len(groups[place]) > 1:
                return [obj for obj in self.each(kind, namespace, metadata_only=True) if Ref.of(obj) in groups[place]]
            found = self.get(kind.named(next(iter(groups[place])).name, namespace), metadata_only=True)
            return [found] if found else []

        batches = concurrently(fetch, [place for place in groups if place[0] in served])
        return {Ref.of(obj): obj for batch in batches for obj in batch}

    def watch(self, kind: Kind) -> Iterator[list[tuple[str, Obj]]]:
        """First every object as ADDED, then each change, until the server ends the stream."""
        resource = self._required(kind)
        listed = self.transport.request("GET", resource.path(), retry=False)
        yield [("ADDED", _typed(item, resource)) for item in listed.get("items") or []]
        params = {"watch": "true", "resourceVersion": listed["metadata"]["resourceVersion"], "timeoutSeconds": "60"}
        for event in self.transport.stream(resource.path(), params):
            if event["type"] == "ERROR":
                return
            yield [(event["type"], event["object"])]

    def apply(self, obj: Obj, *, force: bool = False, manager: str = FIELD_MANAGER) -> Obj:
        ref = Ref.of(obj)
        path = self._required(ref.kind).path(ref.namespace, ref.name)
        params = {"fieldManager": manager, "fieldValidation": "Strict", "force": "true" if force else ""}
        return write(partial(self.transport.request, "PATCH", path, obj, params=params, content_type=_APPLY))

    def create(self, obj: Obj, *, dry_run: bool = False, manager: str = FIELD_MANAGER) -> Obj:
        ref = Ref.of(obj)
        resource = self._required(ref.kind)
        params = {"fieldManager": manager, "dryRun": "All" if dry_run else ""}
        body = _typed(dict(obj), resource)
        try:
            return write(partial(self.transport.request, "POST", resource.path(ref.namespace), body, params=params))
        except ApiError as error:
            live = self.get(ref) if error.is_taken_name and error.may_be_done and not dry_run else None
            if live and any(entry["manager"] == manager for entry in live["metadata"].get("managedFields", [])):
                return live
            raise

    def patch(
        self, obj: Obj, changes: Obj, *, subresource: str = "", unchanged: bool = False, manager: str = FIELD_MANAGER
    ) -> Obj | None:
        """Merge into this very object, and with `unchanged` only as it was read. None if it is gone or has moved on."""
        ref = Ref.of(obj)
        resource = self.resource(ref.kind)
        if resource is None:
            return None
        pinned = pins(obj, unchanged)
        send = partial(
            self.transport.request,
            "PATCH",
            resource.path(ref.namespace, ref.name) + (f"/{subresource}" if subresource else ""),
            {**changes, "metadata": {**changes.get("metadata", {}), **pinned}},
            params={"fieldManager": manager},
            content_type="application/merge-patch+json",
        )

        def is_done(live: Obj | None) -> bool:
            return has_merged(live, changes) if live else is_terminating(obj)

        return write_pinned(send, partial(self.get, ref), obj, pinned, is_done)

    def delete(self, obj: Obj, *, grace_seconds: int | None = None, unchanged: bool = False) -> bool:
        """Delete this very object, never a successor of the same name. False if it was gone, or has moved on."""
        ref = Ref.of(obj)
        resource = self.resource(ref.kind)
        if resource is None:
            return False
        pinned = pins(obj, unchanged)
        options = {"preconditions": pinned, "propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds}
        send = partial(self.transport.request, "DELETE", resource.path(ref.namespace, ref.name), options)
        return bool(write_pinned(send, partial(self.get, ref), obj, pinned, _is_going))

    def may(self, verb: str, ref: Ref) -> bool:
        resource = self.resource(ref.kind)
        if resource is None:
            return False
        what = {"verb": verb, "group": ref.kind.group, "resource": resource.plural, "namespace": ref.namespace}
        review = {"spec": {"resourceAttributes": what}}
        answer = self.transport.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool(answer["status"]["allowed"])

    def log(self, pod: Ref, container: str, lines: int, *, previous: bool = False) -> str:
        params = {"container": container, "tailLines": str(lines), "previous": "true" if previous else ""}
        path = self._required(kinds.POD).path(pod.namespace, pod.name)
        return self.transport.text(f"{path}/log", {**params, "limitBytes": str(_LONGEST_LOG)})

    def _required(self, kind: Kind) -> Resource:
        resource = self.resource(kind)
        if resource and kind.version not in ("", resource.kind.version):
            self.rediscover()
            resource = self.resource(kind)
        if resource is None or kind.version not in ("", resource.kind.version):
            raise ClusterError(f"The cluster does not serve {kind.name} as {kind.api_version}.")
        return resource

    def _pages(self, kind: Kind, namespace: str, labels: str, metadata_only: bool, size: int) -> Iterator[list[Obj]]:
        """No page at all if the kind is not served. That takes a second "not found", after a fresh discovery."""
        params = {"limit": str(size), "labelSelector": labels}
        options: Obj = {"params": params, "accept": f"{_METADATA}List,{JSON}" if metadata_only else JSON}
        resource = self.resource(kind)
        page = resource and self._unless_gone(resource.path(namespace), **options)
        if resource and not page:
            resource = self.resource(kind) if kind in self.rediscover() else None
            page = resource and self._unless_gone(resource.path(namespace), **options)
        while resource and page:
            yield [_typed(item, resource) for item in page.get("items") or []]
            params["continue"] = page["metadata"].get("continue", "")
            # From here on, "not found" would cut the list short, and so is an error.
            page = self.transport.request("GET", resource.path(namespace), **options) if params["continue"] else None

    def _unless_gone(self, path: str, **options: Any) -> Obj | None:
        try:
            return self.transport.request("GET", path, **options)
        except ApiError as error:
            if error.is_gone:
                return None
            raise


def _is_going(live: Obj | None) -> bool:
    return live is None or is_terminating(live)


def _typed(obj: Obj, resource: Resource) -> Obj:
    """List items and metadata-only answers do not say what they are."""
    obj["apiVersion"], obj["kind"] = resource.kind.api_version, resource.kind.name
    return obj
