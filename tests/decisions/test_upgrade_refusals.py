"""Upgrades that are refused only where something in the cluster is affected."""

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, labels_of, uid_of
from tests.decisions.nvidia_scenes import NODE
from tests.decisions.playable import nfd_chart, nvidia_chart
from tests.decisions.scenes import no_writes
from tests.fake import addons, programs
from tests.support import objects

WIDGETS = kinds.CRD.named("widgets.example.com")


def widgets(versions, fields, scope="Namespaced"):
    """The last version is the stored one."""
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    crd = objects.crd("example.com", "Widget", schema, scope)
    crd["spec"]["versions"] = [
        {**crd["spec"]["versions"][0], "name": v, "storage": v == versions[-1]} for v in versions
    ]
    return crd


def test_a_crd_change_blocks_only_where_a_stored_object_is_affected(fake, fake_stack):
    before, size, colour = fake.inventory(), {"size": {"type": "integer"}}, {"colour": {"type": "string"}}

    def with_crd(*definition):
        return fake_stack.configure({"csi-nfs": addons.csi_nfs() + ([widgets(*definition)] if definition else [])})

    with_crd(["v1beta1", "v1alpha1"], size | colour).up().ok()
    old = Kind("example.com", "Widget", "v1alpha1")
    small, large = (fake.create(old.new(name, "default", spec={"size": n})) for name, n in (("small", 1), ("large", 9)))

    with no_writes(fake):
        refusal = with_crd(["v1beta1", "v1alpha1"], {"size": {"type": "integer", "maximum": 5}}).up()
        refusal.refused("crd-breaking-change", "1 stored object", "Widget default/large", "spec.size must be at most 5")
        assert "small" not in refusal.text
        with_crd(["v1"], size).up(allow="crd-breaking-change").refused("crd-incompatible", "It drops v1alpha1")
        with_crd().up().refused("user-objects-at-risk", "Widget default/small")

    assert with_crd(["v1beta1", "v1"], size).up().ok().logged("migrate") == [str(WIDGETS)] * 2

    assert fake.get(WIDGETS)["status"]["storedVersions"] == ["v1"]
    with_crd(["v1"], size).up().ok()
    kept = list(fake.cluster.each(Kind("example.com", "Widget", "v1")))
    assert [(uid_of(obj), obj["spec"]) for obj in kept] == [(uid_of(obj), obj["spec"]) for obj in (large, small)]
    fake.delete(*map(Ref.of, kept))
    with_crd(["v1"], size, "Cluster").up().ok()
    assert fake.get(WIDGETS)["spec"]["scope"] == "Cluster"
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_setting_that_drops_a_label_in_use_is_refused(fake, fake_stack, tmp_path, monkeypatch):
    label = f"{nfd.FEATURE_PREFIX}pci-0302_10de.present"
    # The fake's worker reads no settings, so it is told the name that NFD's defaults give.
    monkeypatch.setitem(programs._VENDOR_LABELS["10de"], label, "true")
    before, plain, vendor = fake.inventory(), nfd_chart(tmp_path / "nfd"), nvidia_chart(tmp_path / "nvidia")
    fake_stack.configure({"nfd": plain}).up().ok()
    assert label in labels_of(fake.get(NODE))
    agent = Ref.of(fake.create(objects.workload(kinds.DAEMON_SET, "agent", nodeSelector={label: "true"})))

    # The vendor's needs are merged in, which renames the PCI labels.
    with no_writes(fake):
        fake_stack.configure({"nfd": plain, "nvidia": vendor}).up().refused("label-in-use", label, str(agent))

    kept = {"worker": {"config": {"sources": {"pci": {"deviceLabelFields": ["class", "vendor"]}}}}}
    fake_stack.configure({"nfd": {**plain, "values": kept}, "nvidia": vendor}).up().ok()
    fake.delete(agent)
    fake_stack.destroy().ok()
    assert fake.inventory() == before
