"""Replacements, renames and targeted runs on the real engine: a guard's deletion is no teardown."""

import json

import pytest

from gpu_lifecycle.catalog import kueue
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.sources import sample
from tests.support.stacks import Stack

QUEUES = [objects.cluster_queue(name, "plain") for name in ("first", "second")]
GUARDS = ("FinalizerDrain", "InUseCheck", "WebhookReaper", "ResidueCheck", "TeardownGate", "Readiness", "StackLease")


def install(box, stack, *others):
    listed = stack.objects_file([objects.flavor("plain"), *QUEUES])
    stack.configure({"kueue": sample("kueue", objects=[listed]), **{name: sample(name) for name in others}}).up().ok()
    eventually("finalizers", lambda: all(kueue.IN_USE in finalizers_of(box.cluster.get(Ref.of(q))) for q in QUEUES))


def urns(stack, *endings):
    resources = json.loads(stack.state())["checkpoint"]["latest"]["resources"]
    return [each["urn"] for each in resources if any(ending in each["urn"].rpartition("$")[2] for ending in endings)]


def flags(name, values):
    return [word for value in values for word in (name, value)]


def deletes_and_stops(writes):
    return [write for write in writes if write.verb == "delete" or write.resource == "deployments"]


@pytest.mark.long
def test_replacing_or_renaming_guards_changes_nothing_and_a_destroy_still_leaves_nothing(box, stack):
    before = box.inventory()
    install(box, stack, "nfd")
    installed, start = box.inventory(), len(box.writes())
    guards = urns(stack, *GUARDS)

    stack.up(*flags("--replace", [*guards, *urns(stack, "gpu:Namespace", "gpu:Crd")])).ok()
    stack.up(*flags("--target-replace", guards)).ok()
    stack.up("--replace", *urns(stack, "Preflight")).refused("foreign-owner")
    for urn in urns(stack, "FinalizerDrain::kueue", "TeardownGate"):
        stack.pulumi("state", "rename", urn, "renamed", "--yes").ok()
    stack.up().ok()

    assert deletes_and_stops(box.writes()[start:]) == []
    box.assert_as_before(installed)
    assert "a custom resource of kueue" in stack.destroy("--run-program").ok().text
    box.assert_as_before(before)


def test_a_targeted_destroy_does_only_what_its_preview_shows(box, stack):
    before = box.inventory()
    install(box, stack)
    for pod in box.cluster.each(kinds.POD, "kueue-system"):
        box.cluster.patch(pod, {"metadata": {"annotations": {FAULT_ANNOTATION: "ImagePullBackOff"}}})
    controller = kinds.DEPLOYMENT.named("kueue-controller-manager", "kueue-system")
    eventually("the outage", lambda: not box.cluster.get(controller)["status"].get("readyReplicas"))
    start = len(box.writes())

    stack.destroy("--target", *urns(stack, "TeardownGate")).ok()

    assert box.writes()[start:] == []
    box.remove(*map(Ref.of, box.cluster.each(kinds.POD, "kueue-system")))
    eventually("Kueue to be back", lambda: box.cluster.get(controller)["status"].get("readyReplicas"))
    start = len(box.writes())

    stack.destroy("--target", *urns(stack, "ClusterQueue.kueue.x-k8s.io/first"), "--target-dependents").ok()

    assert [(write.verb, write.name) for write in box.writes()[start:]] == [("delete", "first")]
    stack.destroy().ok()
    box.assert_as_before(before)


@pytest.mark.long
def test_a_stack_of_the_same_name_in_another_backend_owns_nothing_of_this_one(box, stack, tmp_path):
    before, twin = box.inventory(), Stack(tmp_path / "twin", box.kubeconfig)
    twin.configure({}).up().ok()
    install(box, stack)
    writes = box.writes()

    twin.up().ok()
    twin.configure({"kueue": sample("kueue")}).up().refused("foreign-owner", "Another stack named")
    twin.cli("destroy", "--stack", "test", "--yes").ok()

    assert box.writes() == writes
    stack.destroy().ok()
    box.assert_as_before(before)


@pytest.mark.long
def test_of_two_first_ups_at_once_only_one_installs(box, stack, tmp_path):
    before = box.inventory()
    both = [each.configure({"nfd": sample("nfd")}) for each in (stack, Stack(tmp_path / "twin", box.kubeconfig))]

    results = concurrently(Stack.up, both)

    assert sorted(bool(result.code) for result in results) == [False, True]
    winner, loser = both if results[1].code else reversed(both)
    max(results, key=lambda result: result.code).refused("foreign-owner")
    writes = box.writes()
    loser.destroy().ok()
    assert box.writes() == writes
    winner.destroy().ok()
    box.assert_as_before(before)
