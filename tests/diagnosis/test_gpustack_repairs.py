"""What a broken GPUStack leaves behind, and `reset` in its two modes."""

import shutil

import pytest

from gpu_lifecycle.catalog import gpustack, kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, finalizers_of, holds, refs, uid_of
from tests.support import objects
from tests.support.admin import blockers, findings, steps
from tests.support.clusters import eventually, position
from tests.support.front import fronted
from tests.support.sources import SAMPLES

pytestmark = pytest.mark.long
CHART, HOME = SAMPLES["gpustack"], "gpustack-system"
WORKER = kinds.DEPLOYMENT.named("gpustack-operator-worker", HOME)
WORKERS_API = kinds.API_SERVICE.named("v1.gpustack.ai")
QUICK = ("--set", "worker.ensureSeconds=1")


def await_queues(admin):
    def works():
        queues = list(admin.cluster.each(kueue.CLUSTER_QUEUE))
        is_held = len(queues) == 2 and all(holds(queue, "Active") and finalizers_of(queue) for queue in queues)
        return is_held and all(holds(api, "Available") for api in admin.cluster.each(kinds.API_SERVICE))

    eventually("GPUStack's queues", works)


def install(admin, *arguments, release="gpustack-operator", namespace=HOME):
    admin.install(release, CHART, namespace, *QUICK, *arguments).ok()
    await_queues(admin)


def test_the_worker_is_stopped_before_its_apiservices_go(admin):
    install(admin)
    eventually("a clean bill of health", lambda: not admin.doctor().json["findings"] and not admin.cli("verify").code)
    team = admin.namespace("team")
    admin.delete(kinds.SERVICE.named("kueue-visibility-server", HOME))
    assert all(step.startswith("unregister") for step in steps(admin.diagnosis("dead-apiservice")))  # Not the worker's.
    admin.delete(kinds.SERVICE.named(WORKER.name, HOME))
    admin.await_complaint(WORKERS_API, "ServiceNotFound")
    admin.delete(team)
    admin.await_complaint(team, "DiscoveryFailed")
    deleted = uid_of(admin.cluster.get(WORKERS_API))
    admin.kubectl("delete", "apiservice", WORKERS_API.name, "--wait=false").ok()
    eventually("it to come back", lambda: dig(admin.cluster.get(WORKERS_API), "metadata", "uid") not in (None, deleted))

    finding = findings(admin.diagnosis("dead-apiservice", "dead-webhook"), "dead-apiservice")[0]
    assert finding["chain"] == [
        "Namespace team stays Terminating",
        "deletion waits on APIService v1.gpustack.ai, APIService v1.worker.gpustack.ai",
        f"Service {HOME}/{WORKER.name} is gone",
        f"{WORKER} still runs, and would register it again",
    ]
    start = len(admin.box.writes())
    result = admin.repair().ok()

    writes = admin.box.writes()[start:]
    assert position(writes, "patch", "deployments", WORKER.name) < position(writes, "delete", "apiservices")
    assert sum(write.resource == "apiservices" for write in writes) == 4
    assert "namespaces" not in {write.resource for write in writes}
    assert admin.cluster.get(team) is None
    admin.assert_repaired()
    admin.helm("upgrade", "gpustack-operator", CHART, "-n", HOME, "--force-conflicts", *QUICK).ok()
    admin.type_in(findings(result, "stopped-controller")[0]["fix"].split("`")[1]).ok()
    eventually("the worker to serve", lambda: holds(admin.cluster.get(WORKERS_API) or {}, "Available"))


def test_a_worker_in_its_grace_period_is_awaited(guest):
    pod = objects.pod("worker", "ending", schedulerName="none")
    pod["metadata"]["finalizers"] = ["example.com/grace"]  # The sandbox's kubelet ends a pod at once.
    pod["spec"]["containers"][0]["command"] = ["gpustack-operator", "worker"]
    namespace = guest.namespace("ending")
    guest.create(pod)
    api = guest.create(objects.api_service("gpustack.ai", "worker", "ending"))
    guest.delete(namespace)
    eventually("the wedge", lambda: guest.is_stuck(Ref.of(pod)))
    looks = []

    def end_after_a_while(method, path):
        if path.endswith("/pods/worker"):
            looks.append(bool(guest.cluster.get(api)))
            if len(looks) == 4:
                guest.box.patch(Ref.of(pod), {"metadata": {"finalizers": None}})

    with fronted(guest) as front:
        front.before = end_after_a_while
        assert steps(front.admin.repair().ok()) == [f"stop {Ref.of(pod)}", f"unregister {api}"]

    assert looks == [True] * 4
    assert guest.cluster.get(namespace) is None


def test_the_old_replicaset_that_holds_the_install_lease_is_deleted(admin):
    rolling = ("--set", "worker.strategyType=RollingUpdate")
    install(admin, *rolling)
    (old,) = (ref for ref in refs(admin.cluster.each(kinds.REPLICA_SET, HOME)) if ref.name.startswith(WORKER.name))
    upgrade = ("upgrade", "gpustack-operator", CHART, "-n", HOME, *rolling)
    admin.helm(*upgrade, "--no-hooks", "--wait", "--timeout=3s").fails("UPGRADE FAILED")
    missing = kinds.CRD.named("workloads.kueue.x-k8s.io")
    admin.box.remove(missing)
    admin.kubectl("rollout", "status", "-n", HOME, f"deploy/{WORKER.name}", "--timeout=1s").fails()
    queues = set(map(uid_of, admin.cluster.each(kueue.CLUSTER_QUEUE)))

    result = admin.diagnosis("stale-replicaset")
    chain = findings(result, "stale-replicaset")[0]["chain"]
    assert (
        "CrashLoopBackOff" in chain[0] and gpustack.INSTALL_LEASE in chain[1] and f"Pod {HOME}/{old.name}-" in chain[2]
    )
    (failed,) = findings(result, "failed-release")
    assert str(missing) in failed["chain"][0] and "Do not roll back" in failed["fix"]
    start = len(admin.box.writes())
    result = admin.repair().ok()

    assert [(write.verb, write.name) for write in admin.box.writes()[start:]] == [("delete", old.name)]
    assert " is ready" in result.stderr
    assert set(map(uid_of, admin.cluster.each(kueue.CLUSTER_QUEUE))) == queues
    admin.helm(*upgrade).ok()
    assert admin.cluster.get(missing)


def test_repair_frees_what_a_deleted_namespace_left(admin):
    install(admin)
    home = kinds.NAMESPACE.named(HOME)
    admin.kubectl("delete", "namespace", HOME, "--wait=false").ok()
    eventually(
        "Deployments to be refused",
        lambda: "kueue-webhook-service" in admin.refusal(objects.workload(kinds.DEPLOYMENT, "web")),
    )
    admin.await_complaint(WORKERS_API, "ServiceNotFound")
    team = admin.namespace("team")
    admin.delete(team)
    admin.await_complaint(team, "DiscoveryFailed")
    crds = [ref for ref in refs(admin.cluster.each(kinds.CRD)) if ref.name.endswith(kueue.GROUP)]
    admin.kubectl("delete", "crd", "--wait=false", *(ref.name for ref in crds)).ok()
    admin.kubectl("wait", "--for=delete", "crd/clusterqueues.kueue.x-k8s.io", "--timeout=2s").fails("timed out")
    admin.install("again", CHART, "gpustack", *QUICK).fails("invalid ownership metadata")

    admin.diagnosis("dead-apiservice", "dead-webhook", "stuck-crd", "stale-helm-ownership")
    result = admin.repair().ok()

    assert list(dict.fromkeys(step["action"] for step in result.json["steps"]))[:4] == [
        "unhook",
        "unregister",
        "delete",
        "strip",
    ]
    assert not any(map(admin.cluster.get, (home, team, *crds)))
    assert blockers(admin.doctor()) == []
    admin.assert_repaired()
    install(admin, release="again", namespace="gpustack")


def test_reset_in_chart_mode_follows_the_safe_order(admin):
    before = admin.box.inventory()
    install(admin, "--set", "cleanupOnUninstall=true")
    instance = admin.create(Kind(gpustack.GROUP, "Instance", "v1alpha1").new("notebook", "default"))
    eventually("its finalizer", lambda: finalizers_of(admin.cluster.get(instance)))
    with admin.no_writes():
        admin.reset(HOME).refused("user-objects-at-risk", str(instance))
    start = len(admin.box.writes())

    result = admin.reset(HOME, "--allow", "user-objects-at-risk").ok()

    writes = admin.box.writes()[start:]
    order = [
        ("delete", "instances"),
        ("patch", "deployments", WORKER.name),
        ("delete", "apiservices", WORKERS_API.name),
        ("delete", "clusterqueues"),
        ("delete", "validatingwebhookconfigurations", "kueue"),
        ("patch", "deployments", "kueue"),
        ("delete", "customresourcedefinitions"),
        ("delete", "secrets", "sh.helm.release"),
        ("delete", "namespaces"),
    ]
    positions = [position(writes, *step) for step in order]
    assert positions == sorted(positions)
    assert not [ref for ref in result.logged("strip") if not ref.startswith("InstanceType")]
    assert instance in admin.saved()
    admin.box.assert_as_before(before)
    install(admin)


def test_reset_in_image_mode_ends_right_after_a_failure_midway(admin):
    before = admin.box.inventory()
    rendered = admin.helm(
        "template", "gpustack-operator", CHART, "-n", HOME, "-s", "templates/worker.yaml", *QUICK
    ).ok()
    runtime = admin.folder / "runtime"
    shutil.copytree(CHART, runtime, ignore=shutil.ignore_patterns("worker.yaml"))
    admin.install("gpustack-operator-device-manager", runtime, HOME).ok()
    (admin.folder / "worker.yaml").write_text(rendered.stdout)
    admin.kubectl("apply", "-n", HOME, "-f", "worker.yaml").ok()
    await_queues(admin)
    with admin.no_writes():
        admin.reset(HOME, "--release", "gpustack-operator-device-manager").refused("foreign-owner", str(WORKER))
    verbs = {"verbs": ["get", "list", "create", "patch"], "apiGroups": ["*"], "resources": ["*"]}
    spared = {"apiextensions.k8s.io"}
    groups = sorted({kind.group for kind in admin.cluster.rediscover()} - spared)
    admin.limited("no-crds", verbs, {**verbs, "verbs": ["delete"], "apiGroups": groups}).reset(HOME).fails(
        "forbidden", code=1
    )
    admin.box.remove(kinds.CLUSTER_ROLE.named("no-crds"), kinds.CLUSTER_ROLE_BINDING.named("no-crds"))

    admin.reset(HOME).ok()

    admin.box.assert_as_before(before)


def test_reset_clears_what_a_deleted_namespace_left(admin):
    before = admin.box.inventory()
    install(admin)
    admin.kubectl("delete", "namespace", HOME, "--wait=false").ok()
    eventually(
        "the Leases to go",
        lambda: not any(admin.cluster.each(kinds.LEASE, HOME)) and not any(admin.cluster.each(kinds.POD, HOME)),
    )

    admin.reset(HOME).ok()

    # Nothing is left to prove whose NFD it was.
    assert [finding["addon"] for finding in findings(admin.doctor(), "node-residue")] == ["nfd"]
    admin.repair("--only", "node-residue").ok()
    crds = [f"+ CustomResourceDefinition {name}.nfd.k8s-sigs.io" for name in ("nodefeaturerules", "nodefeatures")]
    admin.box.assert_as_before(before, ["+ APIService v1alpha1.nfd.k8s-sigs.io", *crds])
