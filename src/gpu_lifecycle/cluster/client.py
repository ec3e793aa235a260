"""Reads and writes by kind and name. This module knows nothing of stacks or vendors.

A read gives None, or an empty list, only on proof that nothing is there. In every other case it raises.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from gpu_lifecycle.cluster.credentials import Endpoint, load_credentials
from gpu_lifecycle.cluster.discovery import Discovery, Resource, discover, read
from gpu_lifecycle.cluster.transport import CONNECTIONS, JSON, ApiError, Transport
from gpu_lifecycle.cluster.writes import pins, write, write_pinned
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, may_hold_old_versions, stored_kind
from gpu_lifecycle.model.errors import ClusterError, ConverterDown, DeadlineError, Unreadable
from gpu_lifecycle.model.objects import Kind, Obj, Ref, holds, is_terminating, name_of, uid_of
from gpu_lifecycle.model.ownership import FIELD_MANAGER
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.target import Connection
from gpu_lifecycle.model.values import has_merged
from gpu_lifecycle.model.workloads import has_ready_endpoint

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
    """The API of one Kubernetes cluster."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._discovery = Discovery()
        self._storage_versions: dict[Kind, str] = {}

    @classmethod
    def connect(cls, connection: Connection) -> "Cluster":
        return cls(Transport(lambda: load_credentials(connection)))

    @property
    def endpoint(self) -> Endpoint:
        return self.transport.credentials.endpoint

    def uid(self) -> str:
        return uid_of(read(self.transport, "/api/v1/namespaces/kube-system"))

    def version(self) -> str:
        return str(read(self.transport, "/version")["gitVersion"])

    def rediscover(self) -> dict[Kind, list[Resource]]:
        self._discovery, self._storage_versions = discover(self.transport), {}
        return self._discovery.resources

    @property
    def stale_groups(self) -> set[str]:
        """The API groups of which the last discovery may lack kinds."""
        return set(self._discovery.stale)

    def stored_kinds(self) -> dict[Kind, Resource]:
        """Every kind that holds objects, at any version. Events are left out."""
        stored = (versions[0] for versions in self.rediscover().values() if versions[0].is_stored)
        return {Kind.from_key(each.kind.key): each for each in stored if each.kind not in kinds.EVENTS}

    def served(self, wanted: Iterable[Kind]) -> list[Kind]:
        """Those of the kinds that the cluster serves. One fresh discovery confirms that the others are absent."""
        listed = sorted(set(wanted))
        if not self._discovery.resources.keys() >= set(listed):
            self.rediscover()
        return list(filter(self._discovery.lists, listed))

    def resource(self, kind: Kind) -> Resource | None:
        """The version asked for if it is served; else the storage version, or the preferred one."""
        versions = self._versions(kind)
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
        versions = self._versions(kind)
        name = f"{versions[0].plural}.{kind.group}" if versions else None
        return self.get(kinds.CRD.named(name), metadata_only=metadata_only) if name else None

    def get(self, ref: Ref, *, metadata_only: bool = False) -> Obj | None:
        found = self._read(ref, accept=f"{_METADATA},{JSON}" if metadata_only else JSON)
        return found and _typed(*found)

    def each(
        self, kind: Kind, namespace: str = "", *, labels: str = "", metadata_only: bool = False, page_size: int = _PAGE
    ) -> Iterator[Obj]:
        for page in self._pages(kind, namespace, labels, metadata_only, page_size):
            yield from page

    def contents(self, crd: Obj, *, metadata_only: bool = False) -> list[Obj]:
        """Every object of a CRD. Discovery lags, so a CRD that it lacks is not empty for that."""
        kind = stored_kind(crd)
        if not kind.version:
            raise Unreadable(
                name_of(crd),
                "its CRD serves no version, but objects may still be stored. Set `served: true` on one version",
            )
        pages: list[list[Obj]] = []

        def unlisted() -> str | None:
            pages[:] = self._pages(kind, "", "", metadata_only, _PAGE)
            live = None if pages else self.get(Ref.of(crd))
            exists = live and holds(live, "Established") and not is_terminating(live)
            return "its CRD exists, but the cluster does not find its objects" if exists else None

        _await_discovery(kind, unlisted)
        return [obj for page in pages for obj in page]

    def lookup(self, wanted: Iterable[Ref]) -> dict[Ref, Obj]:
        """The metadata of those that exist, by one request per kind and namespace."""
        groups: dict[tuple[Kind, str], set[Ref]] = defaultdict(set)
        for ref in wanted:
            groups[ref.kind, ref.namespace].add(ref)
        served = self.served(kind for kind, _ in groups)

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

    def touch(self, ref: Ref) -> None:
        """Send an object through admission as an update, in a dry run that changes no field."""
        path = self._required(ref.kind).path(ref.namespace, ref.name)
        self.transport.request("PATCH", path, {}, params={"dryRun": "All"}, content_type="application/merge-patch+json")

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
        try:
            return self.transport.text(f"{path}/log", {**params, "limitBytes": str(_LONGEST_LOG)})
        except ApiError as error:
            raise Unreadable(f"the log of {pod}", str(error)) from error

    def _versions(self, kind: Kind) -> list[Resource]:
        return self._discovery.resources.get(kind, []) if self.served([kind]) else []

    def _required(self, kind: Kind) -> Resource:
        resource = self.resource(kind)
        if resource and kind.version not in ("", resource.kind.version):
            self.rediscover()
            resource = self.resource(kind)
        if resource is None or kind.version not in ("", resource.kind.version):
            raise ClusterError(f"The cluster does not serve {kind.name} as {kind.api_version}.")
        return resource

    def _pages(self, kind: Kind, namespace: str, labels: str, metadata_only: bool, size: int) -> Iterator[list[Obj]]:
        """There is no page at all if the kind is not served."""
        params = {"limit": str(size), "labelSelector": labels}
        options: Obj = {"params": params, "accept": f"{_METADATA}List,{JSON}" if metadata_only else JSON}
        found = self._read(kind.named("", namespace), **options)
        while found:
            page, resource = found
            if "items" not in page:
                raise Unreadable(kind.key, "the answer is not a list")
            yield [_typed(item, resource) for item in page["items"] or []]
            params["continue"] = page["metadata"].get("continue", "")
            if not params["continue"]:
                return
            found = read(self.transport, resource.path(namespace), **options), resource

    def _read(self, ref: Ref, **options: Any) -> tuple[Obj, Resource] | None:
        """An object, or for a `ref` with no name the first page of a list."""
        found: list[tuple[Obj, Resource]] = []

        def unserved() -> str | None:
            if resource := self.resource(ref.kind):
                try:
                    path = resource.path(ref.namespace, ref.name)
                    found.append((self.transport.request("GET", path, **options), resource))
                except ApiError as error:
                    if error.status != HTTPStatus.NOT_FOUND:
                        failure = ConverterDown if self._blames_converter(resource.kind, error) else Unreadable
                        raise failure(str(ref) if ref.name else ref.kind.key, str(error)) from error
                    if not (ref.name and error.proves_gone(ref.name)):
                        self.rediscover()
                        return f"discovery lists it, but {error}" if self._discovery.lists(ref.kind) else None
            return None

        _await_discovery(ref.kind, unserved)
        return found[0] if found else None

    def _blames_converter(self, kind: Kind, error: ApiError) -> bool:
        """A cache that waits for a converter is "(re)initializing", but so is that of a server that just started."""
        if "conversion webhook" in str(error) or "initializing" not in str(error) or kinds.is_built_in(kind):
            return "conversion webhook" in str(error)
        crd = self.definition(kind)
        if not crd or not (may_hold_old_versions(crd) or kind.version != stored_kind(crd).version):
            return False
        converter = converter_of(crd)
        return converter is not None and not has_ready_endpoint(self, converter)


def _await_discovery(kind: Kind, obstacle: Callable[[], str | None]) -> None:
    """Discovery and the API disagree for a moment whenever a CRD comes or goes."""
    try:
        wait_until("the API server to agree with its discovery", obstacle, _UNLISTED_SECONDS)
    except DeadlineError as error:
        raise Unreadable(
            kind.key, f"{error} Check any gateway or proxy in front of the API server, then run again."
        ) from error


def _is_going(live: Obj | None) -> bool:
    return live is None or is_terminating(live)


def _typed(obj: Obj, resource: Resource) -> Obj:
    """List items and metadata-only answers do not say what they are."""
    obj["apiVersion"], obj["kind"] = resource.kind.api_version, resource.kind.name
    return obj
