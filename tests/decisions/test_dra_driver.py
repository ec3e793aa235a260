"""The DRA driver, from upstream's render: what stops its removal, and how it stands to NVIDIA's operator."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, uid_of
from gpu_lifecycle.model.ownership import install_of
from tests.decisions import network_and_dra_scenes as scenes
from tests.decisions.network_and_dra_scenes import CLIQUE, CONTROLLER, DOMAIN_KEY, NODE, claim, domain, user
from tests.decisions.nvidia_scenes import GPU_CLUSTER, HOME, label
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.support.listed import owned
from tests.support.sources import upstream

GPUS, DOMAINS = "gpu.nvidia.com", "compute-domain.nvidia.com"
DOMAIN_CRD = kinds.CRD.named("computedomains.resource.nvidia.com")


@pytest.fixture(autouse=True)
def _controllers(monkeypatch):
    scenes.run_controllers(monkeypatch)


def up(fake_stack, *objects):
    return fake_stack.configure(scenes.dra_driver(*objects)).up()


def nvidia(render="v26.7.0-no-nfd"):
    return {"nfd": addons.nfd(), "nvidia": upstream("nvidia", f"nvidia-gpu-operator/{render}")}


def gpu_clusters_controller(namespace="default", owner=None):
    container = {"name": "compute-domain", "image": "dra-driver", "command": ["compute-domain-controller"]}
    made = addons.workload(kinds.DEPLOYMENT, "nvidia-dra-driver-controller", namespace, container)
    return owned(made, owner) if owner else made


def operator_of_gpu_clusters():
    return [*addons.nvidia()[:-1], addons.crd(GPU_CLUSTER), addons.crd(scenes.DOMAIN, "Namespaced")]


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_round_trip_leaves_nothing(fake, fake_stack, is_dead):
    before = fake.inventory()
    up(fake_stack).ok()
    with no_writes(fake):
        fake_stack.up().ok()
    for name in (f"00000-{DOMAINS}-{NODE.name}-ab3d7", f"{NODE.name}-{DOMAINS}-kx9f2"):
        scenes.resource_slice(fake, name, DOMAINS)
    fake.create(CLIQUE.new("1234.0", scenes.DRA_HOME, metadata={"labels": {DOMAIN_KEY: "1234"}}))
    label(fake, NODE, {DOMAIN_KEY: "1234"}, "compute-domain-kubelet-plugin")
    if is_dead:
        fake.break_pods(CONTROLLER)

    fake_stack.destroy().ok()

    assert fake.inventory() == before


@pytest.mark.parametrize("is_dead", [False, True])
def test_the_stacks_own_compute_domain_goes_with_all_that_was_made_for_it(fake, fake_stack, is_dead):
    before = fake.inventory()
    up(fake_stack, domain()).ok()
    assert fake.all(scenes.TEMPLATE)
    if is_dead:
        fake.break_pods(CONTROLLER)

    result = fake_stack.destroy().ok()

    assert bool(result.logged("strip")) == is_dead
    assert fake.inventory() == before


def test_allocated_claims_and_compute_domains_stop_a_destroy_and_look_alikes_do_not(fake, fake_stack):
    up(fake_stack).ok()
    trainer, done = fake.create(user()), fake.create(user("done", phase="Succeeded"))
    for each in (claim(GPUS, trainer, done), claim(DOMAINS), domain()):
        ref = Ref.of(fake.create(each))
        with no_writes(fake):
            fake_stack.destroy().refused("workloads-running", str(ref))
        fake.delete(ref)
    pending = scenes.CLAIM.new("pending", "default", spec={})
    others = [claim(GPUS, done), claim("gpu.amd.com", trainer, name="amd"), claim(f"x{GPUS}", name="like"), pending]
    fake.create(*others)

    fake_stack.destroy().ok()

    assert all(fake.get(Ref.of(each)) for each in others)


def test_a_compute_domain_can_be_dropped_once_no_claim_is_for_it(fake, fake_stack):
    up(fake_stack, domain("busy"), domain("idle")).ok()
    config = [{"opaque": {"parameters": {"domainID": uid_of(fake.get(Ref.of(domain("busy"))))}}}]
    held = Ref.of(fake.create(claim(DOMAINS, fake.create(user()), config=config)))

    with no_writes(fake):
        up(fake_stack, domain("idle")).refused("workloads-running", str(held))
    up(fake_stack, domain("busy")).ok()

    assert not fake.get(Ref.of(domain("idle")))


def test_slices_that_are_not_proven_to_be_its_stay(fake, fake_stack):
    up(fake_stack).ok()
    slices = [scenes.resource_slice(fake, f"00-{d}-{NODE.name}-ab3d7", d) for d in (GPUS, f"my-{DOMAINS}")]

    result = fake_stack.destroy().ok()

    assert all(map(fake.get, slices)) and "still listed in 1 ResourceSlice" in result.text


def test_it_is_not_installed_beside_another_copy_and_reaps_nothing_of_a_later_one(fake, fake_stack):
    theirs = Ref.of(fake.create(gpu_clusters_controller()))
    with no_writes(fake):
        up(fake_stack).refused("duplicate-controller", str(theirs))
    fake.delete(theirs)
    up(fake_stack).ok()
    fake.create(gpu_clusters_controller())
    published = scenes.resource_slice(fake, f"00-{DOMAINS}-{NODE.name}-ab3d7", DOMAINS)

    fake_stack.destroy().ok()

    assert fake.get(published)


@pytest.mark.parametrize("has_domain", [False, True])
def test_nvidia_alone_owns_its_copy_of_the_crds_and_leaves_one_that_is_in_use(fake, fake_stack, has_domain):
    before = fake.inventory()
    fake_stack.configure(nvidia()).up().ok()
    assert install_of(fake.get(DOMAIN_CRD)) == "nvidia"
    if has_domain:
        fake.create(domain())

    fake_stack.destroy().ok()

    assert fake.inventory().keys() - before.keys() == ({DOMAIN_CRD, Ref.of(domain())} if has_domain else set())


def test_a_compute_domain_goes_before_the_gpu_cluster_whose_operand_finalizes_it(fake, fake_stack):
    before, cluster = fake.inventory(), GPU_CLUSTER.new("gpu-cluster", spec={})
    scenes.resource_slice(fake, "gpus", GPUS, devices=[{"name": "gpu-0"}])
    settings = {"manifests": operator_of_gpu_clusters(), "objects": [cluster, domain()], "timeout": 100}
    fake_stack.configure({"nfd": addons.nfd(), "nvidia": settings}).up().ok()
    fake.create(gpu_clusters_controller(HOME, fake.get(Ref.of(cluster))))
    assert fake.all(scenes.TEMPLATE, "default")

    result = fake_stack.destroy().ok()

    assert not result.logged("strip")
    assert fake.inventory().keys() - before.keys() == {scenes.SLICE.named("gpus")}


def test_a_reset_of_nvidia_takes_a_gpu_clusters_dra_driver_for_an_operand(fake):
    fake.helm_install([*operator_of_gpu_clusters(), GPU_CLUSTER.new("gpu-cluster", spec={})], HOME, HOME)
    operand = Ref.of(fake.create(gpu_clusters_controller(HOME, fake.get(GPU_CLUSTER.named("gpu-cluster")))))

    fake.cli("reset", "--namespace", HOME, "--yes").ok()

    assert not fake.get(operand)


@pytest.mark.parametrize("render", ["v26.3.3-no-nfd", "v26.7.0-no-nfd"])
def test_the_network_operator_starts_before_nvidia_and_the_dra_driver_after_it(fake, fake_stack, render):
    before, order = fake.inventory(), ["network-operator", "nvidia", "dra-driver"]
    fake_stack.configure(scenes.dra_driver() | nvidia(render) | scenes.network_operator(scenes.nic_policy())).up().ok()
    assert install_of(fake.get(DOMAIN_CRD)) == "dra-driver"
    started = len(fake.writes())

    fake_stack.destroy().ok()

    def installs(writes):
        objects = (each.after or each.before for each in writes if each.ref.kind in kinds.LONG_RUNNING)
        return list(dict.fromkeys(name for name in map(install_of, objects) if name in order))

    assert (installs(fake.writes()[:started]), installs(fake.writes()[started:])) == (order, order[::-1])
    assert fake.inventory() == before
