"""Why an install never comes up."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig
from tests.support import objects
from tests.support.admin import findings
from tests.support.clusters import eventually
from tests.support.front import fronted
from tests.support.sick import sick_pod
from tests.support.sources import SAMPLES


def test_operands_in_init_are_traced_to_the_driver(guest):
    guest.install("gpu-operator", SAMPLES["nvidia"], "gpu-operator").ok()
    waiting = sick_pod(
        guest, "nvidia-device-plugin-x", "gpu-operator", "toolkit-validation", {"running": {}}, init=True
    )
    crashing = {"waiting": {"reason": "CrashLoopBackOff"}}
    driver = sick_pod(guest, "nvidia-driver-x", "gpu-operator", "driver", crashing, event="Back-off restarting")
    guest.kubectl("get", "pods", "-n", "gpu-operator").ok().stdout.index("Init:0/1")

    with fronted(guest) as front:
        front.logs["nvidia-driver-x", False] = "token=hunter2\nCould not resolve Linux kernel version\n" + "more\n" * 20
        (finding,) = findings(front.admin.doctor(), "unhealthy-pod")

    assert finding["chain"] == [f"{waiting} is Init:0/1, and waits", f"{driver} is CrashLoopBackOff"]
    assert "no headers were found" in finding["cause"] and "precompiled" in finding["fix"]
    assert finding["evidence"][0] == "log of nvidia-driver-x/driver: Could not resolve Linux kernel version"
    assert finding["evidence"][-1] == "event BackOff: Back-off restarting"
    guest.box.remove(driver)
    (finding,) = findings(guest.doctor("--stuck-after", "0"), "unhealthy-pod", "blocker")
    assert "waits until the driver and the container toolkit work" in finding["cause"]
    guest.box.remove(waiting)


def test_refused_pods_are_found_by_a_dry_run(guest):
    guest.namespace("strict", labels={"pod-security.kubernetes.io/enforce": "baseline"})
    guest.namespace("rationed")
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
    quota = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [critical]}}
    limit = guest.create(Kind("", "ResourceQuota").new("no-critical", "rationed", spec=quota))
    eventually("the quota", lambda: dig(guest.cluster.get(limit), "status", "used"))
    host = [{"name": "host", "hostPath": {"path": "/"}}]
    agents = [
        guest.create(objects.workload(kinds.DAEMON_SET, "agent", "strict", volumes=host)),
        guest.create(objects.workload(kinds.DAEMON_SET, "agent", "rationed", priorityClassName="system-node-critical")),
    ]
    for agent in agents:
        eventually("the wedge", lambda: "FailedCreate" in guest.kubectl("get", "events", "-n", agent.namespace).stdout)  # noqa: B023

    with guest.no_writes():
        rationed, strict = findings(guest.doctor(), "pods-refused", "blocker")

    assert [Ref.from_json(each["objects"][0]) for each in (strict, rationed)] == agents
    assert "hostPath" in strict["cause"] and "enforce=privileged" in strict["fix"]
    assert "exceeded quota: no-critical" in rationed["cause"] and "ResourceQuota in rationed" in rationed["fix"]
    guest.kubectl("label", "namespace", "strict", "--overwrite", "pod-security.kubernetes.io/enforce=privileged").ok()
    guest.box.remove(limit)
    guest.diagnosis()
