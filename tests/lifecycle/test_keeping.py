"""`keepCrds`, `protect`, `backup` and `restore`: the ways in which users' objects outlive an add-on."""

import json
import stat

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of, labels_of, owners_of, uid_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from gpu_lifecycle.sandbox.world import owner_reference
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import sample, samples

pytestmark = pytest.mark.long


def test_restore_brings_back_what_a_waived_destroy_deleted(box, stack, tmp_path):
    before = box.inventory()
    stack.configure({"kueue": sample("kueue", objects=[stack.objects_file([objects.flavor("stacks")])])}).up().ok()
    queue = box.create(objects.cluster_queue("tenant", "stacks"))
    local = objects.LOCAL_QUEUE.new("jobs", "default", metadata={"ownerReferences": [owner_reference(queue)]})
    local = box.create({**local, "spec": {"clusterQueue": "tenant"}})
    taken = stack.on_cluster("backup", "--to", tmp_path / "by hand", "--output", "json").ok().json
    assert {each["name"] for each in taken["objects"]} == {"stacks", "tenant", "jobs"}
    stack.destroy(allow="user-objects-at-risk").ok()
    (file,) = stack.root.glob("backups/*/*.json")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]

    stack.on_cluster("restore", "backups", "--yes").fails("[missing-dependency]", "ClusterQueue tenant", code=3)
    stack.up().ok()
    writes, document = box.writes(), json.loads(file.read_text())
    for change, code, phrase in (({"format": 2}, 2, "Upgrade"), ({"clusterUid": "another"}, 3, "[other-cluster]")):
        (tmp_path / "odd.json").write_text(json.dumps({**document, "backup": {**document["backup"], **change}}))
        stack.on_cluster("restore", tmp_path / "odd.json", "--yes").fails(phrase, code=code)
    (tmp_path / "odd.json").write_text(file.read_text()[:200])
    stack.on_cluster("restore", tmp_path / "odd.json", "--yes").fails("Nothing was restored", code=2)
    assert "create ClusterQueue tenant" in stack.on_cluster("restore", "backups", "--dry-run").ok().stderr
    assert box.writes() == writes

    assert stack.on_cluster("restore", "backups", "--yes").ok().logged("restore") == [
        str(Ref.of(queue)),
        str(Ref.of(local)),
    ]

    new_queue, new_local = box.cluster.get(Ref.of(queue)), box.cluster.get(Ref.of(local))
    assert (new_queue["spec"], new_local["spec"]) == (queue["spec"], local["spec"])
    assert [owner["uid"] for owner in owners_of(new_local)] == [uid_of(new_queue)] != [uid_of(queue)]
    again = stack.on_cluster("restore", tmp_path / "by hand", "--yes", "--output", "json").ok().json
    assert (again["objects"], {each["reason"] for each in again["skipped"]}) == ([], {"it exists"})
    box.remove(Ref.of(queue))
    stack.destroy().ok()
    box.assert_as_before(before)


def test_protect_refuses_and_keep_crds_hands_the_tenants_objects_on(box, stack):
    before = box.inventory()
    stack.configure({"kueue": sample("kueue", protect=True), **samples("csi-nfs")}).up().ok()
    tenant = box.create(objects.flavor("tenant"))
    eventually("its finalizer", lambda: finalizers_of(box.cluster.get(Ref.of(tenant))))
    writes = box.writes()

    stack.destroy(allow="user-objects-at-risk").fails("protected")
    stack.cli("destroy", "--stack", stack.name, "--yes").fails("[protected] The stack protects kueue", code=3)
    stack.configure(samples("csi-nfs")).up(allow="user-objects-at-risk").fails("protect")
    stack.configure({"kueue": {"external": True}}).up().refused("two-step-change", "keepCrds")
    stack.configure({"kueue": sample("kueue", namespace="batch")}).up().refused("two-step-change", "would move")
    assert box.writes() == writes

    stack.configure({"kueue": sample("kueue", keepCrds=True)}).up().ok()
    stack.destroy().ok()
    crd = kinds.CRD.named("resourceflavors.kueue.x-k8s.io")
    assert STACK_LABEL not in labels_of(box.cluster.get(crd))
    assert uid_of(box.cluster.get(Ref.of(tenant))) == uid_of(tenant)

    stack.configure({"kueue": sample("kueue", adopt=True)}).up().ok()
    box.remove(Ref.of(tenant))
    stack.destroy().ok()
    box.assert_as_before(before)
