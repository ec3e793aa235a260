"""A stack writes to its own cluster and to no other."""

import shutil

import pytest

from gpu_lifecycle.model import kinds
from tests.support.sources import samples
from tests.support.stacks import Stack

pytestmark = pytest.mark.long


def test_the_wrong_cluster_gets_no_write_even_midway_through_a_destroy(new_box, tmp_path):
    right, wrong, kubeconfig = new_box(), new_box(), tmp_path / "kubeconfig"
    before, addons = right.inventory(), samples("nfd")
    # The other cluster has the same objects with the same markers, so only its UID tells it apart.
    twin = Stack(tmp_path / "twin", wrong.kubeconfig).configure(addons)
    twin.up().ok()
    shutil.copy(right.kubeconfig, kubeconfig)
    stack = Stack(tmp_path / "main", kubeconfig).configure(addons)
    stack.up().ok()
    writes = wrong.writes()

    shutil.copy(wrong.kubeconfig, kubeconfig)
    stack.up().refused("wrong-cluster")
    stack.destroy().refused("wrong-cluster")
    stack.cli("destroy", "--stack", stack.name, "--yes").fails("[wrong-cluster]", code=3)
    stack.pulumi("refresh", "--yes", "--skip-preview")
    assert "node-feature-discovery-master" in stack.state()

    shutil.copy(right.kubeconfig, kubeconfig)
    stack.destroy("--target", "**$pulumi-python:dynamic/gpu:FinalizerDrain::nfd", "--target-dependents").ok()
    assert "gpu:TeardownGate" not in stack.state()
    shutil.copy(wrong.kubeconfig, kubeconfig)
    stack.destroy().fails("wrong-cluster")
    stack.destroy("--continue-on-error").fails("wrong-cluster")
    assert wrong.writes() == writes
    assert right.cluster.get(kinds.DEPLOYMENT.named("node-feature-discovery-master", "node-feature-discovery"))

    shutil.copy(right.kubeconfig, kubeconfig)
    stack.destroy().ok()
    right.assert_as_before(before)
    twin.destroy().ok()


def test_another_runner_destroys_with_its_own_kubeconfig_and_state_holds_no_credential(box, tmp_path):
    before, first, second = box.inventory(), tmp_path / "first", tmp_path / "second"
    shutil.copy(box.kubeconfig, first)
    stack = Stack(tmp_path, first).configure(samples("csi-nfs"))
    stack.up().ok()
    token = box.cluster.transport.credentials.authorization.removeprefix("Bearer ")
    assert token not in stack.pulumi("stack", "export", "--show-secrets").ok().stdout
    first.rename(second)

    stack.destroy().fails(f"There is no kubeconfig at {first}", "GPU_LIFECYCLE_KUBECONFIG")
    stack.destroy(GPU_LIFECYCLE_KUBECONFIG=str(second)).ok()

    box.assert_as_before(before)
