"""The fake engine takes the real program through whole lifecycles on the fake cluster."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, labels_of
from tests.fake import addons
from tests.fake.cluster import KILLED
from tests.fake.engine import FakeStack, before_read
from tests.fake.programs import GPU, GPU_NODE, PCI_LABEL
from tests.support.objects import CLUSTER_QUEUE, FLAVOR, api_service, flavor, queue_chain

KUEUE = kinds.DEPLOYMENT.named("kueue-controller-manager", "kueue-system")


def with_queues(**options):
    return {"kueue": {"manifests": addons.kueue(**options), "objects": queue_chain()}}


def verbs(run):
    return [verb for verb, _ in run.operations]


@pytest.mark.parametrize("names", [["kueue"], ["nfd"], ["csi-nfs"], list(addons.all_four())], ids="+".join)
def test_a_second_up_changes_nothing_and_a_destroy_leaves_the_cluster_as_it_was(fake, fake_stack, names):
    before = fake.inventory()
    fake_stack.configure({name: addons.all_four()[name] for name in names}).up().ok()
    writes = fake.writes()
    assert fake_stack.up().ok().stdout == ""
    assert fake.writes() == writes
    fake_stack.destroy().ok()
    assert fake.inventory() == before
    assert fake_stack.state == {}


def test_the_stand_ins_label_the_gpu_node_and_offer_its_gpus(fake, fake_stack):
    fake_stack.configure(addons.all_four()).up().ok()
    node = fake.get(kinds.NODE.named(GPU_NODE))
    assert {PCI_LABEL, f"{GPU}.present"} <= labels_of(node).keys()
    assert dig(node, "status", "allocatable", GPU) == "8"
    fake.cli("doctor").ok()


@pytest.mark.parametrize("is_dead", [False, True], ids=["living", "dead"])
def test_only_a_dead_kueue_has_its_finalizers_stripped(fake, fake_stack, is_dead):
    before = fake.inventory()
    fake_stack.configure(with_queues()).up().ok()
    if is_dead:
        fake.break_pods(KUEUE)
    stripped = fake_stack.destroy().ok().logged("strip")
    assert stripped == ["ClusterQueue main", "ResourceFlavor racked", "Topology hosts"] * is_dead
    assert fake.inventory() == before


def test_an_upgrade_moves_objects_to_the_new_storage_version(fake, fake_stack):
    fake_stack.configure(with_queues(version="0.15.0")).up().ok()
    assert fake.get(CLUSTER_QUEUE.named("main"))["apiVersion"].endswith("v1beta1")
    fake_stack.configure(with_queues(version="0.16.0")).up().ok()
    assert fake.get(CLUSTER_QUEUE.named("main"))["apiVersion"].endswith("v1beta2")


def test_a_dropped_add_on_goes_and_the_others_stay(fake, fake_stack):
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    before = fake.inventory()
    fake_stack.configure({"nfd": addons.nfd(), **with_queues()}).up().ok()
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    assert fake.inventory() == before


def test_a_deleted_object_is_made_again(fake, fake_stack):
    fake_stack.configure(with_queues()).up().ok()
    fake.delete(KUEUE)
    fake_stack.up().ok()
    assert fake.get(KUEUE)


@pytest.mark.parametrize("lands", [False, True])
def test_a_destroy_ends_what_a_killed_up_began(fake, fake_stack, lands):
    before = fake.inventory()
    fake.kill(12, lands=lands)
    fake_stack.configure(with_queues()).up().fails(code=KILLED)
    assert len(fake.writes()) == 11 + lands
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_run_resumes_from_the_step_that_holds_a_read(fake, fake_stack):
    fake_stack.configure(with_queues()).up().ok()
    run = fake_stack.start_destroy()
    checkpoints = run.record()
    whole, requests = run.finish().ok(), fake.api.requests
    request = [each for each in requests if each.read and each.path.endswith("/clusterqueues")][-1]
    assert run.restore(before_read(checkpoints, request.read)).finish() == whole
    assert fake.api.requests == requests
    run.restore(before_read(checkpoints, request.read))
    fault = fake.fail("403", read=request.read)
    run.finish().fails("forbidden")
    assert fault.struck == [request]


def test_a_replacement_comes_before_the_delete_unless_the_resource_asks_otherwise(fake_stack):
    fake_stack.configure({"csi-nfs": addons.csi_nfs()}).up().ok()
    guard, leaf = (
        fake_stack.start_up(replace=[name])
        for name in ("TeardownGate::gate", "ClusterRole.rbac.authorization.k8s.io/csi-nfs")
    )
    guard.finish().ok()
    leaf.finish().ok()
    assert (verbs(guard), verbs(leaf)) == (["replace", "delete"], ["delete", "replace"])


def test_a_renamed_resource_is_made_anew_and_its_old_copy_deleted(fake_stack):
    fake_stack.up().ok()
    fake_stack.rename("Readiness::readiness", "earlier")
    run = fake_stack.start_up()
    run.finish().ok()
    assert verbs(run) == ["create", "delete"]


def test_a_targeted_run_leaves_the_other_resources_alone(fake, fake_stack):
    fake_stack.configure(with_queues()).up().ok()
    fake_stack.configure(
        {"kueue": {"manifests": addons.kueue(), "objects": [*queue_chain(), flavor("a"), flavor("b")]}}
    )
    fake_stack.up(target=[FLAVOR.named("a").key]).ok()
    assert [Ref.of(each).name for each in fake.all(FLAVOR)] == ["a", "racked"]
    fake_stack.destroy(target=[KUEUE.key], dependents=False).fails("--target")
    assert fake_stack.destroy(target=["Readiness::readiness"]).ok().stdout.count("delete") == 1


def test_two_stacks_of_one_name_have_separate_states(fake, fake_stack):
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    assert FakeStack(fake).destroy().ok().stdout == ""
    assert fake.all(kinds.DEPLOYMENT)


@pytest.mark.parametrize("tool", ["helm", "kubectl"])
def test_reset_removes_a_kueue_that_no_stack_owns(fake, tool):
    fake.create(kinds.NAMESPACE.new("kueue-system"))
    if tool == "helm":
        fake.helm_install(addons.kueue(), "kueue", "kueue-system", version="0.17.0")
    else:
        fake.kubectl_apply(addons.kueue())
    fake.cli("reset", "--namespace", "kueue-system", "--yes").ok()
    assert not any(map(fake.all, (kinds.CRD, kinds.DEPLOYMENT, kinds.SECRET, *kinds.WEBHOOKS)))


def test_doctor_reports_an_api_service_whose_backend_is_long_gone(fake):
    fake.create(api_service("gone.example", "gone", "gone"))
    fake.clock.sleep(3600)
    fake.cli("doctor").fails("v1.gone.example")
