"""`plan` in all its forms, and `up --plan`, with no more rights than the roles that `init` writes."""

import json

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.roles import accounts
from tests.support.sources import sample, samples, upstream

pytestmark = pytest.mark.long
MASTER = kinds.DEPLOYMENT.named("node-feature-discovery-master", "node-feature-discovery")
WORKER = kinds.DAEMON_SET.named("node-feature-discovery-worker", "node-feature-discovery")
SECRET = "hunter2-marker"


class Pipeline:
    def __init__(self, stack, kubeconfigs):
        self._stack, self._kubeconfigs = stack, kubeconfigs

    def _run(self, role, *arguments):
        kubeconfig = str(self._kubeconfigs[role])
        return self._stack.cli(*arguments, "--stack", self._stack.name, GPU_LIFECYCLE_KUBECONFIG=kubeconfig)

    def plan(self, *arguments):
        return self._run("read", "plan", *arguments)

    def up(self, *arguments):
        return self._run("apply", "up", "--yes", *arguments)

    def destroy(self, *arguments):
        return self._run("apply", "destroy", "--yes", *arguments)


@pytest.fixture
def pipeline(box, stack, request):
    before, failures = box.inventory(), request.session.testsfailed
    with accounts(box, stack.root) as kubeconfigs:
        yield Pipeline(stack, kubeconfigs)
    if request.session.testsfailed == failures:
        box.assert_as_before(before)


def extras(stack, password, size, text):
    widgets = objects.crd("example.com", "Widget", {"type": "object", "properties": {size: {"type": "string"}}})
    login = kinds.SECRET.new("login", "default", stringData={"key": password, "user": "same"})
    return [stack.objects_file([widgets, login, kinds.CONFIG_MAP.new("notes", "default", data={"text": text})])]


def test_neither_role_can_reach_into_pods_and_the_read_role_cannot_write(box, pipeline):
    def may(role, verb, resource, subresource="", group=""):
        attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        spec = {"user": f"system:serviceaccount:kube-system:gpu-lifecycle-{role}", "resourceAttributes": attributes}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return box.cluster.transport.request("POST", path, {"spec": spec})["status"]["allowed"]

    eventually("the roles to hold", lambda: may("read", "list", "pods") and may("apply", "list", "pods"))
    for verb in ("create", "patch", "delete"):
        assert [may(role, verb, "deployments", group="apps") for role in ("read", "apply")] == [False, True]
    for role in ("read", "apply"):
        assert not any([may(role, "get", "nodes", "proxy"), may(role, "get", "pods", "exec")])
        assert not may(role, "delete", "persistentvolumes")


def test_a_change_is_reviewed_and_only_a_fresh_plan_is_applied(box, stack, pipeline):
    first = {"nfd": sample("nfd", objects=extras(stack, SECRET, "size", "")), "csi-nfs": sample("csi-nfs")}
    stack.configure({**first, "kueue": sample("kueue")})
    summary = pipeline.up().ok().stderr
    assert [line.split(":")[0] for line in summary.splitlines() if line.endswith("to create")] == [
        "  stack",
        "  kueue",
        "  csi-nfs",
        "  nfd",
    ]
    assert "provider" not in summary.lower()
    assert pipeline.plan("--detailed-exitcode").ok().stdout == "Plan for stack test on cluster sandbox: no changes\n"

    changed = extras(stack, SECRET + "2", "weight", "```\n# @everyone")
    nfd = sample("nfd", objects=changed, values={"registry": "mirror.invalid"}, release="renamed")
    stack.configure({"nfd": nfd, "csi-nfs": sample("csi-nfs")})
    stack.pulumi("config", "set", "--secret", "--path", "gpu-lifecycle:addons.csi-nfs.values.registry", SECRET).ok()
    page = pipeline.plan("--output", "markdown", "--save", "plan.json", "--detailed-exitcode").fails(code=4).stdout

    expected = [
        "### Deletions",
        "kueue: Deployment kueue-system/kueue-controller-manager",
        "### Replacements",
        f"nfd: {WORKER}",
        "### Pod restarts",
        "DaemonSet kube-system/csi-nfs-node: its pod restarts on every node",
        f"{WORKER}: all its pods are deleted before new ones start",
        "containers[0].image: [secret] changes",
        "<details><summary>nfd: 2 to replace, 3 to update</summary>\n\n````text",
        'containers[master].image: "sample.invalid/',
        "+# @everyone",
        "v1: 1 field removed: size",
        "update Secret default/login\n    data.key: [secret] changes",
    ]
    places = [page.find(text) for text in expected]
    assert -1 not in places and places == sorted(places), page
    saved = (stack.root / "plan.json").read_text()
    assert SECRET not in page + saved
    assert "openAPIV3Schema" not in page + saved

    extras(stack, SECRET + "3", "weight", "```\n# @everyone")
    pipeline.up("--plan", "plan.json").refused("stale-plan", "a file that the stack reads has changed.")
    extras(stack, SECRET + "2", "weight", "```\n# @everyone")
    done = pipeline.up("--plan", "plan.json", "--output", "json").ok().json
    assert [step["urn"] for step in done["steps"]] == [change["urn"] for change in json.loads(saved)["changes"]]
    pipeline.up("--plan", "plan.json").refused("stale-plan", "the steps differ")

    node = box.cluster.get(kinds.DAEMON_SET.named("csi-nfs-node", "kube-system"))
    node["spec"]["template"]["spec"]["containers"][0]["image"] += "-patched"
    box.cluster.patch(node, {"spec": node["spec"]}, manager="kubectl-set")
    assert pipeline.plan("--drift").ok().stdout.splitlines()[2:] == [
        "Drift in csi-nfs",
        "  DaemonSet kube-system/csi-nfs-node is edited",
        "      by kubectl-set: spec.template.spec.containers[driver].image: [secret] changes",
    ]
    pipeline.destroy().ok()


def test_a_blocked_plan_and_a_teardown_show_the_blockers_first(box, stack, pipeline):
    stack.configure(samples("kueue", "nfd", "nvidia"))
    pipeline.up().ok()
    tenant = Ref.of(box.create(objects.flavor("tenant")))

    stack.configure(samples("nfd", "nvidia"))
    text = pipeline.plan("--save", "plan.json").fails(code=3).stdout
    assert text.index("blocker [user-objects-at-risk]") < text.index("Deletions\n") < text.index("kueue: Deployment")
    pipeline.up("--plan", "plan.json").fails("was blocked or failed", code=2)

    page = pipeline.plan("--destroy", "--output", "markdown").fails(code=3).stdout
    assert page.index("ResourceFlavor tenant") < page.index("1. stack: ") < page.index("```mermaid\nflowchart TD")
    box.remove(tenant)

    teardown = pipeline.plan("--destroy", "--output", "json").ok().json
    layers = {
        (each["kind"].lower(), each["name"]): stage["layer"]
        for stage in teardown["stages"]
        for each in stage["objects"]
    }
    writes = len(box.writes())
    stack.destroy().ok()
    deleted = [(w.resource.replace("ies", "ys")[:-1], w.name) for w in box.writes()[writes:] if w.verb == "delete"]
    # The drain deletes custom resources ahead of their own layer.
    order = [layers[key] for key in dict.fromkeys(deleted) if key in layers and key[0] != "clusterpolicy"]
    assert len(order) > 20
    assert order == sorted(order), "the engine deletes in the order that the plan showed"


def test_drift_is_silent_on_a_quiet_cluster_and_names_who_changed_what(box, stack, pipeline):
    addons = {name: upstream(name) for name in ("kueue", "nfd", "nvidia", "csi-s3")}
    stack.configure(addons)
    pipeline.up().ok()

    def edit(ref, changes, manager):
        box.cluster.patch(box.cluster.get(ref), changes, manager=manager)

    restarted = {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}
    edit(WORKER, {"spec": {"template": restarted}}, "kubectl-rollout")
    edit(MASTER, {"spec": {"replicas": 2}}, "kube-controller-manager")
    edit(MASTER, {"metadata": {"annotations": {"cloud.example/id": "7"}}}, "cloud-agent")
    hooks = box.cluster.get(kinds.VALIDATING_WEBHOOKS.named("kueue-validating-webhook-configuration"))["webhooks"]
    assert hooks[0]["clientConfig"]["caBundle"]
    quiet = pipeline.plan("--drift", "--detailed-exitcode").ok()
    assert quiet.stdout.startswith("Drift of stack test on cluster sandbox: no drift in ")

    policy = Kind("nvidia.com", "ClusterPolicy").named("cluster-policy")
    secret, role = kinds.SECRET.named("csi-s3-secret", "kube-system"), kinds.CLUSTER_ROLE.named("kueue-job-viewer-role")
    edit(policy, {"spec": {"driver": {"version": "999"}}}, "kubectl-edit")
    edit(MASTER, {"spec": {"revisionHistoryLimit": 3}, "metadata": {"labels": {"helm.sh/chart": None}}}, "k9s")
    edit(secret, {"stringData": {"endpoint": SECRET}}, "vault-sync")
    box.remove(role)
    worker, definition = box.cluster.get(WORKER), box.cluster.get(kinds.CRD.named("nvidiadrivers.nvidia.com"))
    worker["spec"]["template"]["spec"]["containers"][0]["env"].append({"name": "DEBUG", "value": "1"})
    edit(WORKER, {"spec": worker["spec"]}, "kubectl-set")
    del definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["args"]
    edit(Ref.of(definition), {"spec": definition["spec"]}, "helm")

    found = pipeline.plan("--drift", "--detailed-exitcode", "--output", "json").fails(code=4)
    assert {
        Ref.from_json(each["object"]): {field["path"]: field["managers"] for field in each["fields"]} or each["state"]
        for each in found.json["drift"]
    } == {
        policy: {"spec.driver.version": ["kubectl-edit"]},
        MASTER: {"spec.revisionHistoryLimit": ["k9s"], 'metadata.labels["helm.sh/chart"]': []},
        secret: {"data.endpoint": ["vault-sync"]},
        role: "missing",
        WORKER: {"spec.template.spec.containers[worker].env[DEBUG]": ["kubectl-set"]},
        Ref.of(definition): {"spec.versions": ["helm"]},
    }
    assert "1 field removed: spec.args" in found.stdout
    assert "openAPIV3Schema" not in found.stdout
    assert "aHVudGVy" not in found.text
    assert SECRET not in found.text
    pipeline.destroy().ok()
