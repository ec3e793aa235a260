"""The store holds the fake's objects and applies Kubernetes' rules for writing them.

No stored object or per-kind table is ever changed in place, so a snapshot is a shallow copy.
"""

from typing import NamedTuple

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, finalizers_of, is_terminating
from gpu_lifecycle.sandbox.programs.habits import lineage
from tests.fake import fields, statuses
from tests.fake.fields import merged
from tests.fake.served import Routes, Served, storage_version

# Who wrote: our own code, the stand-in for pulumi-kubernetes, a simulated controller, or the test.
PRODUCT, PULUMI, CONTROLLER, TEST = "product", "pulumi", "controller", "test"
CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
JOB_UID = "batch.kubernetes.io/controller-uid"
_NOTHING = {}
_SERVER_SET = ("uid", "creationTimestamp", "deletionTimestamp", "resourceVersion", "generation")


class Write(NamedTuple):
    verb: str
    ref: Ref
    who: str
    before: dict | None
    after: dict | None


class Store:
    def __init__(self, clock, seed=0):
        self.clock, self._seed = clock, seed
        self.tables = {}
        self.revision = 0
        self.writes = []
        self.broken = {}  # Why the pods of a workload, by its Ref, do not start.
        self.logs = {}  # What a pod, or the pods of a workload, have printed, by Ref. Never changed in place.
        self.answers = {}
        self.dirty = set()
        self.who = TEST
        self._routes = None

    def snapshot(self):
        return dict(self.tables), self.revision, self.writes[:], dict(self.broken), self.logs, self.answers, self.routes

    def restore(self, snapshot):
        tables, self.revision, writes, broken, self.logs, self.answers, self._routes = snapshot
        self.tables, self.writes, self.broken, self.dirty = dict(tables), writes[:], dict(broken), set()

    @property
    def routes(self):
        self._routes = self._routes or Routes(self.all(kinds.CRD), self.all(kinds.API_SERVICE))
        return self._routes

    def served(self, kind):
        """Controllers and tests can also reach objects that no route leads to."""
        return self.routes.by_kind.get(kind) or Served(kind, f"{kind.name.lower()}s", False, False, "")

    def get(self, ref):
        return self.tables.get(ref.kind, _NOTHING).get((ref.namespace, ref.name))

    def all(self, kind, namespace=""):
        table = self.tables.get(kind, _NOTHING)
        return [table[key] for key in sorted(table) if not namespace or key[0] == namespace]

    def everything(self):
        return [obj for table in self.tables.values() for obj in table.values()]

    def nearest(self, table, pod):
        """What `broken` or `logs` holds for a pod, or else for the nearest workload above it; or ""."""
        refs = map(Ref.of, lineage(pod, self.get)) if table else ()
        return next((table[ref] for ref in refs if ref in table), "")

    def create(self, obj, manager="", *, dry_run=False):
        ref = Ref.of(obj)
        if self.get(ref):
            raise statuses.already_exists(self.served(ref.kind), ref.name)
        return self._insert("create", fields.updated(None, obj, manager) if manager else obj, dry_run)

    def apply(self, obj, manager, *, force=False, dry_run=False):
        live = self.get(Ref.of(obj))
        new = fields.applied(live or {"metadata": {}}, obj, manager, force=force)
        return self._update("apply", live, new, dry_run) if live else self._insert("apply", new, dry_run)

    def patch(self, ref, changes, manager="", *, dry_run=False):
        live = self._existing(ref)
        new = merged(live, changes)
        return self._update("patch", live, fields.updated(live, new, manager) if manager else new, dry_run)

    def delete(self, ref, preconditions=_NOTHING):
        live = self._existing(ref)
        for key, label in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
            found = live["metadata"][key]
            if (wanted := preconditions.get(key) or found) != found:
                why = f"the {label} in the precondition ({wanted}) does not match the {label} in record ({found})."
                raise statuses.conflict(self.served(ref.kind), ref.name, why)
        changes = {"metadata": {"deletionTimestamp": self.clock.stamp()}}
        if ref.kind == kinds.CRD:
            changes["metadata"]["finalizers"] = [*finalizers_of(live), CRD_CLEANUP]
        if ref.kind == kinds.NAMESPACE:
            changes["status"] = {"phase": "Terminating"}
        return self._save("delete", ref, live, live if is_terminating(live) else merged(live, changes))

    def _existing(self, ref):
        if live := self.get(ref):
            return live
        raise statuses.not_found(self.served(ref.kind), ref.name)

    def _insert(self, verb, obj, dry_run):
        ref = Ref.of(obj)
        if ref.namespace and is_terminating(self._existing(kinds.NAMESPACE.named(ref.namespace))):
            why = f"unable to create new content in namespace {ref.namespace} because it is being terminated"
            raise statuses.forbidden(self.served(ref.kind), ref.name, why)
        if (crd := self.routes.crds.get(ref.kind)) and is_terminating(crd):
            why = "create not allowed while custom resource definition is terminating"
            raise statuses.forbidden(self.served(ref.kind), ref.name, why)
        uid = f"{self._seed:08x}-0000-4000-8000-{self.revision:012x}"
        metadata = {**dict.fromkeys(_SERVER_SET), "uid": uid, "creationTimestamp": self.clock.stamp(), "generation": 1}
        new = self._normalised(ref, merged(merged(_born_with(ref), obj), {"metadata": metadata}))
        return new if dry_run else self._save(verb, ref, None, new)

    def _update(self, verb, live, new, dry_run):
        ref, was = Ref.of(live), live["metadata"]
        self._validate(ref, live, new)
        metadata = {key: was.get(key) for key in _SERVER_SET}
        new = self._normalised(ref, new)
        metadata["generation"] += new.get("spec") != live.get("spec")
        new = {**new, "metadata": merged(new["metadata"], metadata)}
        return new if dry_run else self._save(verb, ref, live, new)

    def _validate(self, ref, live, new):
        served, was, now = self.served(ref.kind), live["metadata"], new["metadata"]
        if now.get("resourceVersion") not in (None, was["resourceVersion"]):
            why = "the object has been modified; please apply your changes to the latest version and try again"
            raise statuses.conflict(served, ref.name, why)
        for field in ("metadata.uid", *kinds.IMMUTABLE_FIELDS.get(ref.kind, ())):
            if dig(live, *field.split(".")) != dig(new, *field.split(".")):
                raise statuses.invalid(served, ref.name, field, "Invalid value: field is immutable")
        if is_terminating(live) and set(finalizers_of(new)) - set(finalizers_of(live)):
            why = "Forbidden: no new finalizers can be added if the object is being deleted"
            raise statuses.invalid(served, ref.name, "metadata.finalizers", why)
        if ref.kind == kinds.CRD and set(new["status"]["storedVersions"]) - {
            v["name"] for v in new["spec"]["versions"]
        }:
            raise statuses.invalid(served, ref.name, "status.storedVersions", "must appear in spec.versions")

    def _normalised(self, ref, obj):
        metadata = {key: value for key, value in obj["metadata"].items() if value}
        obj = {**obj, "apiVersion": self.served(ref.kind).storage or obj["apiVersion"], "metadata": metadata}
        if ref.kind == kinds.CRD:
            stored = dict.fromkeys([*dig(obj, "status", "storedVersions", default=[]), storage_version(obj)])
            return merged(obj, {"status": {"storedVersions": list(stored)}})
        if ref.kind in kinds.CONTROLLERS and "replicas" not in obj["spec"]:
            return merged(obj, {"spec": {"replicas": 1}})
        if ref.kind == kinds.JOB and not dig(obj, "spec", "selector"):
            return merged(obj, {"spec": {"selector": {"matchLabels": {JOB_UID: metadata["uid"]}}}})
        return obj

    def _save(self, verb, ref, live, new):
        is_held = finalizers_of(new) or (ref.kind == kinds.NAMESPACE and dig(new, "spec", "finalizers"))
        is_gone = is_terminating(new) and not is_held
        changed = new != live
        if changed:
            self.revision += 1
            new = {**new, "metadata": {**new["metadata"], "resourceVersion": str(self.revision)}}
            table = self.tables[ref.kind] = {**self.tables.get(ref.kind, _NOTHING), (ref.namespace, ref.name): new}
            if is_gone:
                del table[ref.namespace, ref.name]
            self.answers = {}
            self.dirty.add(ref.kind)
            if ref.kind in (kinds.CRD, kinds.API_SERVICE):
                self._routes = None
        if changed or self.who != CONTROLLER:
            self.writes.append(Write(verb, ref, self.who, live, None if is_gone else new))
        return new

    def silence_of(self, service):
        """Why a call to this Service would fail, or "" if it has a ready pod."""
        name, namespace = service["name"], service["namespace"]
        call = f'Post "https://{name}.{namespace}.svc:443/?timeout=30s"'
        if not self.get(kinds.SERVICE.named(name, namespace)):
            return f'{call}: service "{name}" not found'
        endpoints = dig(self.get(slice_of(name, namespace)), "endpoints", default=[])
        is_ready = any(endpoint["conditions"]["ready"] for endpoint in endpoints)
        return "" if is_ready else f'{call}: no endpoints available for service "{name}"'

    def conversion_error(self, objects, api_version):
        """The error for the first object that needs a converter which does not answer."""
        other = next((obj for obj in objects if obj["apiVersion"] != api_version), None)
        conversion = other and dig(self.routes.crds.get(Kind.of(other)), "spec", "conversion")
        service = dig(conversion, "webhook", "clientConfig", "service")
        why = service and conversion["strategy"] == "Webhook" and self.silence_of(service)
        return statuses.conversion_failed(other, why) if why else None


def slice_of(service, namespace):
    return kinds.ENDPOINT_SLICE.named(f"{service}-x7k2p", namespace)


def _born_with(ref):
    if ref.kind == kinds.NAMESPACE:
        metadata = {"labels": {"kubernetes.io/metadata.name": ref.name}}
        return {"metadata": metadata, "spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
    if ref.kind == kinds.CRD:
        return {"spec": {"conversion": {"strategy": "None"}}}
    return {"status": {}} if ref.kind in kinds.WORKLOADS else {}
