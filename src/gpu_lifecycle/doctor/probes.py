"""Requests that change nothing, and make the API server call a webhook, a converter or an APIService's backend.

Each probe returns the error of that call, "" if the backend is known to have answered, or None if neither shows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.discovery import Resource
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import served_versions, stored_kind
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, is_terminating, labels_of, name_of, namespace_of
from gpu_lifecycle.model.workloads import matches

_NAME = "gpu-lifecycle-probe"
_MOST_REQUESTS = 4
_MOST_OBJECTS_READ = 50
_POD = {"spec": {"containers": [{"name": "probe", "image": "registry.k8s.io/pause:3.10"}]}}


def probe_api(cluster: Cluster, api: Obj) -> str | None:
    """The condition Available says nothing of the certificate, as Kubernetes' own check does not verify it."""
    return _error_of(partial(_get, cluster, f"/apis/{api['spec']['group']}/{api['spec']['version']}")) or None


def probe_converter(cluster: Cluster, crd: Obj, versions: Sequence[str] = ()) -> str | None:
    """An object is converted when it is read at another version. With a limit, a list passes a cache that is stuck."""
    root, plural = f"/apis/{stored_kind(crd).group}", crd["spec"]["names"]["plural"]
    errors = (
        _error_of(partial(_get, cluster, f"{root}/{name}/{plural}", limit="1"))
        for name in versions or served_versions(crd)
    )
    return next((error for error in errors if "conversion webhook" in error), None)


def probe_webhooks(
    cluster: Cluster, hooks: Sequence[Obj], served: Sequence[Resource], namespaces: Sequence[Obj]
) -> str | None:
    """The hooks share a backend. One that fails open hides its errors, so it is sent nothing."""
    closed = [hook for hook in hooks if hook.get("failurePolicy") != "Ignore"]
    targets = [(hook, resource) for hook in closed for resource in served if _operations(hook, resource)]
    bodies = _bodies()
    targets.sort(key=lambda target: target[1].kind not in bodies)
    requests = (
        (hook, send)
        for hook, resource in targets[:_MOST_REQUESTS]
        for send in _requests(cluster, hook, resource, namespaces)
    )
    for hook, send in islice(requests, _MOST_REQUESTS):
        error = _error_of(send)
        if any(f'failed calling webhook "{each["name"]}"' in error for each in closed):
            return error
        if f'webhook "{hook["name"]}" denied' in error or not (error or hook.get("matchConditions")):
            return ""
    return None


def _bodies() -> dict[Kind, Obj]:
    probes = (entry.controller.webhook_probe for entry in CATALOG.values())
    return {kinds.POD: _POD, **{Kind.of(probe): probe for probe in probes if probe}}


def _operations(hook: Obj, resource: Resource) -> set[str]:
    """Of creates and updates of that resource, those that the hook sees."""
    wanted = {"apiGroups": resource.kind.group, "apiVersions": resource.kind.version, "resources": resource.plural}
    operations = {
        operation
        for rule in hook.get("rules") or []
        if all({value, "*", "*/*"}.intersection(rule.get(key, ())) for key, value in wanted.items())
        and rule.get("scope", "*") in ("*", "Namespaced" if resource.namespaced else "Cluster")
        for operation in rule.get("operations", ())
    }
    # No webhook is ever called for a webhook configuration.
    is_admitted = resource.is_stored and resource.kind.group != kinds.VALIDATING_WEBHOOKS.group
    return {each for each in ("CREATE", "UPDATE") if is_admitted and operations & {each, "*"}}


def _requests(
    cluster: Cluster, hook: Obj, resource: Resource, namespaces: Sequence[Obj]
) -> Iterator[Callable[[], object]]:
    """A validating webhook sees only a valid object. A made-up one may not be, so an existing one is tried too."""
    selected = [obj for obj in namespaces if matches(hook.get("namespaceSelector") or {}, labels_of(obj))]
    places = sorted(name_of(obj) for obj in selected if not is_terminating(obj)) if resource.namespaced else [""]
    selector, operations = hook.get("objectSelector") or {}, _operations(hook, resource)
    labels = dig(selector, "matchLabels", default={})
    if resource.kind == kinds.NAMESPACE and hook.get("namespaceSelector"):
        return  # There the selector is about the object itself.
    if "CREATE" in operations and places and matches(selector, labels):
        bare = resource.kind.new(_NAME, "default" if "default" in places else places[0], metadata={"labels": labels})
        yield partial(cluster.create, {**_bodies().get(resource.kind, {}), **bare}, dry_run=True)
    with suppress(Unreadable):
        listed = cluster.each(resource.kind, metadata_only=True, page_size=_MOST_OBJECTS_READ)
        for obj in islice(listed, _MOST_OBJECTS_READ if "UPDATE" in operations else 0):
            if namespace_of(obj) in places and matches(selector, labels_of(obj)):
                yield partial(cluster.touch, Ref.of(obj))
                return


def _get(cluster: Cluster, path: str, **params: str) -> Obj:
    return cluster.transport.request("GET", path, params=params)


def _error_of(send: Callable[[], object]) -> str:
    try:
        send()
    except ApiError as error:
        return str(error)
    return ""
