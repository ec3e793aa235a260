"""Reverting an upgrade: it needs no waiver where it is safe, and is refused before any write where it is not."""

from functools import partial

import pytest

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.install.lease import lease_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, schema_of, stored_kind
from gpu_lifecycle.model.objects import Kind, Ref, annotations_of, dig, labels_of, name_of, uid_of
from gpu_lifecycle.model.ownership import HISTORY, STACK_LABEL, VERSION
from gpu_lifecycle.plan.routes import route_findings
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from tests.decisions.nvidia_scenes import GPU_CLUSTER, HOME, NODE
from tests.decisions.scenes import KUEUE, gpu_pod, no_writes
from tests.decisions.test_bound_waivers import variable_in
from tests.decisions.test_driver_gate import NO_KMM
from tests.decisions.test_nvidia_upgrades import cordoned
from tests.decisions.test_unrecorded_writes import installed, kill_after
from tests.fake import addons
from tests.fake.world import UNPULLABLE
from tests.support import objects

NEW_KIND = Kind("amd.com", "Partition", "v1alpha1")
QUEUES = kinds.CRD.named("clusterqueues.kueue.x-k8s.io")
OLD_QUEUE = Kind(objects.CLUSTER_QUEUE.group, "ClusterQueue", "v1beta1")


def with_fields(crd, *names):
    spec = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    for version in crd["spec"]["versions"]:
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return crd


def fields_of(crd):
    return sorted(dig(schema_of(crd["spec"]["versions"][0]), "properties", "spec", "properties"))


def crd_uids(fake):
    return {name_of(crd): uid_of(crd) for crd in fake.all(kinds.CRD)}


def stamps(fake):
    return {annotations_of(each)[VERSION] for each in fake.all(kinds.DEPLOYMENT) if VERSION in annotations_of(each)}


def own_lease(fake):
    return lease_of(labels_of(fake.all(kinds.CRD)[0])[STACK_LABEL])


def go_back(fake, stack, **options):
    """No CRD may be deleted or made anew, and the next run must have nothing to do."""
    crds = crd_uids(fake)
    result = stack.up(**options).ok()
    assert crd_uids(fake) == crds
    with no_writes(fake):
        assert stack.up().ok().stdout == ""
    return result


def nvidia_at(version, *more, driver="1.0", force=True, **options):
    spec = {
        "enabled": True,
        "repository": "r",
        "image": "driver",
        "version": driver,
        "upgradePolicy": {"autoUpgrade": True, "podDeletion": {"force": force}},
    }
    return {"nfd": addons.nfd(), "nvidia": [*more, *addons.nvidia(version, driver=spec, **options)]}


def test_nvidia_goes_back_through_the_driver_gate_and_keeps_the_newer_charts_crd(fake, fake_stack):
    before, old = fake.inventory(), nvidia_at("v26.3.3")
    new = nvidia_at("v26.7.0", addons.crd(GPU_CLUSTER), driver="2.0")
    fake_stack.configure(old).up().ok()
    assert HISTORY not in annotations_of(fake.get(own_lease(fake)))
    fake_stack.configure(new).up().ok()
    upgraded, trainer = installed(fake, fake_stack), gpu_pod(fake)

    with no_writes(fake):
        never_ran = fake_stack.configure(nvidia_at("v26.3.2", driver="2.0")).up()
        never_ran.refused("unsupported-upgrade", "back to a version that the stack has run: v26.3.3")
        assert "unsupported" not in fake_stack.configure(old).up().refused("driver-rollout", str(trainer)).text
    result = go_back(fake, fake_stack, allow="driver-rollout")

    assert "[going-back] nvidia goes back from v26.7.0 to v26.3.3" in result.text
    assert "gpuclusters.nvidia.com: only the newer chart has it" in result.text
    assert stamps(fake) == {"nfd 0.19.0", "nvidia v26.3.3"}
    (driver,) = (pod for pod in fake.all(kinds.POD, HOME) if name_of(pod).startswith("nvidia-driver"))
    assert ":1.0-" in driver["spec"]["containers"][0]["image"] and fake.get(trainer) is None
    fake_stack.configure(new).up().ok()
    assert installed(fake, fake_stack) ^ upgraded == set()
    go_back(fake, fake_stack.configure(old))
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def driver_tags(fake):
    pods = (pod for pod in fake.all(kinds.POD, HOME) if name_of(pod).startswith("nvidia-driver"))
    return sorted(pod["spec"]["containers"][0]["image"].rpartition(":")[2].partition("-")[0] for pod in pods)


@pytest.mark.parametrize(
    ("fault", "halfway"),
    [({"image": UNPULLABLE}, ["1.0", "1.0"]), ({"driver": UNPULLABLE}, ["1.0", UNPULLABLE])],
    ids=["operator", "driver"],
)
def test_nvidia_goes_back_from_an_image_that_cannot_be_pulled(fake, fake_stack, fault, halfway):
    fake.add_node("gpu-1", "nvidia")
    fake_stack.configure(old := nvidia_at("v26.3.3")).up().ok()
    fake_stack.configure(nvidia_at("v26.7.0", addons.crd(GPU_CLUSTER), **{"driver": "2.0", **fault})).up().fails()
    assert driver_tags(fake) == halfway and "nvidia v26.7.0" in stamps(fake)

    assert "from v26.7.0 to v26.3.3" in go_back(fake, fake_stack.configure(old)).text

    assert (driver_tags(fake), cordoned(fake), stamps(fake)) == (["1.0", "1.0"], [], {"nfd 0.19.0", "nvidia v26.3.3"})
    fake.cli("doctor").ok()


def test_nvidia_goes_back_from_a_node_in_upgrade_failed_and_its_pod_runs_on(fake, fake_stack):
    fake.add_node("gpu-1", "nvidia")
    fake_stack.configure(old := nvidia_at("v26.3.3", force=False)).up().ok()
    trainer = fake.get(gpu_pod(fake))
    new = nvidia_at("v26.7.0", driver="2.0", force=False)
    fake_stack.configure({**new, "nvidia": {"manifests": new["nvidia"], "timeout": 30}})
    fake_stack.up(allow="driver-rollout").fails("gpu-0 (upgrade-failed")
    assert cordoned(fake) == [NODE.name]

    with no_writes(fake):
        fake_stack.configure(old).up().refused("driver-rollout")
    go_back(fake, fake_stack, allow="driver-rollout")

    assert (driver_tags(fake), stamps(fake)) == (["1.0", "1.0"], {"nfd 0.19.0", "nvidia v26.3.3"})
    assert cordoned(fake) == [] and uid_of(fake.get(Ref.of(trainer))) == uid_of(trainer)


def test_a_finalizer_that_only_the_newer_controller_releases_is_a_point_of_no_return(fake, fake_stack):
    fake_stack.configure(old := nvidia_at("v26.3.3")).up().ok()
    kind = Kind("nvidia.com", "Partition", "v1")
    fake_stack.configure(nvidia_at("v26.7.0", addons.crd(kind))).up().ok()
    held = Ref.of(fake.create(kind.new("held", metadata={"finalizers": ["nvidia.com/partition"]})))

    with no_writes(fake):
        fake_stack.configure(old).up().refused("unsupported-upgrade", "point of no return", f"finalizers of {held}")

    fake.patch(held, {"metadata": {"finalizers": None}})
    go_back(fake, fake_stack)
    assert fake.get(held)


PROFILE = Kind("amd.com", "Profile", "v1alpha1")
PROFILES = kinds.CRD.named("profiles.amd.com")


def at_amd(stack, version, *fields, crds=()):
    manifests = [with_fields(addons.crd(PROFILE), *fields), *crds, *addons.amd(version)]
    allow = [{"id": "missing-dependency", "addon": "kmm", "version": version, "reason": "the fake needs none"}]
    amd = {"manifests": manifests, "version": version, "timeout": 60}
    return stack.configure({"nfd": addons.nfd(), "amd": amd}, allow=allow)


@pytest.mark.parametrize(
    ("last_write", "stamped"),
    [("partitions.amd.com", {"v1.4.1"}), ("amd-operator", {"v1.4.1", "v1.5.1"}), ("", {"v1.5.1"})],
    ids=["only-crds", "one-controller", "whole"],
)
def test_amd_goes_back_and_a_crd_stays_newer_for_the_object_that_needs_it(fake, fake_stack, last_write, stamped):
    fake.add_node("amd-0", "amd")
    before, old = fake.inventory(), partial(at_amd, fake_stack, "v1.4.1", "size")
    old().up().ok()
    config = uid_of(*fake.all(DEVICE_CONFIG))
    smallest = addons.crd(NEW_KIND)
    del smallest["spec"]["versions"][0]["subresources"]  # The smallest CRD is written last.
    new = partial(at_amd, fake_stack, "v1.5.1", "size", "mode", crds=[smallest])
    kill_after(fake, last_write, new().up) if last_write else new().up().ok()
    assert stamps(fake) == {"nfd 0.19.0", *(f"amd {version}" for version in stamped)}
    theirs = [fake.create(obj) for obj in (PROFILE.new("team", spec={"mode": "cpx"}), NEW_KIND.new("team"))]

    result = go_back(fake, old())

    assert "profiles.amd.com: the older CRD would break Profile team" in result.text
    assert (stamps(fake), fields_of(fake.get(PROFILES))) == ({"nfd 0.19.0", "amd v1.4.1"}, ["mode", "size"])
    assert [fake.get(Ref.of(obj)) for obj in theirs] == theirs and uid_of(*fake.all(DEVICE_CONFIG)) == config
    with no_writes(fake):
        fake_stack.destroy().refused("user-objects-at-risk", "Partition team")
    fake.delete(*map(Ref.of, theirs))
    with no_writes(fake):
        fake_stack.up().ok()
    if not last_write:
        new().up().ok()
        go_back(fake, old())
        assert fields_of(fake.get(PROFILES)) == ["size"]
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_amd_goes_back_through_the_driver_gate(fake, fake_stack):
    def at(version, driver):
        spec = {"enable": True, "version": driver, "image": "r/x", "upgradePolicy": {"enable": True}}
        amd = {"manifests": addons.amd(version, driver=spec), "version": version, "timeout": 60}
        return fake_stack.configure({"nfd": addons.nfd(), "amd": amd})

    node = fake.add_node("amd-0", "amd")
    at("v1.4.1", "6.3").up(allow=NO_KMM).ok()
    at("v1.5.1", "6.4").up(allow=NO_KMM).ok()
    trainer = fake.create(objects.pod("trainer", nodeName=node.name, resources={"limits": {"amd.com/gpu": "1"}}))

    with no_writes(fake):
        refusal = at("v1.4.1", "6.3").up(allow=NO_KMM).refused("driver-rollout", str(Ref.of(trainer)), '"6.4" -> "6.3"')
    fake_stack.up(allow=f"{NO_KMM},{variable_in(refusal)}").ok()

    assert stamps(fake) == {"nfd 0.19.0", "amd v1.4.1"} and not fake.get(node)["spec"].get("taints")
    (config,) = fake.all(DEVICE_CONFIG)
    assert "6.3" in config["status"]["nodeModuleStatus"][node.name]["containerImage"]


def test_a_killed_way_back_goes_on_and_an_upgrade_below_the_newer_version_keeps_its_crds(fake, fake_stack):
    old = partial(at_amd, fake_stack, "v1.4.0", "size")
    old().up().ok()
    at_amd(fake_stack, "v1.5.1", "size", "mode", crds=[addons.crd(NEW_KIND)]).up().ok()
    fake.create(PROFILE.new("team", spec={"mode": "cpx"}))
    kill_after(fake, "amd-operator", old().up)

    go_back(fake, fake_stack)
    go_back(fake, at_amd(fake_stack, "v1.4.1", "size"))

    assert fields_of(fake.get(PROFILES)) == ["mode", "size"]
    with no_writes(fake):
        at_amd(fake_stack, "v1.5.2", "size").up().refused("crd-breaking-change", "spec.mode would be dropped")


def test_an_upgrade_that_stopped_halfway_needs_no_history(fake, fake_stack):
    at_amd(fake_stack, "v1.4.1").up().ok()
    kill_after(fake, "amd-operator", at_amd(fake_stack, "v1.5.1", crds=[addons.crd(NEW_KIND)]).up)
    fake.patch(own_lease(fake), {"metadata": {"annotations": {HISTORY: None}}})

    assert "from v1.5.1 to v1.4.1" in go_back(fake, at_amd(fake_stack, "v1.4.1")).text


def test_a_way_back_that_would_delete_a_crd_is_refused(fake, fake_stack):
    def up(version, *manifests):
        amd = {"manifests": list(manifests), "version": version}
        return fake_stack.configure({"nfd": addons.nfd(), "amd": amd}).up(allow="missing-dependency")

    without_kmm = [addons.crd(PROFILE), *(obj for obj in addons.amd("v1.4.1")[:-1] if "kmm" not in name_of(obj))]
    up("v1.4.1", *without_kmm).ok()
    up("v1.5.1", addons.crd(PROFILE, "Namespaced"), *addons.amd("v1.5.1")[:-1]).ok()

    with no_writes(fake):
        up("v1.4.1", *without_kmm).refused("unsupported-upgrade", "scope is Namespaced", "would be deleted with kmm")


def kueue_at(version, **options):
    manifests = addons.kueue(version, **options)
    for crd in kinds.CRD.among(manifests) if version.startswith("0.14") else ():
        crd["spec"]["versions"] = [each for each in crd["spec"]["versions"] if each["name"] == "v1beta1"]
    return {"kueue": {"manifests": manifests, "timeout": 60}}


def tenants_queue(fake):
    return fake.create(OLD_QUEUE.new("tenant", spec={"namespaceSelector": {}}))


def test_kueue_keeps_its_storage_version_where_the_older_controller_converts_it(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(kueue_at("0.15.3")).up().ok()
    queue = tenants_queue(fake)
    fake_stack.configure(kueue_at("0.17.0")).up().ok()

    result = go_back(fake, fake_stack.configure(kueue_at("0.15.3")))

    crd = fake.get(QUEUES)
    assert f"{QUEUES.name}: its objects are stored as v1beta2" in result.text
    assert (stored_kind(crd).version, crd["status"]["storedVersions"]) == ("v1beta2", ["v1beta2"])
    assert converter_of(crd) and uid_of(fake.get(Ref.of(queue))) == uid_of(queue) and stamps(fake) == {"kueue 0.15.3"}
    fake.delete(Ref.of(queue))
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_kueue_goes_back_to_one_api_version_until_objects_are_stored_in_the_next(fake, fake_stack):
    fake_stack.configure(kueue_at("0.14.8")).up().ok()
    queue, clean = tenants_queue(fake), installed(fake, fake_stack)
    kill_after(fake, QUEUES.name, fake_stack.configure(kueue_at("0.17.0")).up)
    newer = Ref.of(fake.create(objects.cluster_queue("newer", "plain")))
    with no_writes(fake):
        fake_stack.configure(kueue_at("0.14.8")).up().refused("unsupported-upgrade", f"{newer} was written in")
    fake.delete(newer)

    go_back(fake, fake_stack)

    assert installed(fake, fake_stack) ^ clean == set() and uid_of(fake.get(Ref.of(queue))) == uid_of(queue)
    fake_stack.configure(kueue_at("0.17.0")).up().ok()
    with no_writes(fake):
        fake_stack.configure(kueue_at("0.14.8")).up().refused(
            "unsupported-upgrade", "point of no return", "stored as v1beta2", "no conversion webhook for v1beta2"
        )


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [("0.17.0", "0.19.2", "No CRD has to be kept"), ("0.15.3", "0.17.0", f"{QUEUES.name}: its objects cannot be read")],
)
def test_kueue_goes_back_from_a_controller_that_never_became_ready(fake, fake_stack, old, new, kept):
    fake_stack.configure(kueue_at(old)).up().ok()
    queue = tenants_queue(fake)
    fake_stack.configure(kueue_at(new, image=f"{UNPULLABLE}/kueue/kueue")).up().fails()
    assert stamps(fake) == {f"kueue {new}"}

    assert kept in go_back(fake, fake_stack.configure(kueue_at(old))).text

    assert stamps(fake) == {f"kueue {old}"} and uid_of(fake.get(Ref.of(queue))) == uid_of(queue)


def test_a_way_back_that_must_rewrite_objects_is_refused_until_their_webhook_answers(fake, fake_stack):
    fake_stack.configure(kueue_at("0.14.8")).up().ok()
    queue, clean, working = tenants_queue(fake), installed(fake, fake_stack), fake.get(KUEUE)["spec"]["template"]
    fake_stack.configure(kueue_at("0.17.0", image=f"{UNPULLABLE}/kueue/kueue")).up().fails()

    with no_writes(fake):
        fake_stack.configure(kueue_at("0.14.8")).up().refused("crd-incompatible", QUEUES.name, "kubectl rollout undo")
    fake.patch(KUEUE, {"spec": {"template": working}}, "kubectl")
    go_back(fake, fake_stack)

    assert installed(fake, fake_stack) ^ clean == set() and uid_of(fake.get(Ref.of(queue))) == uid_of(queue)


def test_helms_records_count_as_history_and_a_spoilt_record_as_none(fake, fake_stack):
    def adopting(version):
        return fake_stack.configure({"kueue": {**kueue_at(version)["kueue"], "adopt": True}})

    for revision, (version, status) in enumerate((("0.16.0", "failed"), ("0.17.0", "superseded")), 1):
        marker = kinds.CONFIG_MAP.new(f"of-revision-{revision}", "kueue-system")
        fake.helm_install([marker], "kueue", "kueue-system", version=version, status=status, revision=revision)
    fake.helm_install(addons.kueue("0.18.0"), "kueue", "kueue-system", version="0.18.0", revision=3)
    adopting("0.18.0").up().ok()

    adopting("0.16.0").up().refused("unsupported-upgrade", "no record of having run")
    go_back(fake, adopting("0.17.0"))

    fake_stack.configure(kueue_at("0.19.2")).up().ok()
    fake.patch(own_lease(fake), {"metadata": {"annotations": {HISTORY: "{oops"}}})
    fake_stack.configure(kueue_at("0.17.0")).up().refused("unsupported-upgrade", "no record of having run")


@pytest.mark.parametrize(
    ("addon", "running", "wanted", "ran", "refusal"),
    [
        ("nvidia", "v26.3.3", "v25.10.1", {"v25.3.4": "", "v25.10.1": ""}, ""),
        ("nvidia", "v26.3.3", "v25.3.4", {"v25.3.4": "", "v25.10.1": ""}, "v26.3.3 -> v25.10.1 -> v25.3.4"),
        ("nvidia", "v26.3.3", "v25.3.4", {"v25.3.4": ""}, ""),
        ("nvidia", "v25.3.4", "v24.9.2", {"v24.9.2": "v1.31.0"}, "not supported on Kubernetes"),
        ("nvidia", "v25.3.4", "v24.9.2", {"v24.9.2": "v1.33.0"}, ""),
        ("kueue", "0.19.2", "0.17.0", {"0.17.0": "", "0.18.0": ""}, ""),
        ("gpustack", "0.8.0", "0.7.2", {"0.7.2": ""}, "0.7.3 is a point of no return"),
        ("gpustack", "0.8.0", "0.7.3", {"0.7.3": ""}, ""),
    ],
)
def test_the_routes_back(addon, running, wanted, ran, refusal):
    found = [each.text() for each in route_findings(CATALOG[addon], running, wanted, "v1.33.4", ran) if each.blocks]
    assert [refusal in text for text in found] == ([True] if refusal else [])
