"""Objects whose Pulumi state is lost can be taken over or removed, but only on request."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of
from gpu_lifecycle.model.ownership import LOST_STACK_VARIABLE, STACK_LABEL
from tests.decisions.scenes import KUEUE, backed_up, gpu_pod, kueue_with, no_writes
from tests.fake import addons
from tests.fake.engine import FakeStack
from tests.support.objects import cluster_queue

MARKER = "gpu-lifecycle.test"


def everything():
    return {**addons.all_four(), **kueue_with("main")}


def pods(fake):
    return {Ref.of(pod): pod["metadata"]["uid"] for pod in fake.all(kinds.POD)}


@pytest.mark.parametrize("name", ["test", "another"])
def test_a_new_stack_takes_over_with_no_restart_and_later_leaves_nothing(fake, fake_stack, monkeypatch, name):
    before = fake.inventory()
    fake_stack.configure(everything()).up().ok()
    running, heir = pods(fake), FakeStack(fake, name).configure(everything())

    with no_writes(fake):
        heir.up().refused("foreign-owner", f"up --lost-stack {MARKER}", f"reset --lost-stack {MARKER}")
    with monkeypatch.context() as patches:
        patches.setenv(LOST_STACK_VARIABLE, MARKER)
        heir.up().ok()
    assert pods(fake) == running
    assert labels_of(fake.get(KUEUE))[STACK_LABEL] == MARKER

    with no_writes(fake):
        heir.up().ok()
        fake_stack.destroy().refused("foreign-owner")
    heir.destroy().ok()
    assert fake.inventory() == before


def test_a_takeover_never_deletes_what_its_settings_lack(fake, fake_stack, monkeypatch):
    fake_stack.configure(kueue_with("main", "spare")).up().ok()
    monkeypatch.setenv(LOST_STACK_VARIABLE, MARKER)

    with no_writes(fake):
        FakeStack(fake).configure(kueue_with("main")).up().refused("foreign-owner", "ClusterQueue spare")


def test_a_takeover_never_recreates_what_it_cannot_change_in_place(fake, fake_stack, monkeypatch):
    fake_stack.configure({"kueue": addons.kueue()}).up().ok()
    monkeypatch.setenv(LOST_STACK_VARIABLE, MARKER)
    reselecting = addons.kueue()
    for spec in (obj["spec"] for obj in kinds.DEPLOYMENT.among(reselecting)):
        labels = {**spec["selector"]["matchLabels"], "generation": "2"}
        spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = labels

    with no_writes(fake):
        FakeStack(fake).configure({"kueue": reselecting}).up().refused("foreign-owner", "recreate", KUEUE.name)


def test_only_the_named_stack_is_taken_over(fake, fake_stack, monkeypatch):
    fake_stack.configure(kueue_with()).up().ok()
    monkeypatch.setenv(LOST_STACK_VARIABLE, "gpu-lifecycle.other")

    with no_writes(fake):
        FakeStack(fake, "other").configure(kueue_with()).up().refused("foreign-owner")


def test_a_takeover_from_a_former_name_in_the_same_state_deletes_nothing(fake, fake_stack, monkeypatch):
    fake_stack.configure(kueue_with("main")).up().ok()
    for urn in [urn for urn, each in fake_stack.state.items() if each.type != "pulumi:pulumi:Stack"]:
        fake_stack.rename(urn, f"former/{fake_stack.state[urn].name}")
    with monkeypatch.context() as patches:
        patches.setenv(LOST_STACK_VARIABLE, MARKER)
        fake_stack.up().fails("was not lost", "pulumi state delete")
    fake_stack.up().fails("was not lost")

    assert [write for write in fake.writes() if write.verb == "delete"] == []


def test_reset_removes_a_lost_stack_whole(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(everything()).up().ok()

    with no_writes(fake):
        assert str(KUEUE) in fake.cli("reset", "--lost-stack", MARKER, "--dry-run").ok().text
    fake.cli("reset", "--lost-stack", MARKER, "--yes").ok()

    assert fake.inventory() == before
    FakeStack(fake).configure(everything()).up().ok()


def test_reset_makes_a_destroys_refusals_and_backups(fake, fake_stack):
    fake_stack.configure(everything()).up().ok()
    tenants, trainer = Ref.of(fake.create(cluster_queue("tenant", "plain"))), gpu_pod(fake)

    with no_writes(fake):
        refused = fake.cli("reset", "--lost-stack", MARKER, "--yes")
        refused.refused("user-objects-at-risk", "tenant").refused("workloads-running", "trainer")
    fake.delete(trainer)
    fake.cli("reset", "--lost-stack", MARKER, "--yes", "--allow", "user-objects-at-risk").ok()

    assert tenants in backed_up(fake)


def test_reset_neither_deletes_nor_announces_the_crds_that_the_stack_kept(fake, fake_stack):
    fake_stack.configure({"kueue": {"manifests": addons.kueue(), "keepCrds": True}}).up().ok()
    crds = list(map(Ref.of, fake.all(kinds.CRD)))

    assert "CRDs:" not in fake.cli("reset", "--lost-stack", MARKER, "--yes").ok().text
    assert list(map(Ref.of, fake.all(kinds.CRD))) == crds


def test_reset_leaves_another_stack_alone(fake, fake_stack):
    FakeStack(fake, "other").configure({"csi-nfs": addons.csi_nfs()}).up().ok()
    before = fake.inventory()
    fake_stack.configure(kueue_with("main")).up().ok()

    fake.cli("reset", "--lost-stack", MARKER, "--yes").ok()

    assert fake.inventory() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--namespace"),
        (("--lost-stack", MARKER, "--namespace", "kueue-system"), "--lost-stack without --namespace"),
        (("--lost-stack", "a,b=c"), "is not a valid value for the label"),
        (("--lost-stack", "gpu-lifecycle.tset"), MARKER),
    ],
)
def test_reset_says_how_to_name_the_install(fake, fake_stack, arguments, message):
    fake_stack.configure(kueue_with()).up().ok()

    with no_writes(fake):
        fake.cli("reset", *arguments, "--yes").fails(message, code=2)
