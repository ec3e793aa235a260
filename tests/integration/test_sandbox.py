"""The sandbox keeps to loopback, ends all that it started, and wedges as a real cluster does."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, condition, holds
from gpu_lifecycle.sandbox.handle import Sandbox
from gpu_lifecycle.sandbox.supervisor import Options
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.stacks import run


def group_members(leader):
    table = subprocess.run(["ps", "-A", "-o", "pid=,pgid=,stat="], capture_output=True, text=True, check=True).stdout
    rows = map(str.split, table.splitlines())
    return [int(pid) for pid, group, state in rows if int(group) == leader and not state.startswith("Z")]


def socket_addresses(pids):
    """Both ends of every TCP socket that these processes hold, in the kernel's hexadecimal form."""
    links = {os.path.realpath(fd).rpartition("/")[2] for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    own = [row for row in rows if f"socket:[{row[9]}]" in links]
    return {end.partition(":")[0] for row in own for end in (row[1:2] if row[3] == "0A" else row[1:3])}


def test_up_and_down_from_the_command_line(tmp_path):
    name = f"test-{os.getpid()}"

    def sandbox(*arguments):
        return run([sys.executable, "-m", "gpu_lifecycle", "sandbox", *arguments, "--name", name], tmp_path, os.environ)

    box = Sandbox.named(name)
    try:
        assert sandbox("up", "--nodes", "cpu,amd", "--output", "json").ok().json["kubeconfig"] == str(box.kubeconfig)
        assert [node["metadata"]["name"] for node in box.cluster.each(kinds.NODE)] == ["amd-0", "cpu-0"]
        sandbox("up").fails("already runs", code=2)
        leader = box.pid
        assert len(group_members(leader)) >= 5
        if sys.platform == "linux":
            assert socket_addresses(group_members(leader)) == {"0100007F"}
    finally:
        sandbox("down").ok()

    eventually("its processes to end", lambda: not group_members(leader), 10)
    assert not box.folder.exists()
    assert "no sandbox" in sandbox("down").ok().stdout


def test_killing_the_supervisor_ends_everything(tmp_path):
    box = Sandbox(tmp_path / "sandbox")
    box.start(Options())
    leader = box.pid

    os.kill(leader, signal.SIGKILL)

    assert eventually("its processes to end", lambda: not group_members(leader), 10)
    box.stop()


def test_a_folder_that_is_no_sandbox_is_never_deleted(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(Exception, match="Cannot make"):
        Sandbox(tmp_path).start(Options())
    Sandbox(tmp_path).stop()
    assert (tmp_path / "thesis.txt").read_text() == "mine"


@pytest.mark.long
def test_an_old_control_plane_runs_pods(old_box):
    assert old_box.cluster.version().startswith("v1.31.")
    pod = Ref.of(old_box.create(objects.pod("probe")))
    eventually("the pod to run", lambda: holds(old_box.cluster.get(pod), "Ready"))
    old_box.remove(pod)


def test_the_inventory_counts_cordons_and_taints(box):
    before, node = box.inventory(), kinds.NODE.named("cpu-0")
    box.patch(node, {"spec": {"unschedulable": True, "taints": [{"key": "upgrade", "effect": "NoSchedule"}]}})
    assert before.differences(box.inventory()) == ["+ Node cpu-0: cordoned", "+ Node cpu-0: taint upgrade:NoSchedule"]
    box.patch(node, {"spec": {"unschedulable": None, "taints": None}})
    assert before.differences(box.inventory()) == []


def test_a_dead_apiservice_holds_a_namespace_in_terminating(box):
    api = Ref.of(box.create(objects.api_service("dead.example.com", "gone", "default")))
    eventually("it to be found dead", lambda: condition(box.cluster.get(api), "Available").get("status") == "False")
    namespace = box.create(kinds.NAMESPACE.new("doomed"))
    box.cluster.delete(namespace)

    def problem():
        return condition(box.cluster.get(Ref.of(namespace)), "NamespaceDeletionDiscoveryFailure").get("message")

    assert "dead.example.com" in eventually("the wedge", problem)
    box.remove(api)
    eventually("the namespace to go", lambda: not box.cluster.get(Ref.of(namespace)))
