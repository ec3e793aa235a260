"""`keepCrds`, `protect`, `backup` and `restore`: the ways in which users' objects outlive an add-on."""

import json
import stat

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of, labels_of, owners_of, uid_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.support import objects


def test_protect_refuses_and_keep_crds_hands_the_tenants_objects_on(fake, fake_stack):
    def kueue(namespace="kueue-system", **settings):
        return {"kueue": {"manifests": addons.kueue(namespace=namespace), "namespace": namespace, **settings}}

    before, storage = fake.inventory(), {"csi-nfs": addons.csi_nfs()}
    fake_stack.configure(kueue(protect=True) | storage).up().ok()
    tenant = fake.create(objects.flavor("tenant"))
    assert finalizers_of(tenant)

    with no_writes(fake):
        fake_stack.destroy(allow="user-objects-at-risk").fails("protected")
        fake_stack.configure(storage).up(allow="user-objects-at-risk").fails("protect")
        fake_stack.configure({"kueue": {"external": True}}).up().refused("two-step-change", "keepCrds")
        fake_stack.configure(kueue("batch")).up().refused("two-step-change", "would move")

    fake_stack.configure(kueue(keepCrds=True)).up().ok()
    fake_stack.destroy().ok()
    assert STACK_LABEL not in labels_of(fake.get(kinds.CRD.named("resourceflavors.kueue.x-k8s.io")))
    assert uid_of(fake.get(Ref.of(tenant))) == uid_of(tenant)

    fake_stack.configure(kueue(adopt=True)).up().ok()
    fake.delete(Ref.of(tenant))
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_restore_brings_back_what_a_waived_destroy_deleted(fake, fake_stack, tmp_path):
    before, odd = fake.inventory(), tmp_path / "odd.json"
    fake_stack.configure({"kueue": {"manifests": addons.kueue(), "objects": [objects.flavor("stacks")]}}).up().ok()
    queue = fake.create(objects.cluster_queue("tenant", "stacks"))
    local = objects.LOCAL_QUEUE.new("jobs", "default", metadata={"ownerReferences": [owner_reference(queue)]})
    local = fake.create({**local, "spec": {"clusterQueue": "tenant"}})
    taken = fake.cli("backup", "--to", tmp_path / "by hand", "--output", "json").ok().json
    assert {each["name"] for each in taken["objects"]} == {"stacks", "tenant", "jobs"}
    fake_stack.destroy(allow="user-objects-at-risk").ok()
    (file,) = fake.backups.glob("*/*.json")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]

    fake.cli("restore", fake.backups, "--yes").fails("[missing-dependency]", "ClusterQueue tenant", code=3)
    fake_stack.up().ok()
    document = json.loads(file.read_text())
    with no_writes(fake):
        for change, code, phrase in (({"format": 2}, 2, "Upgrade"), ({"clusterUid": "another"}, 3, "[other-cluster]")):
            odd.write_text(json.dumps({**document, "backup": {**document["backup"], **change}}))
            fake.cli("restore", odd, "--yes").fails(phrase, code=code)
        odd.write_text(file.read_text()[:200])
        fake.cli("restore", odd, "--yes").fails("Nothing was restored", code=2)
        assert "create ClusterQueue tenant" in fake.cli("restore", fake.backups, "--dry-run").ok().stderr

    restored = fake.cli("restore", fake.backups, "--yes").ok()

    assert restored.logged("restore") == [str(Ref.of(queue)), str(Ref.of(local))]
    new_queue, new_local = fake.get(Ref.of(queue)), fake.get(Ref.of(local))
    assert (new_queue["spec"], new_local["spec"]) == (queue["spec"], local["spec"])
    assert [owner["uid"] for owner in owners_of(new_local)] == [uid_of(new_queue)] != [uid_of(queue)]
    again = fake.cli("restore", tmp_path / "by hand", "--yes", "--output", "json").ok().json
    assert (again["objects"], {each["reason"] for each in again["skipped"]}) == ([], {"it exists"})
    fake.delete(Ref.of(queue))
    fake_stack.destroy().ok()
    assert fake.inventory() == before
