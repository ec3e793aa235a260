"""The programs in examples/, as they stand."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind
from tests.support.clusters import Box, position
from tests.support.stacks import example

pytestmark = pytest.mark.long
POLICY = Kind("nvidia.com", "ClusterPolicy").named("cluster-policy")
NFS = kinds.CSI_DRIVER.named("nfs.csi.k8s.io")


@pytest.mark.exhaustive
def test_one_program_makes_replaces_and_destroys_a_cluster_with_its_add_ons(tmp_path):
    stack = example("cluster-and-addons", tmp_path)

    def clusters():
        return [Box(folder) for folder in stack.root.glob(".sandboxes/*")]

    try:
        plan = stack.cli("plan", "--stack", stack.name, "--output", "json").ok().json
        assert [finding["id"] for finding in plan["findings"]] == ["checks-deferred"]
        stack.up().ok()
        (first,) = clusters()
        uid, token = first.cluster.uid(), first.cluster.transport.credentials.token
        assert first.cluster.get(POLICY)
        assert {change["urn"] for change in plan["changes"]} <= set(stack.urns())
        assert f"{POLICY} of gpu" in [change["subject"] for change in plan["changes"]]
        assert "Resource cluster" in [change["subject"] for change in plan["changes"]]
        assert "delete Resource cluster" in stack.cli("destroy", "--stack", stack.name).fails("--yes").text
        assert stack.outputs()["clusterUid"] == uid
        assert stack.outputs()["addons"].keys() == {"nfd", "nvidia"}
        assert token not in stack.state()
        stack.assert_no_changes()

        stack.pulumi("config", "set", "nodes", '["nvidia"]').ok()
        assert "checks-deferred" in stack.pulumi("up", "--yes").ok().text
        (second,) = clusters()
        assert stack.outputs()["clusterUid"] == second.cluster.uid() != uid
        assert second.cluster.get(POLICY)
        assert list(second.cluster.each(kinds.DEPLOYMENT, "gpu-operator"))

        # Every guard needs the cluster, so this passes only if the cluster goes last.
        stack.destroy().ok()
        assert clusters() == []
    finally:
        for cluster in clusters():
            cluster.stop()


def test_a_users_queues_come_after_kueue_and_go_before_it(box, tmp_path):
    before = box.inventory()
    stack = example("kueue-with-queues", tmp_path, kubeconfig=str(box.kubeconfig), context="sandbox")

    stack.cli("up", "--stack", stack.name, "--yes").ok()
    assert stack.outputs()["namespace"] == "kueue-system"
    start = len(box.writes())
    stack.cli("destroy", "--stack", stack.name, "--yes").ok()

    writes = box.writes()[start:]
    queue, flavor = position(writes, "delete", "clusterqueues"), position(writes, "delete", "resourceflavors")
    assert queue < flavor < position(writes, "delete", "validatingwebhookconfigurations")
    box.assert_as_before(before)


def test_two_clusters_from_one_stack_each_go_their_own_way(new_box, tmp_path):
    east, west = new_box(), new_box()
    before = east.inventory()
    stack = example("two-clusters", tmp_path, clusters={"west": str(west.kubeconfig), "east": str(east.kubeconfig)})

    stack.cli("up", "--stack", stack.name, "--yes").ok()
    assert stack.outputs() == {"east": east.cluster.uid(), "west": west.cluster.uid()}
    assert east.cluster.get(NFS)
    assert west.cluster.get(NFS)
    stack.cli("forget", "--stack", stack.name, "--yes").fails("still answers", code=2)

    kept = west.kubeconfig.read_text()
    west.stop()
    stack.cli("forget", "--stack", stack.name, "--yes").fails("There is no kubeconfig", "--cluster-uid", code=2)
    west.kubeconfig.parent.mkdir(exist_ok=True)
    west.kubeconfig.write_text(kept)
    writes = east.writes()
    stack.cli("plan", "--stack", stack.name, "--destroy").fails("gpu-lifecycle forget", "gpu-lifecycle rebind")
    stack.cli("forget", "--stack", stack.name).fails("--yes")
    forgotten = stack.cli("forget", "--stack", stack.name, "--yes", "--output", "json").ok().json
    assert [each["component"] for each in forgotten["platforms"]] == ["west"]
    assert [urn for urn in stack.urns() if "::west" in urn] == []
    assert east.writes() == writes

    stack.destroy().ok()
    east.assert_as_before(before)
