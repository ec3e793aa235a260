"""Releases that the real Helm 3 and Helm 4 installed, taken over and handed back."""

import shutil

import pytest
import yaml

from gpu_lifecycle.catalog import gpustack, kueue, nfd, nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, holds, labels_of, name_of, uid_of
from gpu_lifecycle.model.workloads import selector_of
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM, HELM_3
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES, samples, variant
from tests.support.stacks import run

pytestmark = pytest.mark.long
MARKER = "hunter2-marker"


def helm(tool, stack, *arguments):
    homes = dict.fromkeys(("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"), str(stack.root.parent / "helm"))
    command = [program(tool), *arguments, "--kubeconfig", stack.kubeconfig, "--kube-context", "sandbox"]
    return run(command, stack.root, {**stack.variables, **homes})


def identities(box, *namespaces):
    """Every UID there and cluster-wide. An unchanged pod proves an unchanged template."""
    facts = box.inventory().facts
    return {
        ref: max(fact for fact in facts[ref] if fact.startswith("uid "))
        for ref in facts
        if ref.namespace in ("", *namespaces)
    }


def hand_kueue_back_and_destroy(box, stack, tool, running):
    stack.assert_no_changes()
    helm(tool, stack, "uninstall", "queues", "-n", "batch").fails("not found")

    stack.cli("handback", "kueue", "-s", "test", "--yes").ok()

    assert identities(box, "batch", "gpus").items() >= running.items()
    helm(tool, stack, "upgrade", "queues", SAMPLES["kueue"], "-n", "batch", "--wait").ok()
    assert identities(box, "batch", "gpus").items() >= running.items()
    helm(tool, stack, "upgrade", "queues", SAMPLES["kueue"], "-n", "batch", "--wait", "--set", "replicas=2").ok()
    theirs = {ref: uid for ref, uid in identities(box, "batch").items() if ref.namespace or "kueue" in ref.name}
    stack.destroy().ok()
    assert identities(box, "batch").items() >= theirs.items()


def test_helm_3_loses_a_release_to_a_stack_and_gets_it_back(box, stack):
    helm(HELM_3, stack, "install", "--create-namespace", "--wait", "-n", "batch", "queues", SAMPLES["kueue"]).ok()
    running = identities(box, "batch")
    stack.configure({}).cli("adopt", "queues", "-n", "batch", "-s", "test", "--chart", SAMPLES["kueue"], "--yes").ok()

    stack.up().ok()

    assert identities(box, "batch") == running
    hand_kueue_back_and_destroy(box, stack, HELM_3, running)


@pytest.mark.parametrize(
    "tool", [pytest.param(HELM_3, marks=pytest.mark.exhaustive), HELM], ids=lambda tool: tool.version
)
def test_into_a_stack_and_out_again_with_no_restart(box, stack, tool):
    values = {
        "driver": {
            "version": "570.86.15",
            "licensing": {"token": MARKER},
            "env": [{"name": "API_KEY", "value": MARKER}],
        },
        "mounts": [{"password": MARKER, "emptyDir": {}}],
    }
    (stack.root.parent / "values.yaml").write_text(yaml.safe_dump(values))
    stack.configure(samples("nfd")).up().ok()
    install = ("install", "--create-namespace", "--wait", "-n")
    helm(tool, stack, *install, "batch", "queues", SAMPLES["kueue"]).ok()
    helm(tool, stack, *install, "gpus", "gpus", SAMPLES["nvidia"], "-f", "../values.yaml").ok()
    (stack.root.parent / "values.yaml").unlink()
    policy = nvidia.CLUSTER_POLICY.named("cluster-policy")
    eventually("the operands", lambda: len(list(box.cluster.each(nfd.NODE_FEATURE, "gpus"))) == 2)
    eventually("the operator", lambda: not nvidia.ENTRY.checks.readiness(box.cluster, [policy]).waiting)
    tenant = box.create(objects.flavor("tenant"))
    running, writes = identities(box, "batch", "gpus"), box.writes()

    stack.cli("adopt", "queue", "-n", "batch", "-s", "test", "--yes").fails("Did you mean 'queues -n batch'?", code=2)
    stack.cli("adopt", "queues", "-n", "batch", "-s", "test", "--chart", SAMPLES["kueue"], "--yes").ok()
    shown = stack.cli(
        "adopt", "gpus", "-n", "gpus", "-s", "test", "--chart", SAMPLES["nvidia"], "--yes", "-o", "json"
    ).ok()
    assert box.writes() == writes
    assert (
        shown.json["entry"].items()
        >= {"version": "v26.3.3", "namespace": "gpus", "release": "gpus", "adopt": True}.items()
    )
    written = shown.text + "".join(path.read_text() for path in stack.root.rglob("*.yaml"))
    assert "570.86.15" in written
    assert MARKER not in written
    assert "emptyDir: {}" in stack.file.read_text()

    box.patch(policy, {"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": "gpus"}}})
    writes = box.writes()
    stack.up().refused("foreign-owner", "Flux HelmRelease gpus still manages")
    assert box.writes() == writes
    box.patch(policy, {"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": None}}})

    stack.up().ok()

    assert identities(box, "batch", "gpus") == running
    assert box.cluster.get(policy)["spec"]["driver"].items() >= values["driver"].items()
    hand_kueue_back_and_destroy(box, stack, tool, running)
    assert uid_of(box.cluster.get(Ref.of(tenant))) == uid_of(tenant)
    assert not box.cluster.get(kinds.CRD.named("clusterpolicies.nvidia.com"))
    assert "nvidia.com" not in str(labels_of(box.cluster.get(kinds.NODE.named("nvidia-0"))))


def test_gpustacks_separate_releases_become_one_addon(box, stack, tmp_path):
    namespace, values = "gpustack-system", yaml.safe_load((SAMPLES["gpustack"] / "values.yaml").read_text())
    older = variant(
        "gpustack",
        tmp_path / "older",
        files={"Chart.yaml": "{apiVersion: v2, name: gpustack-operator, version: 0.7.2}"},
    )
    parts = shutil.move(tmp_path / "older/charts", tmp_path / "parts")
    for chart in parts.iterdir():
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values[chart.name]))
        helm(
            HELM_3,
            stack,
            "install",
            f"gpustack-{chart.name}",
            chart,
            "-n",
            namespace,
            "--create-namespace",
            "-f",
            tmp_path / "values.yaml",
        ).ok()
    rolling = ("--set", "worker.strategyType=RollingUpdate")
    helm(HELM, stack, "install", "gpustack-operator", older["chart"], "-n", namespace, "--no-hooks", *rolling).ok()
    eventually(
        "the queues", lambda: sum(holds(queue, "Active") for queue in box.cluster.each(kueue.CLUSTER_QUEUE)) == 2
    )

    def lasting():
        return {
            Ref.of(o): uid_of(o)
            for kind in (kinds.CRD, kueue.CLUSTER_QUEUE, gpustack.INSTANCE_TYPE)
            for o in box.cluster.each(kind)
        }

    uids, adopt = lasting(), ("-n", namespace, "-s", "test", "--yes", "--chart", SAMPLES["gpustack"])
    stack.configure({})
    stack.cli("adopt", "gpustack-kueue", *adopt).fails("Adopt gpustack-operator", code=2)
    stack.cli("adopt", "gpustack-operator", *adopt).fails("Pass --version with 0.7.3 or later", code=2)
    stack.cli("adopt", "gpustack-operator", *adopt, "--version", "0.12.2").ok()
    (stack.root / "stacks/values/test-gpustack.yaml").write_text("{}")

    result = stack.up().ok()

    assert lasting() == uids
    assert (
        len(result.logged("retire"))
        == len(list(box.cluster.each(kinds.SECRET, labels="owner=gpu-lifecycle-retired")))
        == 5
    )
    deployments = {name_of(each): each for each in box.cluster.each(kinds.DEPLOYMENT, namespace)}
    assert selector_of(deployments["kueue-controller-manager"])["app.kubernetes.io/instance"] == "gpustack-operator"
    assert deployments["gpustack-operator-worker"]["spec"]["strategy"] == {"type": "Recreate"}
    assert not [name for name in result.logged("reap") if "csi" in name]
    assert helm(HELM, stack, "list", "-A", "-q").ok().stdout.strip() == ""
    stack.assert_no_changes()
    stack.destroy().ok()
    assert not list(box.cluster.each(kinds.CRD))
