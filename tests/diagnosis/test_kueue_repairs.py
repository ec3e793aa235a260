"""What a Kueue that was installed with Helm leaves behind."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, finalizers_of, uid_of
from tests.support import objects
from tests.support.admin import blockers, findings, steps
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES

pytestmark = pytest.mark.long
KUEUE = SAMPLES["kueue"]
QUEUES_CRD, FLAVORS_CRD = (kinds.CRD.named(f"{name}.kueue.x-k8s.io") for name in ("clusterqueues", "resourceflavors"))
WEB = objects.workload(kinds.DEPLOYMENT, "web")


def hooks_on_deployments(name, *namespaces):
    configuration = objects.webhooks(name, "kueue-webhook-service", "")
    rules = [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE"]}]
    configuration["webhooks"] = [
        {
            **objects.webhooks(name, "kueue-webhook-service", place)["webhooks"][0],
            "name": f"{place}.x.io",
            "rules": rules,
        }
        for place in namespaces
    ]
    return configuration


def finalized_queue(admin):
    refs = [admin.create(obj) for obj in (objects.flavor("plain"), objects.cluster_queue("main", "plain"))]
    eventually("Kueue's finalizers", lambda: all(finalizers_of(admin.cluster.get(ref)) for ref in refs))
    return refs


def test_only_the_dead_webhooks_go(admin):
    admin.install("kueue", KUEUE, "kueue-system").ok()
    twin = objects.workload(kinds.DEPLOYMENT, "twin", "gpustack-system-2")
    twin["spec"]["template"]["spec"]["containers"][0]["image"] = "kueue:v0.17.0"
    admin.namespace("gpustack-system-2")
    admin.create(twin)
    ports = {"selector": {"app": "twin"}, "ports": [{"port": 443, "targetPort": 9443}]}
    admin.create(kinds.SERVICE.new("kueue-webhook-service", "gpustack-system-2", spec=ports))
    living = admin.create(hooks_on_deployments("twin", "gpustack-system-2"))
    eventually("the twin to answer", lambda: not admin.refusal(WEB))
    dead = admin.create(hooks_on_deployments("vanished", "gpustack-system"))
    mixed = admin.create(hooks_on_deployments("mixed", "gpustack-system", "gpustack-system-2"))
    eventually("the wedge", lambda: 'service "kueue-webhook-service" not found' in admin.refusal(WEB))
    before = admin.box.inventory()

    (finding,) = findings(admin.diagnosis("dead-webhook"), "dead-webhook")
    assert finding["chain"][0] == "writes of deployments are refused"
    assert finding["chain"][-1] == "Service gpustack-system/kueue-webhook-service is gone"
    with admin.no_writes():
        assert steps(admin.repair("-n", "gpustack-system-2").ok()) == []
    assert steps(admin.repair("-n", "gpustack-system").ok()) == [f"unhook {mixed}", f"unhook {dead}"]

    assert before.differences(admin.box.inventory()) == [f"- {dead}"]
    assert [hook["name"] for hook in admin.cluster.get(mixed)["webhooks"]] == ["gpustack-system-2.x.io"]
    assert len(admin.saved()[mixed]["webhooks"]) == 2
    assert admin.cluster.get(living)
    admin.create(WEB)
    admin.assert_repaired()


def test_a_backend_that_may_come_back_is_left_alone_until_it_is_abandoned(admin):
    admin.install("kueue", KUEUE, "kueue-system").ok()
    _, queue = finalized_queue(admin)
    admin.fault("kueue-system", "ContainerCreating")
    eventually("the wedge", lambda: "failed calling webhook" in admin.refusal(WEB))
    admin.delete(queue)

    eventually("the outage to show", lambda: findings(admin.doctor(), "backend-restarting"))
    assert blockers(admin.doctor("--abandon", "kueue-system")) == []
    admin.assert_repaired()

    admin.fault("kueue-system", "CrashLoopBackOff")
    down = admin.diagnosis("dead-apiservice", "dead-webhook", "stuck-finalizer", "unhealthy-pod")
    assert "--abandon kueue-system" in findings(down, "dead-webhook")[0]["fix"]
    with admin.no_writes():
        assert steps(admin.repair().fails(code=3)) == []

    taken = steps(admin.repair("--abandon", "kueue-system").ok())
    assert taken.index("stop Deployment kueue-system/kueue-controller-manager") < taken.index(f"strip {queue}")
    admin.await_gone(queue)


def test_terminating_crds_are_freed_under_each_release_name(admin):
    for release in ("gpustack-operator", "gpustack-operator-device-manager", "gpustack-kueue"):
        admin.install(release, KUEUE, "gpustack-system").ok()
        flavor, queue = finalized_queue(admin)
        admin.fault("gpustack-system", "ContainerCreating")  # Or it might finalize them in its last moment.
        eventually("Kueue to stop", lambda: admin.refusal(WEB))
        admin.helm("uninstall", release, "-n", "gpustack-system").ok()
        admin.fault("gpustack-system", None)
        admin.create(dead := hooks_on_queues())
        eventually("the wedge", lambda queue=queue: admin.is_stuck(QUEUES_CRD) and admin.is_stuck(queue))
        strip = (
            "patch",
            "clusterqueue.v1beta2.kueue.x-k8s.io/main",
            "--type=merge",
            '-p={"metadata":{"finalizers":[]}}',
        )
        admin.kubectl(*strip).fails("failed calling webhook")

        taken = [step for step in steps(admin.repair().ok()) if not step.startswith("delete ClusterRole")]

        assert taken == [f"unhook {Ref.of(dead)}", f"strip {queue}", f"strip {flavor}"]
        assert not admin.cluster.get(QUEUES_CRD) and not admin.cluster.get(FLAVORS_CRD)
    admin.assert_repaired()
    admin.install("gpustack-operator", KUEUE, "gpustack-system").ok()
    finalized_queue(admin)


def hooks_on_queues():
    configuration = objects.webhooks("orphaned", "kueue-webhook-service", "gpustack-system")
    configuration["webhooks"][0]["rules"][0] |= {"apiGroups": ["kueue.x-k8s.io"], "operations": ["UPDATE"]}
    return configuration


def test_a_dead_converter_is_diagnosed_and_its_objects_are_freed(admin):
    """Of any owner: the catalog does not know this API."""
    crd = objects.crd("example.com", "Widget")
    widget = Kind("example.com", "Widget", "v1")
    team = admin.namespace("team")
    admin.create(crd)
    admin.create(widget.new("old", "team"))
    (old,) = crd["spec"]["versions"]
    backend = {"clientConfig": {"service": {"name": "gone", "namespace": "lost"}}, "conversionReviewVersions": ["v1"]}
    spec = {
        "versions": [{**old, "storage": False}, {**old, "name": "v2"}],
        "conversion": {"strategy": "Webhook", "webhook": backend},
    }
    admin.box.patch(Ref.of(crd), {"spec": spec})

    admin.diagnosis("dead-conversion-webhook")
    with admin.no_writes():  # Nothing is being deleted, so no field may be lost.
        admin.repair().fails("--allow dead-conversion-webhook", code=3)

    admin.delete(team)
    eventually("the namespace to be named", lambda: steps(admin.doctor()))
    (finding,) = findings(admin.doctor(), "dead-conversion-webhook")
    assert finding["chain"][0] == "Namespace team stays Terminating"
    assert admin.is_stuck(team)

    assert steps(admin.repair().ok()) == [f"stop-converting {Ref.of(crd)}"]
    assert admin.cluster.get(team) is None
    assert admin.saved()[Ref.of(crd)]["spec"]["conversion"]["strategy"] == "Webhook"
    admin.assert_repaired()


def test_a_lost_releases_orphans_go_and_its_neighbours_stay(admin):
    def rbac(name, subject):
        role = {"apiGroup": kinds.CLUSTER_ROLE.group, "kind": "ClusterRole", "name": name}
        return [
            kinds.CLUSTER_ROLE.new(name),
            kinds.CLUSTER_ROLE_BINDING.new(name, roleRef=role, subjects=[subject]),
            kinds.ROLE_BINDING.new(name, "kube-system", roleRef=role, subjects=[subject]),
        ]

    def account(name):
        return {"kind": "ServiceAccount", "name": name, "namespace": "gpustack-system"}

    orphans = [*rbac("lost", account("lost")), kinds.CSI_DRIVER.new("nfs.csi.gpustack.ai", spec={})]
    in_use = [
        *rbac("for-people", {"kind": "Group", "name": "people"}),
        kinds.CSI_DRIVER.new("s3.csi.gpustack.ai", spec={}),
    ]
    admin.install("gpustack-operator", admin.chart("lost", *orphans, *in_use), "gpustack-system").ok()
    admin.install("gpustack", admin.chart("server", *rbac("server", account("server"))), "gpustack-system").ok()
    admin.install("gpustack-operator", admin.chart("twin", *rbac("twin", account("twin"))), "gpustack-system-2").ok()
    volume = admin.create(objects.volume("bucket", "s3.csi.gpustack.ai"))
    admin.delete(kinds.SECRET.named("sh.helm.release.v1.gpustack-operator.v1", "gpustack-system"))
    again = ("again", admin.chart("again", *orphans), "gpustack-system")
    admin.install(*again).fails("invalid ownership metadata")
    before, volume_uid = admin.box.inventory(), uid_of(admin.cluster.get(volume))

    result = admin.repair().ok()

    assert sorted(before.differences(admin.box.inventory())) == sorted(f"- {Ref.of(obj)}" for obj in orphans)
    (warning,) = findings(result, "stale-helm-ownership", "warning")
    assert set(map(Ref.from_json, warning["objects"])) == set(map(Ref.of, in_use))
    assert admin.saved().keys() == set(map(Ref.of, orphans))
    assert uid_of(admin.cluster.get(volume)) == volume_uid
    admin.assert_repaired()
    admin.install(*again).ok()
