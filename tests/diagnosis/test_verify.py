import pytest

from gpu_lifecycle.catalog.nvidia import DEPLOY_PREFIX
from gpu_lifecycle.model import kinds
from tests.support import objects
from tests.support.admin import blockers
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES

pytestmark = pytest.mark.long


def rows(result):
    return {(row["check"], row["subject"]): (row["status"], row["detail"]) for row in result.json["checks"]}


def until(admin, is_reached):
    def reached():
        result = admin.cli("verify", "-o", "json")
        return is_reached(result) and result

    return eventually("verify's answer", reached)


def test_verify_follows_each_link_from_the_operator_to_a_job(admin):
    admin.cli("verify").fails("no schedulable node offers a GPU", code=3)
    for addon in ("nfd", "nvidia", "kueue"):
        admin.install(addon, SAMPLES[addon], addon).ok()
    admin.create(objects.cluster_queue("main", "plain"))

    result = until(admin, lambda result: blockers(result) == ["verify-queues"] and "Flavor" in result.stdout)
    assert "Not active: main (FlavorNotFound)" in rows(result)["queues", "kueue"][1]
    assert "inactive-queue" in blockers(admin.doctor())
    admin.create(objects.flavor("plain"))
    with admin.no_writes():
        table = rows(until(admin, lambda result: not result.json["findings"] and "unknown" not in result.stdout))
    assert table["gpus", "nvidia-0 (nvidia)"] == ("ok", "labelled, allocatable nvidia.com/gpu=8, driver 580.126.20")
    assert table["status", "nvidia"] == ("ok", "ClusterPolicy cluster-policy is ready")
    assert table["webhook", "kueue-validating-webhook-configuration"] == ("ok", "it answered a request")
    assert table["pods", "nvidia (nvidia)"] == ("ok", "9 of 9 ready")
    assert admin.doctor().json["findings"] == []

    admin.cli("verify", "--smoke").fails("pass --yes", code=2)
    assert "Succeeded on nvidia-" in admin.cli("verify", "--smoke", "--yes").ok().stdout
    admin.cli("verify", "--smoke", "--yes", "--smoke-image", "unpullable").fails("ImagePullBackOff", code=3)
    admin.cli("verify", "--smoke", "--yes", "-n", "absent").fails("refused", code=3)
    assert list(admin.cluster.each(kinds.JOB)) == []

    # An administrator opts a node out.
    admin.box.patch(kinds.NODE.named("nvidia-1"), {"metadata": {"labels": {DEPLOY_PREFIX + "device-plugin": "false"}}})
    result = until(admin, lambda result: not result.code and "allocatable none" in result.stdout)
    assert rows(result)["gpus", "nvidia-1 (nvidia)"] == ("warning", "labelled, allocatable none, driver 580.126.20")
    admin.fault("kueue", "CrashLoopBackOff")
    until(admin, lambda result: blockers(result) == ["verify-apiservice", "verify-pods", "verify-webhook"])
