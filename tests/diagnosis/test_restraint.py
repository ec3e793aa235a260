"""`repair` and `reset` leave other people's software alone, among real Helm releases on a real control plane."""

import re

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, uid_of
from tests.support import objects
from tests.support.admin import findings, steps
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES

pytestmark = pytest.mark.long
OVERDUE = ("--stuck-after", "0")


def pre_delete_hook(namespace, image="work", **spec):
    job = objects.job("guard", namespace)
    job["metadata"]["annotations"] = {"helm.sh/hook": "pre-delete", "helm.sh/hook-delete-policy": "hook-failed"}
    job["spec"] |= spec
    job["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return job


def await_running(admin, namespace, number=1):
    def running():
        pods = [pod for pod in admin.cluster.each(kinds.POD, namespace) if dig(pod, "status", "phase") == "Running"]
        return len(pods) == number and set(map(uid_of, pods))

    return eventually(f"the pods in {namespace}", running)


def hang_an_uninstall_over_a_users_object(admin):
    chart = admin.chart("hung", objects.crd("widgets.example.com", "Widget"), pre_delete_hook("hung", "unpullable"))
    admin.install("hung", chart, "hung").ok()
    widget = admin.create(Kind("widgets.example.com", "Widget", "v1").new("theirs", "default"))
    with admin.killed_helm("uninstall", "hung", "-n", "hung"):
        eventually("the hook", lambda: "ImagePullBackOff" in admin.kubectl("get", "pods", "-n", "hung").stdout)
    return widget


def have_a_hook_refuse_an_uninstall(admin):
    app, hook = (
        objects.workload(kinds.DEPLOYMENT, "app", "guarded"),
        pre_delete_hook("guarded", activeDeadlineSeconds=1),
    )
    admin.install("guarded", admin.chart("guarded", app, hook), "guarded").ok()
    admin.helm("uninstall", "guarded", "-n", "guarded").fails("guard")
    admin.await_gone(Ref.of(hook))
    return Ref.of(app)


def lose_the_record_of_a_role_in_use(admin):
    labels = {"rbac.authorization.k8s.io/aggregate-to-edit": "true"}
    rules = [{"apiGroups": ["example.com"], "resources": ["gadgets"], "verbs": ["get"]}]
    used = kinds.CLUSTER_ROLE.new("gadgets-edit", metadata={"labels": labels}, rules=rules)
    unused = kinds.CLUSTER_ROLE.new("unused")
    admin.install("lost", admin.chart("lost", used, unused), "lost").ok()
    admin.kubectl("create", "rolebinding", "people", "--clusterrole=edit", "--group=people").ok()
    admin.delete(kinds.SECRET.named("sh.helm.release.v1.lost.v1", "lost"))
    return Ref.of(used), Ref.of(unused)


def put_a_policy_behind_an_empty_replica_set(admin):
    admin.namespace("policy")
    engine = objects.workload(kinds.REPLICA_SET, "engine", "policy")
    engine["spec"]["replicas"] = 0
    admin.create(engine)
    admin.create(kinds.SERVICE.new("engine", "policy", spec={"selector": {"app": "engine"}, "ports": [{"port": 443}]}))
    return admin.create(objects.webhooks("policy", "engine", "policy"))


def test_repair_removes_a_third_partys_software_only_when_it_is_named(admin):
    widget, app = hang_an_uninstall_over_a_users_object(admin), have_a_hook_refuse_an_uninstall(admin)
    used, unused = lose_the_record_of_a_role_in_use(admin)
    policy = put_a_policy_behind_an_empty_replica_set(admin)
    kueues = ("--allow", "user-objects-at-risk:kueue")

    with admin.no_writes():
        result = admin.repair(*OVERDUE, *kueues).fails("may have refused on purpose", "policy/engine is scaled", code=3)
        assert steps(result) == []
    targets = sorted(set(re.findall(r"--target (release/[\w/]+)", result.stdout)))
    assert targets == ["release/guarded/guarded", "release/hung/hung", "release/lost/lost"]
    young = admin.create(objects.webhooks("young", "to-come", "policy"))
    with admin.no_writes():
        assert steps(admin.repair(*kueues).fails("--target service/policy/to-come", code=3)) == []
        named = admin.repair("--target", "release/hung/hung", *kueues).fails(code=3)
        assert findings(named, "user-objects-at-risk", "blocker")[0]["objects"] == [widget.to_json()]
    assert steps(admin.repair("--target", "service/policy/to-come").fails(code=3)) == [f"unhook {young}"]

    flags = (word for target in targets for word in ("--target", target))
    admin.repair(*OVERDUE, *flags, "--allow", "user-objects-at-risk").fails("--abandon policy", code=3)

    admin.await_gone(widget, app, unused)
    assert {widget, app, unused} <= admin.saved().keys()
    assert admin.cluster.get(used) and admin.cluster.get(policy)
    assert steps(admin.repair("--abandon", "policy").ok()) == [f"unhook {policy}"]


def test_a_csi_driver_from_kubectl_is_refused_under_a_mounted_volume_and_then_goes_whole(admin):
    before = admin.box.inventory()
    (admin.folder / "csi.yaml").write_text(admin.helm("template", SAMPLES["csi-nfs"]).ok().stdout)
    admin.kubectl("apply", "-n", "kube-system", "-f", "csi.yaml").ok()
    admin.await_controllers("kube-system")
    volume = admin.create(objects.volume("data", "nfs.csi.k8s.io"))
    claim = admin.create(objects.claim("data", "default", volumeName="data"))
    pod = admin.create(objects.pod("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
    await_running(admin, "default")

    with admin.no_writes():
        admin.reset("kube-system").refused("volumes-in-use", str(volume))

    admin.box.remove(pod, claim, volume)
    admin.reset("kube-system").ok()
    admin.box.assert_as_before(before)
