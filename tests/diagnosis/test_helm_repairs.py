"""Releases and hooks that a killed or hung Helm left."""

import json

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of, uid_of
from gpu_lifecycle.model.ownership import HELM_RELEASE
from tests.support import objects
from tests.support.admin import blockers, findings, steps
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES


def record(namespace, release, revision=1):
    return kinds.SECRET.named(f"sh.helm.release.v1.{release}.v{revision}", namespace)


def await_status(admin, ref, status):
    eventually(status, lambda: (live := admin.cluster.get(ref)) and labels_of(live)["status"] == status)


def unpullable_hook(namespace):
    job = objects.job("drain", namespace)
    job["metadata"]["annotations"] = {"helm.sh/hook": "pre-delete"}
    job["spec"]["template"]["spec"]["containers"][0]["image"] = "unpullable"
    return job


def hang_uninstall(admin, release, namespace):
    with admin.killed_helm("uninstall", release, "-n", namespace):
        admin.diagnosis("stuck-hook")


def test_a_pending_upgrade_is_backed_up_and_unlocked(guest):
    chart = guest.chart("app", objects.workload(kinds.DEPLOYMENT, "app", "w8"))
    guest.install("app", chart, "w8").ok()
    guest.fault("w8", "ContainerCreating")
    eventually("the outage", lambda: guest.kubectl("rollout", "status", "-n", "w8", "deploy/app", "--timeout=1s").code)
    pending = record("w8", "app", 2)
    with guest.killed_helm("upgrade", "app", chart, "-n", "w8", "--wait"):
        await_status(guest, pending, "pending-upgrade")
        result = guest.doctor()
        assert findings(result, "release-in-progress") and not steps(result)
    guest.fault("w8", None)
    guest.helm("upgrade", "app", chart, "-n", "w8").fails("another operation (install/upgrade/rollback) is in progress")
    stored = guest.cluster.get(pending)["data"]

    assert steps(guest.repair("--stuck-after", "0", "--only", "stuck-release").ok()) == [f"unlock {pending}"]

    assert guest.saved()[pending]["data"] == stored
    history = json.loads(guest.helm("history", "app", "-n", "w8", "-o", "json").ok().stdout)
    assert [revision["status"] for revision in history] == ["deployed", "failed"]
    guest.assert_repaired()
    guest.helm("upgrade", "app", chart, "-n", "w8").ok()


def test_an_uninstall_is_finished_without_its_hook_but_not_over_volumes(guest):
    kept = kinds.CONFIG_MAP.new("kept", "w9", metadata={"annotations": {"helm.sh/resource-policy": "keep"}})
    going = [objects.workload(kinds.DEPLOYMENT, "app", "w9"), kinds.CSI_DRIVER.new("w9.example.com", spec={})]
    claim = objects.claim("data", "w9")
    chart = guest.chart("app", *going, kept, claim, unpullable_hook("w9"))
    guest.install("app", chart, "w9").ok()
    volume = guest.create(objects.volume("w9", "w9.example.com"))
    hang_uninstall(guest, "app", "w9")
    guest.install("app", chart, "w9").fails("cannot reuse a name")

    with guest.no_writes():
        guest.repair().fails("--target release/w9/app", code=3)
        assert blockers(guest.repair("--target", "release/w9/app").fails(code=3)) == ["stuck-hook", "volumes-in-use"]
    result = guest.repair("--target", "release/w9/app", "--allow", "volumes-in-use").ok()

    assert steps(result) == ["delete Job w9/drain", f"uninstall {record('w9', 'app')}"]
    assert not any(guest.cluster.get(Ref.of(obj)) for obj in going)
    assert not any(map(guest.is_stuck, (Ref.of(kept), Ref.of(claim), volume)))
    assert {*map(Ref.of, going), record("w9", "app")} <= guest.saved().keys()
    guest.assert_repaired()
    guest.install("app", chart, "w9").ok()


def test_a_release_whose_objects_were_adopted_loses_only_its_records(guest):
    app = objects.workload(kinds.DEPLOYMENT, "app", "adopted")
    guest.install("old", guest.chart("old", app, unpullable_hook("adopted")), "adopted").ok()
    guest.install("new", guest.chart("new", app), "adopted", "--take-ownership").ok()
    hang_uninstall(guest, "old", "adopted")
    uid = uid_of(guest.cluster.get(Ref.of(app)))

    assert steps(guest.repair("--target", "release/adopted/old").ok()) == [
        "delete Job adopted/drain",
        f"delete {record('adopted', 'old')}",
    ]

    live = guest.cluster.get(Ref.of(app))
    assert (uid_of(live), live["metadata"]["annotations"][HELM_RELEASE]) == (uid, "new")
    guest.assert_repaired()


def test_nfds_prune_job_is_removed(guest):
    prune = kinds.JOB.named("node-feature-discovery-prune", "nfd")
    guest.install("nfd", SAMPLES["nfd"], "nfd").ok()
    guest.fault("nfd", "ImagePullBackOff")
    guest.helm("uninstall", "nfd", "-n", "nfd", "--timeout=5s").fails("prune")
    guest.diagnosis("stuck-hook")

    assert steps(guest.repair().ok()) == [f"delete {prune}"]

    guest.fault("nfd", None)
    guest.assert_repaired()
    guest.install("nfd", SAMPLES["nfd"], "nfd").ok()
