"""Repairs and `reset`, on AMD's own render installed with Helm."""

import pytest

from gpu_lifecycle.catalog import amd, kmm
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import dig, finalizers_of, labels_of
from tests.support.admin import findings, steps
from tests.support.clusters import MIXED_NODES, eventually
from tests.support.front import fronted
from tests.support.sick import sick_pod
from tests.support.sources import SAMPLES, render_path

pytestmark = [pytest.mark.long, pytest.mark.sandbox(nodes=MIXED_NODES)]
HOME, NODE = "kube-amd-gpu", kinds.NODE.named("amd-0")
CONFIG, MODULE = (kind.named("default", HOME) for kind in (amd.DEVICE_CONFIG, kmm.MODULE))


@pytest.fixture
def chart(admin):
    """With what it needs installed."""
    certificates = admin.chart_of_render("cert-manager", render_path("cert-manager/v1.21.1"))
    admin.install("cert-manager", certificates, "cert-manager", "--no-hooks").ok()
    admin.install("nfd", SAMPLES["nfd"], "nfd").ok()
    admin.box.patch(NODE, {"metadata": {"labels": {"amd.com/team": "a"}}})
    eventually("cert-manager", lambda: "verify-webhook" not in admin.cli("verify").stdout)
    return admin.chart_of_render("gpu-operator-charts", render_path("amd-gpu-operator/v1.4.1-no-nfd"))


def install(admin, chart):
    admin.install("amd-gpu-operator", chart, HOME).ok()
    admin.cluster.rediscover()
    admin.box.patch(CONFIG, {"spec": {"driver": {"enable": True}}})
    eventually("the driver", lambda: (module := admin.cluster.get(MODULE)) and finalizers_of(module))
    eventually("the labels", lambda: f"{amd.GPU}.device-id" in labels_of(admin.cluster.get(NODE)))


def vendors_labels(admin):
    return [label for label in labels_of(admin.cluster.get(NODE)) if "amd.com" in label or "kmm" in label]


def test_a_deviceconfig_without_an_operator_is_stripped_and_cleaned_up_after(admin, chart):
    install(admin, chart)
    admin.helm("uninstall", "amd-gpu-operator", "-n", HOME, "--no-hooks").ok()
    eventually(
        "the operator to end", lambda: not any(map(amd.ENTRY.is_controller, admin.cluster.each(kinds.POD, HOME)))
    )
    admin.kubectl("delete", "deviceconfig", "default", "-n", HOME, "--timeout=2s").fails("timed out")

    result = admin.repair().ok()

    taken = steps(result)
    assert taken.index(f"delete {MODULE}") < taken.index(f"strip {CONFIG}") < taken.index(f"strip {MODULE}")
    assert not any(map(admin.cluster.get, (CONFIG, MODULE))) and not any(admin.cluster.each(kinds.DAEMON_SET, HOME))
    assert vendors_labels(admin) == ["amd.com/team"]
    assert findings(result, "reboot-may-be-needed")[0]["objects"] == [NODE.to_json()]
    admin.assert_repaired()
    install(admin, chart)


def test_a_failed_build_and_a_rejected_deviceconfig_are_explained_and_reset_removes_it_all(admin, chart):
    before = admin.box.inventory()
    install(admin, chart)
    eventually("a clean bill of health", lambda: not admin.doctor().json["findings"])
    waiting = sick_pod(admin, "default-metrics-x", HOME, "driver-init", {"running": {}}, init=True)
    build = sick_pod(admin, "default-build-x", HOME, "kaniko", {"terminated": {"exitCode": 1}}, event="it failed")
    with fronted(admin) as front:
        front.logs[build.name, False] = "E: Unable to locate package linux-headers-6.8.0-1\n"
        (finding,) = findings(front.admin.doctor(), "unhealthy-pod", "blocker")
    assert finding["chain"] == [f"{waiting} is Init:0/1, and waits", f"{build} is Failed"]
    assert "no headers" in finding["cause"] and "linux-headers-6.8.0-1" in finding["evidence"][0]
    admin.box.remove(waiting, build)

    admin.box.patch(CONFIG, {"spec": {"selector": {"absent": "true"}}})
    (finding,) = eventually(
        "the status", lambda: "False" in str(admin.cluster.get(CONFIG)["status"]) and findings(admin.doctor())
    )
    assert (finding["id"], finding["cause"]) == ("vendor-not-ready", "The DeviceConfig's selector matches no node.")
    admin.box.patch(CONFIG, {"spec": {"selector": {"absent": None}}})
    eventually("the status", lambda: dig(admin.cluster.get(CONFIG), "status", "conditions")[0]["status"] == "True")

    result = admin.reset(HOME).ok()

    assert not result.logged("strip")
    admin.box.assert_as_before(before)
