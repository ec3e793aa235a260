"""One cluster's life, with NVIDIA's rendered charts and the commands of the how-to guides."""

import json
import os
import re
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from gpu_lifecycle.catalog.nvidia.names import CLUSTER_POLICY, GPU_CLUSTER
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, annotations_of, dig, holds, uid_of
from gpu_lifecycle.model.values import merge
from tests.support import objects
from tests.support.admin import Admin
from tests.support.clusters import eventually
from tests.support.manual import type_in
from tests.support.servers import serving
from tests.support.sources import SAMPLES, render_path
from tests.support.stacks import Stack

ADOPTED, CURRENT, BROKEN = "v25.10.1", "v26.3.3", "v26.7.0"
OLD_DRIVER, DRIVER = "580.105.08", "580.126.20"
DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"
HOME, POLICY, NODE = "gpu-operator", CLUSTER_POLICY.named("cluster-policy"), kinds.NODE.named("nvidia-0")
PLAN, UP, DESTROY = (f"gpu-lifecycle {command} --stack prod" for command in ("plan", "up", "destroy"))
DOCTOR, VERIFY = "gpu-lifecycle doctor --context prod", "gpu-lifecycle verify --context prod"


class Life:
    def __init__(self, box, folder, mirror):
        self.box, self.admin, self.mirror = box, Admin(box, folder), mirror
        kubeconfig = yaml.safe_load(box.kubeconfig.read_text())
        kubeconfig["current-context"] = kubeconfig["contexts"][0]["name"] = "prod"
        (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
        self.stack = Stack(folder, folder / "kubeconfig", "prod")
        self.stack.variables |= {
            "KUBECONFIG": str(self.stack.kubeconfig),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), self.stack.variables["PATH"]]),
            "PULUMI_SKIP_CHECKPOINTS": "true",
        }
        self.edit(cluster={"context": "prod"}, addons={"nfd": {"external": True}})

    def type_in(self, guide, command, *more):
        return type_in(self.stack, guide, command, *more)

    def edit(self, **settings):
        changes = {"config": {f"gpu-lifecycle:{key}": value for key, value in settings.items()}}
        self.stack.file.write_text(yaml.safe_dump(merge(yaml.safe_load(self.stack.file.read_text()), changes)))

    def publish(self, version, image="gpu-operator"):
        chart = self.admin.chart_of_render(version, render_path(f"nvidia-gpu-operator/{version}-no-nfd"))
        (chart / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": HOME, "version": version}))
        text = (chart / "rendered").read_text()
        (chart / "rendered").write_text(text.replace("nvidia/gpu-operator:", f"nvidia/{image}:"))
        with tarfile.open(archive := chart.parent / f"{HOME}-{version}.tgz", "w:gz") as packed:
            packed.add(chart, HOME)
        self.mirror.publish_chart(archive, HOME, version)
        return chart

    def driver(self):
        return dig(self.box.cluster.get(POLICY), "spec", "driver", "version")

    def pods(self, namespace):
        return {uid_of(pod) for pod in self.box.cluster.each(kinds.POD, namespace) if holds(pod, "Ready")}

    def await_working_gpus(self):
        eventually("working GPUs", lambda: self.type_in("verify", VERIFY, "--stuck-after", "0").code == 0, 120)

    def copy_waiver(self, refusal):
        refusal.fails("blocker [driver-rollout]", "spec.driver.version", code=3)
        (printed,) = set(re.findall(r"in the stack file: (\{id: driver-rollout.*\})", refusal.text))
        self.edit(allow=[yaml.safe_load(printed)])


def adopt_from_helm(life):
    life.admin.install("gpu-operator", life.publish(ADOPTED), HOME).ok()
    life.await_working_gpus()
    running = life.pods(HOME)

    adopt = "gpu-lifecycle adopt gpu-operator -n gpu-operator --stack prod"
    life.type_in("helm", adopt, "--repo", f"{life.mirror.url}/charts").ok()
    assert "[adoption]" in life.type_in("helm", UP).ok().text

    assert life.pods(HOME) >= running and life.driver() == OLD_DRIVER
    assert life.admin.helm("list", "-q", "-n", HOME).ok().stdout == ""


def upgrade_under_load(life):
    eventually("a GPU pod", lambda: life.pods("default"))
    life.publish(CURRENT)
    assert CURRENT in life.type_in("upgrading", "gpu-lifecycle outdated --stack prod").ok().stdout
    life.edit(addons={"nvidia": {"version": CURRENT}})

    with life.admin.no_writes():
        plan = life.type_in("upgrading", PLAN)
    headline = f"nvidia {ADOPTED} -> {CURRENT}; driver {OLD_DRIVER} -> {DRIVER} on 2 nodes, interrupting 1 GPU pod"
    assert headline in plan.stdout
    life.copy_waiver(plan)
    assert life.type_in("drivers", UP).ok().text.count("waived [driver-rollout]") == 1

    assert life.driver() == DRIVER


def restore_drift(life):
    patch = json.dumps({"spec": {"driver": {"version": "570.86.15"}}})
    life.admin.kubectl("patch", "clusterpolicy", POLICY.name, "--type=merge", "-p", patch).ok()
    life.admin.kubectl("-n", HOME, "set", "env", "deployment/gpu-operator", "DEBUG=true").ok()
    life.admin.kubectl("label", "clusterrole", HOME, "--overwrite", "app.kubernetes.io/component=other").ok()
    labelled = {DRIVER_LABEL: "570.86.15", "nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}
    nodes = [NODE, kinds.NODE.named("nvidia-1")]
    eventually(
        "the edited driver",
        lambda: all(labelled.items() <= life.box.cluster.get(node)["metadata"]["labels"].items() for node in nodes),
    )
    eventually("a GPU pod", lambda: life.pods("default"))

    with life.admin.no_writes():
        plan = life.type_in("drift", f"{PLAN} --refresh")
        assert "~ 2 updated" in life.stack.pulumi("refresh", "--yes", "--skip-preview").ok().stdout
        assert "drift in 3 of" in life.type_in("drift", f"{PLAN} --drift").ok().stdout
    assert f"nvidia: 3 to update; driver 570.86.15 -> {DRIVER} on 2 nodes, interrupting 1 GPU pod" in plan.stdout
    assert "Deployment gpu-operator/gpu-operator: its pods restart" in plan.stdout
    assert "kubectl-patch" in plan.stdout and "kubectl-patch" not in plan.stderr
    # The upgrade's waiver is still in the stack file, and does not cover this change.
    life.copy_waiver(plan)
    life.type_in("drift", "pulumi up --stack prod --refresh", "--skip-preview").ok()

    assert life.driver() == DRIVER
    assert "no drift" in life.type_in("drift", f"{PLAN} --drift").ok().stdout


def fail_an_upgrade_and_go_back(life):
    life.publish(BROKEN, image="unpullable/gpu-operator")
    life.edit(addons={"nvidia": {"version": BROKEN, "timeout": 10}}, allow=[])
    life.stack.up(allow="driver-rollout").fails("gpu-operator")
    assert life.box.cluster.served([GPU_CLUSTER])

    life.edit(addons={"nvidia": {"version": CURRENT, "timeout": 120}})
    assert "[going-back]" in life.type_in("going-back", UP).ok().text

    assert life.box.cluster.served([GPU_CLUSTER]) and life.driver() == DRIVER


def repair_an_incident(life):
    life.await_working_gpus()
    mig = {"nvidia.com/mig.config": "all-1g.10gb", "nvidia.com/mig.config.state": "failed"}
    labels = life.box.cluster.get(NODE)["metadata"]["labels"]
    life.box.patch(NODE, {"metadata": {"labels": mig}})
    for guide, command in (("repair", DOCTOR), ("verify", VERIFY)):
        life.type_in(guide, command).fails("[mig-config-failed]", NODE.name, code=3)
    life.box.patch(NODE, {"metadata": {"labels": {key: labels.get(key) for key in mig}}})

    team = life.admin.namespace("team")
    life.box.create(objects.api_service("metrics.example.com", "adapter", "monitoring"))
    life.admin.diagnosis("dead-apiservice")
    life.admin.delete(team)
    life.admin.await_complaint(team, "metrics.example.com")
    life.type_in("repair", "gpu-lifecycle repair --context prod", "--stuck-after", "0").ok()

    life.admin.await_gone(team)
    life.type_in("repair", DOCTOR).ok()


def remove(life, trainer):
    life.type_in("removing", f"{PLAN} --destroy").fails("blocker [workloads-running]", code=3)
    life.box.remove(trainer)
    eventually("the pods to end", lambda: not list(life.box.cluster.each(kinds.POD, "default")))
    life.type_in("removing", DESTROY).ok()


def is_discovered(node):
    return "nfd.node.kubernetes.io/feature-labels" in annotations_of(node)


@pytest.mark.long
def test_a_cluster_is_adopted_upgraded_restored_rolled_back_repaired_and_emptied(box, tmp_path):
    with serving() as mirror:
        life = Life(box, tmp_path, mirror)
        life.admin.install("nfd", SAMPLES["nfd"], "nfd").ok()
        life.admin.namespace(HOME, labels={"name": HOME})
        eventually("NFD's labels on every node", lambda: all(map(is_discovered, box.cluster.each(kinds.NODE))))
        before = box.inventory()

        adopt_from_helm(life)
        trainer = objects.workload(kinds.DEPLOYMENT, "trainer", resources={"limits": {"nvidia.com/gpu": "1"}})
        box.create(trainer)
        upgrade_under_load(life)
        restore_drift(life)
        fail_an_upgrade_and_go_back(life)
        repair_an_incident(life)
        remove(life, Ref.of(trainer))

    helms_record = "+ Secret gpu-operator/sh.helm.release.v1.gpu-operator.v1"
    set_by_hand = f"+ {NODE}: label nvidia.com/mig.config=all-disabled"
    box.assert_as_before(before, [helms_record, set_by_hand])
