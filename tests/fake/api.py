"""This in-memory Kubernetes API server sits below the real `Transport`, so retries and error handling run for real."""

import json
from typing import NamedTuple
from urllib.parse import unquote

from gpu_lifecycle.cluster.credentials import Credentials, Endpoint
from gpu_lifecycle.cluster.transport import Transport
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import labels_of, name_of, namespace_of
from tests.fake import statuses
from tests.fake.admission import admit, matches, parse_selector
from tests.fake.faults import LOST_PAGE, Killed
from tests.fake.fields import merged
from tests.fake.statuses import StatusError, answer
from tests.fake.store import PRODUCT, PULUMI, TEST

SERVER = "http://127.0.0.1:1"  # Never dialled.
_VERSION = answer({"major": "1", "minor": "34", "gitVersion": "v1.34.3"})
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_CREDENTIALS = Credentials(Endpoint(server=SERVER))


class Request(NamedTuple):
    method: str
    path: str
    params: dict
    who: str
    read: int  # The running number among the product's reads, from 1; or 0.
    write: int  # Likewise among its writes and those of pulumi-kubernetes. Dry runs and reviews are neither.

    @property
    def url(self):
        query = "&".join(f"{key}={value}" for key, value in self.params.items())
        return f"{self.path}?{query}" if query else self.path


class FakeTransport(Transport):
    def __init__(self, api, who=PRODUCT):
        super().__init__(lambda: _CREDENTIALS)
        self._api, self._who = api, who

    def _open(self, method, path, params, body, headers, **options):
        # It is asked for from another thread, and nothing reads the answer.
        if path.startswith("/openapi/"):
            return statuses.NO_PAGE
        return self._api.handle(self._who, method, path, params, body, headers)


class Api:
    def __init__(self, store, settle):
        self.store, self._settle = store, settle
        self.requests = []
        self.reads = self.writes = 0
        self.faults = []
        self.denied = set()  # The (verb, plural) pairs that an access review refuses.
        self.is_killed = False

    def snapshot(self):
        return self.store.snapshot(), self.requests[:], self.reads, self.writes

    def restore(self, snapshot):
        stored, requests, self.reads, self.writes = snapshot
        self.store.restore(stored)
        self.requests, self.faults, self.is_killed = requests[:], [], False

    def handle(self, who, method, path, params, body, headers):
        if self.is_killed and who != TEST:
            raise Killed
        params = {key: value for key, value in (params or {}).items() if value}
        is_read = who == PRODUCT and method == "GET"
        is_write = who in (PRODUCT, PULUMI) and method != "GET" and path != _REVIEWS and "dryRun" not in params
        self.reads += is_read
        self.writes += is_write
        request = Request(method, path, params, who, is_read * self.reads, is_write * self.writes)
        self.requests.append(request)
        for fault in self.faults if who != TEST else ():
            if fault.strikes(request):
                self.is_killed = fault.failure.startswith("kill")
                return fault.respond(request, lambda: self._serve(request, body, headers))
        return self._serve(request, body, headers)

    def _serve(self, request, body, headers):
        if request.method == "GET":
            accept = headers.get("Accept", "")
            cache = self.store.routes.answers if request.path in ("/api", "/apis") else self.store.answers
            key = (request.path, accept, *request.params.items())
            if key not in cache:
                cache[key] = self._route(request, None, accept)
            return cache[key]
        self.store.who = request.who
        try:
            return self._route(request, json.loads(body or "{}"), headers.get("Content-Type", ""))
        finally:
            self._settle()

    def _route(self, request, body, media):
        path, routes = request.path, self.store.routes
        if path in ("/api", "/apis"):
            return answer(routes.discovery(core=path == "/api"))
        if path == "/version":
            return _VERSION
        if path == _REVIEWS:
            what = body["spec"]["resourceAttributes"]
            return answer({**body, "status": {"allowed": (what["verb"], what["resource"]) not in self.denied}}, 201)
        parts = list(map(unquote, path.split("/")[2:]))
        group = parts.pop(0) if path.startswith("/apis/") else ""
        version = f"{group}/{''.join(parts[:1])}".lstrip("/")
        if version in routes.stale:
            return statuses.NO_BACKEND
        if version in routes.versions and not parts[1:]:
            return answer(routes.resource_list(version))
        namespace, rest = (parts[2], parts[3:]) if parts[1:2] == ["namespaces"] and parts[3:] else ("", parts[1:])
        plural, name, subresource = (*rest, "", "", "")[:3]
        served = routes.versions.get(version, {}).get(plural)
        if not served or subresource not in ("", "status", "log") or (namespace and not served.namespaced):
            return statuses.UNSERVED if group in kinds.BUILT_IN_GROUPS else statuses.NO_PAGE
        try:
            return _Call(self.store, served, namespace, name, subresource, request.params, media)(request.method, body)
        except StatusError as error:
            return error.response


class _Call:
    """A call is one request for objects of a served kind."""

    def __init__(self, store, served, namespace, name, subresource, params, media):
        self.store, self.served, self.subresource, self.params, self.media = store, served, subresource, params, media
        self.ref, self.version = served.kind.named(name, namespace), served.kind.api_version
        self.manager, self.dry_run = params.get("fieldManager", "unknown"), "dryRun" in params

    def __call__(self, method, body):
        if method == "GET":
            return self._get() if self.ref.name else self._list()
        if method == "POST":
            return self._create(body)
        if method == "DELETE":
            return self._delete(body)
        return self._apply(body) if "apply-patch" in self.media else self._patch(body)

    def _convert(self, objects, version):
        if error := self.store.conversion_error(objects, version):
            raise error

    def _live(self):
        if not (live := self.store.get(self.ref)):
            raise statuses.not_found(self.served, self.ref.name)
        self._convert([live], self.version)
        return live

    def _shown(self, obj):
        if "as=PartialObjectMetadata" in self.media:
            return {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": obj["metadata"]}
        return {**obj, "apiVersion": self.version}

    def _get(self):
        live = self._live()
        if self.subresource != "log":
            return answer(self._shown(live))
        lines = self.store.nearest(self.store.logs, live).splitlines(keepends=True)
        return statuses.Response(200, "".join(lines[-int(self.params.get("tailLines", 0)) :]).encode())

    def _list(self):
        after, limit = self.params.get("continue"), int(self.params.get("limit", 0))
        if after == LOST_PAGE:
            return statuses.EXPIRED
        objects = self.store.all(self.ref.kind, self.ref.namespace)
        self._convert(objects, self.version)
        if text := self.params.get("labelSelector"):
            selector = parse_selector(text)
            objects = [obj for obj in objects if matches(selector, labels_of(obj))]
        if after:
            objects = [obj for obj in objects if [namespace_of(obj), name_of(obj)] > after.split("/")]
        metadata = {"resourceVersion": str(self.store.revision)}
        if 0 < limit < len(objects):
            objects = objects[:limit]
            metadata["continue"] = f"{namespace_of(objects[-1])}/{name_of(objects[-1])}"
        items = list(map(self._shown, objects))
        return answer(
            {"apiVersion": self.version, "kind": f"{self.ref.kind.name}List", "metadata": metadata, "items": items}
        )

    def _writable(self, body):
        """The status and the rest of an object are written by separate requests."""
        if self.subresource:
            pins = {key: value for key, value in body.get("metadata", {}).items() if key in ("uid", "resourceVersion")}
            return {"metadata": pins, "status": body.get("status", {})}
        return {key: value for key, value in body.items() if key != "status" or not self.served.has_status}

    def _admit(self, operation, obj):
        admit(self.store, operation, self.served, self.subresource, obj)
        self._convert([{**obj, "apiVersion": self.version}], self.served.storage)

    def _placed(self, body):
        return merged(self._writable(body), {"metadata": {"namespace": self.ref.namespace or None}})

    def _create(self, body):
        obj = self._placed(body)
        self._admit("CREATE", obj)
        return answer(self._shown(self.store.create(obj, self.manager, dry_run=self.dry_run)), 201)

    def _apply(self, body):
        obj, live = self._placed(body), self.store.get(self.ref) and self._live()
        self._admit("UPDATE" if live else "CREATE", obj)
        stored = self.store.apply(obj, self.manager, force="force" in self.params, dry_run=self.dry_run)
        return answer(self._shown(stored), 200 if live else 201)

    def _patch(self, body):
        self._admit("UPDATE", self._live())
        return answer(self._shown(self.store.patch(self.ref, self._writable(body), self.manager, dry_run=self.dry_run)))

    def _delete(self, body):
        admit(self.store, "DELETE", self.served, "", self._live())
        return answer(self._shown(self.store.delete(self.ref, body.get("preconditions") or {})))
