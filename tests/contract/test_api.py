"""The fake API server must answer as the real one does, wherever the product could tell the difference."""

import base64
import hashlib
import json

import pytest

from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import owners_by_field
from gpu_lifecycle.model.objects import (
    Kind,
    Ref,
    condition,
    dig,
    finalizers_of,
    holds,
    is_terminating,
    labels_of,
    name_of,
    uid_of,
)
from gpu_lifecycle.model.workloads import as_selector, selector_of
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.fake.served import BUILT_IN
from tests.support.clusters import eventually
from tests.support.objects import api_service

HOLD = {"finalizers": ["example.com/hold"]}
DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


def raw(place, method, path, body=None, **params):
    """One request's status, and its JSON or else its text."""
    media = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Accept": "application/json", "Content-Type": media}
    response = place.cluster.transport._open(method, path, params, body and json.dumps(body).encode(), headers)
    return response.status, json.loads(response.data) if response.data.startswith(b"{") else response.data.decode()


def config_map(place, name, **metadata):
    return place.cluster.create(kinds.CONFIG_MAP.new(name, place.namespace, metadata=metadata, data={"a": "1"}))


def path_of(place, name=""):
    return f"/api/v1/namespaces/{place.namespace}/configmaps/{name}".rstrip("/")


def define(place, versions=("v1",)):
    kind = Kind(place.group, "Widget", versions[-1])
    crd = place.cluster.create(addons.crd(kind, "Cluster", versions))
    eventually("the kind to be served", lambda: kind in place.cluster.rediscover())
    return kind, place.cluster.get(Ref.of(crd))


def store_as_v2(place, crd, **spec):
    versions = [{**each, "storage": each["name"] == "v2"} for each in crd["spec"]["versions"]]
    return place.cluster.patch(crd, {"spec": {"versions": versions, **spec}})


def release(place, obj):
    place.cluster.patch(obj, {"metadata": {"finalizers": None}})


def await_gone(place, *objects):
    eventually("deletions", lambda: not any(place.cluster.get(Ref.of(obj)) for obj in objects))


def refusal(action, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        action(*arguments, **options)
    return caught.value


def test_discovery_gives_the_plural_and_scope_of_each_built_in_kind(place):
    served = place.cluster.rediscover()
    for each in BUILT_IN:
        found = served[each.kind][0]
        assert (found.plural, found.namespaced, found.is_stored) == (each.plural, each.namespaced, True)
    assert place.cluster.version().startswith("v1.")


def test_a_missing_object_is_named_in_the_answer(place):
    for path, message, details in (
        (path_of(place, "x"), 'configmaps "x" not found', {"kind": "configmaps"}),
        ("/api/v1/namespaces/nowhere/pods/x", 'pods "x" not found', {"kind": "pods"}),
        (
            "/apis/apps/v1/namespaces/default/deployments/x",
            'deployments.apps "x" not found',
            {"group": "apps", "kind": "deployments"},
        ),
    ):
        status, body = raw(place, "GET", path)
        assert (status, body["kind"], body["reason"], body["message"]) == (404, "Status", "NotFound", message)
        assert body["details"] == {"name": "x", **details}


def test_an_unserved_path_names_no_object_and_is_plain_text_outside_the_built_in_groups(place):
    for path in ("/api/v1/nothings", "/apis/apps/v1/nothings/x"):
        status, body = raw(place, "GET", path)
        assert (status, body["message"], body["details"]) == (
            404,
            "the server could not find the requested resource",
            {},
        )
    assert raw(place, "GET", f"/apis/{place.group}/v1/widgets") == (404, "404 page not found\n")
    define(place)
    for path in ("v1/nothings", "v9/widgets/x"):
        assert raw(place, "GET", f"/apis/{place.group}/{path}") == (404, "404 page not found\n")
    assert (
        raw(place, "GET", f"/apis/{place.group}/v1/widgets/x")[1]["message"] == f'widgets.{place.group} "x" not found'
    )


def test_lists_select_by_label_and_come_in_pages(place):
    for name, labels in (("a", {"x": "1"}), ("b", {"x": "2"}), ("c", {})):
        config_map(place, name, labels={"test": "yes", **labels})
    for selector, names in (("x=1", "a"), ("x!=1", "bc"), ("x", "ab"), ("!x", "c"), ("test=yes", "abc")):
        listed = place.cluster.each(kinds.CONFIG_MAP, place.namespace, labels=f"test,{selector}", page_size=1)
        assert "".join(map(name_of, listed)) == names
    page = raw(place, "GET", path_of(place), limit="2", labelSelector="test")[1]
    assert len(page["items"]) == 2
    assert page["metadata"]["continue"]


def test_a_metadata_only_answer_has_no_body(place):
    obj = config_map(place, "a", labels={"x": "1"})
    [listed] = place.cluster.each(kinds.CONFIG_MAP, place.namespace, labels="x", metadata_only=True)
    assert listed == place.cluster.get(Ref.of(obj), metadata_only=True) == {k: v for k, v in obj.items() if k != "data"}


def test_a_create_needs_a_free_name_and_a_namespace_and_a_dry_run_stores_nothing(place):
    obj = kinds.CONFIG_MAP.new("a", place.namespace)
    assert uid_of(place.cluster.create(obj, dry_run=True))
    assert place.cluster.get(Ref.of(obj)) is None
    place.cluster.create(obj)
    assert refusal(place.cluster.create, obj).is_taken_name
    assert str(refusal(place.cluster.create, kinds.CONFIG_MAP.new("a", "nowhere"))) == 'namespaces "nowhere" not found'


def test_a_patch_merges_and_one_that_changes_nothing_keeps_the_version(place):
    patched = place.cluster.patch(config_map(place, "a"), {"data": {"a": None, "b": "2"}})
    assert patched["data"] == {"b": "2"}
    assert place.cluster.patch(patched, {"data": {"b": "2"}}) == patched


def test_writes_that_are_pinned_to_another_uid_or_version_are_refused(place):
    obj = config_map(place, "a")
    place.cluster.patch(obj, {"data": {"a": "2"}})
    path, stale = path_of(place, "a"), {"resourceVersion": obj["metadata"]["resourceVersion"]}
    status, body = raw(place, "PATCH", path, {"metadata": {"uid": "other"}})
    assert (status, "metadata.uid" in body["message"]) == (422, True)
    assert raw(place, "PATCH", path, {"metadata": stale})[1]["reason"] == "Conflict"
    for pin in (stale, {"uid": "other"}):
        assert raw(place, "DELETE", path, {"preconditions": pin})[1]["reason"] == "Conflict"
    assert not place.cluster.delete(obj, unchanged=True)
    assert place.cluster.delete(obj)
    assert not place.cluster.delete(obj)


def test_an_immutable_field_cannot_be_changed(place):
    obj = place.cluster.create(kinds.RUNTIME_CLASS.new(place.namespace, handler="a"))
    assert refusal(place.cluster.patch, obj, {"handler": "b"}).status == 422


def test_an_apply_drops_what_its_manager_alone_owned_and_conflicts_with_other_managers(place):
    def apply(data, **options):
        return place.cluster.apply(kinds.CONFIG_MAP.new("a", place.namespace, data=data), **options)

    apply({"kept": "1", "dropped": "1", "shared": "1"})
    place.cluster.patch(apply({"shared": "1"}, manager="other"), {"data": {"edited": "1"}}, manager="editor")
    live = apply({"kept": "2"})
    assert live["data"] == {"kept": "2", "shared": "1", "edited": "1"}
    assert {path[1]: owners for path, owners in owners_by_field(live).items()} == {
        "kept": {"gpu-lifecycle"},
        "shared": {"other"},
        "edited": {"editor"},
    }
    assert refusal(apply, {"edited": "2"}).is_field_conflict
    assert owners_by_field(apply({"edited": "2"}, force=True))["data", "edited"] == {"gpu-lifecycle"}


def test_a_label_belongs_to_whoever_changed_it_last(place):
    obj = config_map(place, "a", labels={"x": "1", "y": "1"})
    owners = owners_by_field(place.cluster.patch(obj, {"metadata": {"labels": {"x": "2", "y": "1"}}}, manager="other"))
    assert [owners["metadata", "labels", label] for label in "xy"] == [{"other"}, {"gpu-lifecycle"}]


def test_a_finalizer_holds_a_deleted_object_and_none_can_be_added_then(place):
    obj = config_map(place, "a", **HOLD)
    place.cluster.delete(obj)
    assert is_terminating(place.cluster.get(Ref.of(obj)))
    assert refusal(place.cluster.patch, obj, {"metadata": {"finalizers": ["example.com/more"]}}).status == 422
    release(place, obj)
    assert place.cluster.get(Ref.of(obj)) is None


def test_an_object_is_collected_once_all_its_owners_are_gone(place):
    first, second = (config_map(place, name) for name in "ab")
    single = config_map(place, "single", ownerReferences=[owner_reference(first)])
    shared = config_map(place, "shared", ownerReferences=[owner_reference(first), owner_reference(second)])
    unknown = {"apiVersion": "unserved.example/v1", "kind": "Thing", "name": "x", "uid": "x"}
    undecidable = config_map(place, "undecidable", ownerReferences=[unknown])
    place.cluster.delete(first)
    await_gone(place, single)
    assert place.cluster.get(Ref.of(shared))
    place.cluster.delete(second)
    await_gone(place, shared)
    assert place.cluster.get(Ref.of(undecidable))


def test_the_status_is_written_apart_from_the_rest(place):
    kind, _ = define(place)
    obj = place.cluster.create(kind.new("a", spec={"n": 1}, status={"n": 1}))
    assert "status" not in obj
    both = {"spec": {"n": 2}, "status": {"n": 2}}
    obj = place.cluster.patch(obj, both, subresource="status")
    assert (obj["spec"], obj["status"], obj["metadata"]["generation"]) == ({"n": 1}, {"n": 2}, 1)
    obj = place.cluster.patch(obj, both | {"status": {"n": 3}})
    assert (obj["spec"], obj["status"], obj["metadata"]["generation"]) == ({"n": 2}, {"n": 2}, 2)


def test_a_crd_remembers_each_version_that_it_has_stored(place):
    kind, crd = define(place, ("v2", "v1"))
    assert holds(crd, "Established")
    assert [each.kind.version for each in place.cluster.rediscover()[kind]] == ["v2", "v1"]
    crd = store_as_v2(place, crd)
    assert crd["status"]["storedVersions"] == ["v1", "v2"]
    digest = base64.b64encode(hashlib.sha256(f"{place.group}/v2/Widget".encode()).digest()[:8]).decode()
    path = f"/apis/{place.group}/v1"
    eventually("the switch", lambda: raw(place, "GET", path)[1]["resources"][0]["storageVersionHash"] == digest)
    only_v2 = {"spec": {"versions": crd["spec"]["versions"][:1]}}
    assert refusal(place.cluster.patch, crd, only_v2).status == 422
    place.cluster.patch(crd, {"status": {"storedVersions": ["v2"]}}, subresource="status")
    place.cluster.patch(crd, only_v2)
    eventually("v1 to go", lambda: raw(place, "GET", f"{path}/widgets")[0] == 404)


def test_a_deleted_crd_takes_its_objects_and_waits_for_their_finalizers(place):
    kind, crd = define(place)
    free, held = place.cluster.create(kind.new("free")), place.cluster.create(kind.new("held", metadata=HOLD))
    place.cluster.delete(crd)
    await_gone(place, free)
    eventually("its deletion to begin", lambda: is_terminating(place.cluster.get(Ref.of(held))))
    assert finalizers_of(place.cluster.get(Ref.of(crd))) == ["customresourcecleanup.apiextensions.k8s.io"]
    assert refusal(place.cluster.create, kind.new("late")).status == 403
    release(place, held)
    await_gone(place, crd)


def test_a_dead_converter_fails_the_reads_that_need_it(place):
    kind, crd = define(place, ("v2", "v1"))
    place.cluster.create(kind.new("old"))
    conversion = addons.crd(kind, converter=("gone", place.namespace))["spec"]["conversion"]
    store_as_v2(place, crd, conversion=conversion)
    old, new = (f"/apis/{place.group}/{version}/widgets" for version in ("v1", "v2"))
    eventually("the converter to be called", lambda: raw(place, "GET", new)[0] == 500)
    call = f'Post "https://gone.{place.namespace}.svc:443/?timeout=30s": service "gone" not found'
    for status, body in (raw(place, "GET", new, limit="500", labelSelector="none"), raw(place, "GET", f"{new}/old")):
        assert (status, body["message"]) == (
            500,
            f"conversion webhook for {place.group}/v1, Kind=Widget failed: {call}",
        )
    assert raw(place, "GET", f"{old}/old")[0] == 200
    place.cluster.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
    eventually("the list to work", lambda: raw(place, "GET", new)[0] == 200)


def test_a_fail_closed_webhook_with_no_backend_refuses_the_writes_that_it_matches(place):
    hooks = addons.webhooks(kinds.VALIDATING_WEBHOOKS, place.namespace, ("gone", place.namespace), ("", ["secrets"]))
    del hooks["webhooks"][0]["clientConfig"]["caBundle"]
    hooks["webhooks"][0]["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": place.namespace}}
    hooks = place.cluster.create(hooks)

    def attempt(namespace=place.namespace):
        return raw(place, "POST", f"/api/v1/namespaces/{namespace}/secrets", kinds.SECRET.new("a"), dryRun="All")

    eventually("the webhook to be called", lambda: attempt()[0] == 500)
    assert f'failed calling webhook "{place.namespace}.example.com"' in attempt()[1]["message"]
    assert attempt("default")[0] == 201
    config_map(place, "a")
    place.cluster.patch(hooks, {"webhooks": [{**hooks["webhooks"][0], "failurePolicy": "Ignore"}]})
    eventually("the webhook to be ignored", lambda: attempt()[0] == 201)


def test_a_workload_gets_pods_and_its_service_endpoints(place):
    container = {"name": "main", "image": "work"}
    deployment = place.cluster.create(addons.workload(kinds.DEPLOYMENT, "a", place.namespace, container))
    daemons = place.cluster.create(addons.workload(kinds.DAEMON_SET, "b", place.namespace, container))
    place.cluster.create(addons.service("a", place.namespace, "a"))

    def status(obj, field):
        return dig(place.cluster.get(Ref.of(obj)), "status", field)

    def ready():
        slices = place.cluster.each(kinds.ENDPOINT_SLICE, place.namespace, labels="kubernetes.io/service-name=a")
        return [each["conditions"]["ready"] for found in slices for each in found["endpoints"] or ()]

    eventually(
        "pods", lambda: (status(deployment, "readyReplicas"), status(daemons, "numberReady"), ready()) == (1, 2, [True])
    )
    place.cluster.patch(deployment, {"spec": {"replicas": 0}})
    eventually("no pod", lambda: not ready() and status(deployment, "readyReplicas") is None)
    assert {labels_of(pod)["app"] for pod in place.cluster.each(kinds.POD, place.namespace, labels="app=b")} == {"b"}


def test_a_hook_job_gets_a_pod_that_its_selector_finds_and_completes(place):
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "work"}]}}
    metadata = {"annotations": {"helm.sh/hook": "pre-install"}}
    job = place.cluster.create(kinds.JOB.new("a", place.namespace, metadata=metadata, spec={"template": template}))
    assert selector_of(job) == {"batch.kubernetes.io/controller-uid": uid_of(job)}
    eventually("the Job", lambda: holds(place.cluster.get(Ref.of(job)), "Complete"))
    [pod] = place.cluster.each(kinds.POD, place.namespace, labels=as_selector(selector_of(job)))
    assert labels_of(pod)["batch.kubernetes.io/job-name"] == "a"
    assert [owner["uid"] for owner in pod["metadata"]["ownerReferences"]] == [uid_of(job)]
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0


def test_an_access_review_allows_an_administrator(place):
    assert place.cluster.may("delete", kinds.POD.named("a", place.namespace))


def test_an_unavailable_api_service_is_stale_in_discovery_and_holds_a_deleted_namespace(place):
    api = place.cluster.create(api_service(place.group, "gone", "default"))
    content = config_map(place, "a")

    def versions():
        groups = place.cluster.transport.request("GET", "/apis", accept=DISCOVERY)["items"]
        return [each for group in groups if name_of(group) == place.group for each in group["versions"]]

    eventually("a stale group", lambda: versions() == [{"version": "v1", "freshness": "Stale"}])
    eventually(
        "a probe", lambda: condition(place.cluster.get(Ref.of(api)), "Available").get("reason") == "ServiceNotFound"
    )
    assert raw(place, "GET", f"/apis/{place.group}/v1/things") == (503, "service unavailable\n")
    namespace = place.cluster.get(kinds.NAMESPACE.named(place.namespace))
    place.cluster.delete(namespace)
    eventually("a failure", lambda: holds(place.cluster.get(Ref.of(namespace)), "NamespaceDeletionDiscoveryFailure"))
    await_gone(place, content)
    assert refusal(config_map, place, "late").status == 403
    place.cluster.delete(api)
    await_gone(place, namespace)
