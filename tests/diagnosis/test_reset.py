"""`reset` on installs that Helm or kubectl made."""

import pytest

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, labels_of
from gpu_lifecycle.model.ownership import marked
from tests.support import objects
from tests.support.admin import findings, steps
from tests.support.clusters import eventually
from tests.support.sources import SAMPLES

pytestmark = pytest.mark.long
GPU_NODE = kinds.NODE.named("nvidia-0")


def await_gpus(admin):
    eventually("GPUs", lambda: dig(admin.cluster.get(GPU_NODE), "status", "allocatable", "nvidia.com/gpu") == "8")


def test_neighbours_copies_and_claims_survive(admin):
    admin.install(
        "server", admin.chart("server", objects.workload(kinds.DEPLOYMENT, "server", "shared")), "shared"
    ).ok()
    admin.create(objects.claim("data", "shared"))
    helms = {"meta.helm.sh/release-name": "kueue", "meta.helm.sh/release-namespace": "shared"}
    admin.create(kinds.CLUSTER_ROLE.new("copy-of-kueue-manager-role", metadata={"annotations": helms}))
    before = admin.box.inventory()
    admin.install("kueue", SAMPLES["kueue"], "shared").ok()
    for obj in objects.queue_chain():
        admin.create(obj)
    admin.fault("shared", "CrashLoopBackOff")
    eventually("Kueue to die", lambda: admin.refusal(objects.flavor("probe")))

    result = admin.reset("shared", "--allow", "user-objects-at-risk:kueue", "-o", "json").ok()

    admin.fault("shared", None)
    admin.box.assert_as_before(before)
    assert "shared/server is kept" in findings(result, "release-kept")[0]["summary"]
    assert "namespace-kept" in result.stderr


@pytest.mark.parametrize("owner", ["stack", "flux"])
def test_what_a_stack_or_a_gitops_tool_manages_is_refused(guest, owner):
    kueue = objects.workload(kinds.DEPLOYMENT, "kueue", owner)
    kueue["spec"]["template"]["spec"]["containers"][0]["image"] = "kueue:v0.17.0"
    guest.namespace(owner)
    if owner == "stack":
        guest.create(marked(kueue, "gpu.prod", "kueue"))
    else:
        kueue["metadata"]["labels"] = {"helm.toolkit.fluxcd.io/name": "kueue"}
        guest.install("kueue", guest.chart("kueue", kueue), owner).ok()

    with guest.no_writes():
        guest.reset(owner).refused(
            "foreign-owner", {"stack": "gpu-lifecycle destroy", "flux": "Flux HelmRelease"}[owner]
        )


def test_node_labels_that_helm_left_go_only_on_request(admin):
    admin.install("nfd", SAMPLES["nfd"], "nfd").ok()
    admin.install("gpu-operator", SAMPLES["nvidia"], "gpu-operator").ok()
    await_gpus(admin)
    admin.box.patch(GPU_NODE, {"metadata": {"labels": {"nvidia.com/team": "a"}}})
    admin.helm("uninstall", "gpu-operator", "-n", "gpu-operator").ok()
    eventually("the residue", lambda: findings(admin.doctor(), "node-residue", "warning"))
    admin.assert_repaired()

    assert steps(admin.repair("--only", "node-residue").ok()) == ["clear Node nvidia-0", "clear Node nvidia-1"]

    labels = labels_of(admin.cluster.get(GPU_NODE))
    assert nvidia.PRESENT not in labels and labels["nvidia.com/team"] == "a"
    assert nvidia.PRESENT in labels_of(admin.saved()[Ref.of(admin.cluster.get(GPU_NODE))])


def test_kept_crds_keep_their_objects_and_no_claim_goes_with_a_statefulset(admin):
    store = objects.workload(kinds.STATEFUL_SET, "store", "kueue")
    store["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": "Delete"}
    admin.install("store", admin.chart("store", store), "kueue").ok()
    admin.install("kueue", SAMPLES["kueue"], "kueue").ok()
    theirs = admin.create(objects.flavor("theirs"))
    with admin.no_writes():
        admin.reset("kueue", "--release", "store").refused("claims-at-risk")

    admin.reset("kueue", "--keep-crds").ok()

    assert not admin.is_stuck(theirs) and admin.cluster.get(Ref.of(store))
    assert not any(admin.cluster.each(kinds.DEPLOYMENT, "kueue")) and not any(
        admin.cluster.each(kinds.MUTATING_WEBHOOKS)
    )
