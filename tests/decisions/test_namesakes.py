"""Two Pulumi states with one project and stack name never take each other's objects."""

import itertools

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from tests.decisions.scenes import kueue_with, no_writes
from tests.fake.engine import FakeStack


def test_a_stack_with_no_add_ons_leaves_its_namesakes_install_alone(fake, fake_stack):
    other = FakeStack(fake)
    fake_stack.up().ok()
    other.configure(kueue_with("main")).up().ok()

    with no_writes(fake):
        fake_stack.up().ok()
        fake_stack.configure(kueue_with()).up().refused("foreign-owner", "Another stack named")
        fake_stack.destroy().ok()


def test_an_install_with_no_lease_is_not_taken_by_a_state_that_has_no_objects(fake, fake_stack):
    fake_stack.up().ok()
    FakeStack(fake).configure(kueue_with("main")).up().ok()
    fake.delete(*map(Ref.of, fake.all(kinds.LEASE, "kube-system")))

    with no_writes(fake):
        fake_stack.configure(kueue_with()).up().refused("foreign-owner")
        fake_stack.destroy().ok()


@pytest.mark.parametrize("lead", range(0, 14, 2))
def test_of_two_first_ups_at_once_one_is_refused_and_destroys_nothing(fake, fake_stack, lead):
    before, stacks = fake.inventory(), [each.configure(kueue_with("main")) for each in (fake_stack, FakeStack(fake))]
    runs = [stack.start_up() for stack in stacks]
    for run in itertools.chain([runs[0]] * lead, runs * 20):
        run.step()

    runs[0].finish().ok()
    runs[1].finish().refused("foreign-owner")
    with no_writes(fake):
        stacks[1].destroy().ok()
    stacks[0].destroy().ok()
    assert fake.inventory() == before


@pytest.mark.parametrize("write", range(1, 6))
def test_dropping_the_last_add_on_removes_what_a_killed_up_made(fake, fake_stack, write):
    before = fake.inventory()
    fake.kill(write, lands=True)
    fake_stack.configure(kueue_with("main")).up().fails()

    fake_stack.configure({}).up().ok()
    fake_stack.destroy().ok()

    assert fake.inventory() == before


def test_a_lost_lease_is_taken_again_and_a_stolen_one_stops_a_destroy(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    (lease,) = map(Ref.of, fake.all(kinds.LEASE, "kube-system"))
    fake.delete(lease)
    fake_stack.up().ok()
    fake.patch(lease, {"spec": {"holderIdentity": "another"}})

    with no_writes(fake):
        fake_stack.destroy().refused("foreign-owner", str(lease))


@pytest.mark.parametrize("last", ["ResidueCheck", "Crd", "WebhookReaper"])
def test_a_half_written_state_leaves_alone_the_namesake_that_came_after_a_reset(fake, fake_stack, last):
    run = fake_stack.configure(kueue_with("main")).start_up()
    while not any(f"{last}::" in urn for urn in fake_stack.state):
        run.step()
    fake.cli("reset", "--lost-stack", fake_stack.outputs("Preflight::preflight")["marker"], "--yes").ok()
    FakeStack(fake).configure(kueue_with("main")).up().ok()

    with no_writes(fake):
        fake_stack.destroy().refused("foreign-owner", "Another stack named")
