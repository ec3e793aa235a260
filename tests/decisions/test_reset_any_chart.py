"""`reset` and `repair` treat the finalizers of a chart that the catalog does not know as a destroy does."""

import runpy
from importlib.metadata import EntryPoint

import pytest

from gpu_lifecycle import catalog
from gpu_lifecycle.doctor import probes
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of
from tests.decisions.charts import CONTROLLER, FINALIZER, HOME, WIDGET, deployment, hold, plain, rbac, widgets
from tests.decisions.scenes import AN_HOUR, backed_up, no_writes
from tests.support.admin import blockers, findings

OWN = WIDGET.new("own", HOME)
LOST = ("reset", "--lost-stack", "gpu-lifecycle.test", "--yes", "--timeout", "90s")


@pytest.fixture
def before(fake, fake_stack):
    inventory = fake.inventory()
    fake_stack.configure({"widgets": {"manifests": widgets(), "objects": [OWN]}}).up().ok()
    hold(fake, OWN, FINALIZER)
    return inventory


def test_a_lost_stacks_own_finalizer_is_stripped_once_its_controller_is_dead(fake, before):
    assert findings(fake.cli("doctor", "-o", "json")) == []
    fake.break_pods(CONTROLLER)

    fake.cli(*LOST).ok()

    assert fake.inventory() == before and Ref.of(OWN) in backed_up(fake)


def test_a_living_controller_is_left_to_finalize_and_its_lease_goes_after_it(fake, before):
    holder = {"holderIdentity": f"{fake.all(kinds.POD, HOME)[0]['metadata']['name']}_1"}
    fake.create(kinds.LEASE.new("leader", HOME, spec=holder))

    fake.cli(*LOST).fails(f"is held by {FINALIZER}")
    assert finalizers_of(fake.get(Ref.of(OWN))) == [FINALIZER] and fake.get(CONTROLLER)["spec"]["replicas"]
    hold(fake, OWN)
    fake.cli(*LOST).ok()

    assert fake.inventory() == before


def test_nothing_is_stripped_beside_another_copy_that_is_only_stopped(fake, before):
    copy = deployment("widgets", "default")
    copy["spec"]["replicas"] = 0
    fake.create(copy)
    fake.break_pods(CONTROLLER)

    with no_writes(fake):
        fake.cli(*LOST).refused("stuck-finalizer")


@pytest.mark.parametrize("finalizer", [FINALIZER, "example.net/listed"])
def test_what_only_the_state_knew_is_refused_until_the_environment_names_it(fake, before, finalizer):
    hold(fake, OWN, finalizer)
    fake.delete(CONTROLLER)
    with no_writes(fake):
        fake.cli(*LOST).refused("unknown-finalizer", f"GPU_LIFECYCLE_FINALIZERS=widgets:{finalizer}")

    fake.cli(*LOST, GPU_LIFECYCLE_FINALIZERS=f"widgets:{finalizer}").ok()

    assert fake.inventory() == before


def test_the_chart_that_started_last_stops_first(fake, fake_stack):
    stack = {}
    for name in ("beta", "alpha", "gamma"):
        stack[name] = {"manifests": plain(name), "after": list(stack)}
        fake_stack.configure(stack).up().ok()
        fake.clock.sleep(60)
    done = len(fake.writes())

    fake.cli(*LOST).ok()

    stopped = [write.ref.name for write in fake.writes()[done:] if write.ref.kind == kinds.DEPLOYMENT]
    assert stopped[:3] == ["gamma", "alpha", "beta"]


def test_repair_strips_for_a_stacks_own_chart_only_by_name(fake, before):
    fake.delete(CONTROLLER, kinds.VALIDATING_WEBHOOKS.named("widgets"), Ref.of(OWN))
    fake.clock.sleep(AN_HOUR)
    with no_writes(fake):
        fake.cli("repair", "--yes").fails("stack gpu-lifecycle.test may bring the controller back", code=3)

    fake.cli("repair", "--yes", "--target", f"finalizer/{FINALIZER}").ok()

    assert not fake.get(Ref.of(OWN))


def release(fake, name="toys", status="deployed"):
    fake.helm_install([*widgets(), OWN], name, HOME, chart="toys", status=status)
    hold(fake, OWN, FINALIZER)
    fake.break_pods(CONTROLLER)


def test_a_named_release_goes_with_a_dead_controller_and_its_crd_and_users_objects_stay(fake):
    release(fake)
    theirs = Ref.of(fake.create(WIDGET.new("theirs", "default", metadata={"finalizers": [FINALIZER]})))

    fake.cli("reset", "-n", HOME, "--release", "toys", "--yes").ok()

    assert not fake.get(Ref.of(OWN)) and not fake.get(CONTROLLER) and finalizers_of(fake.get(theirs)) == [FINALIZER]


def test_a_finalizer_of_another_charts_crd_is_not_the_releases(fake):
    fake.helm_install(widgets(), "toys", HOME)
    app = [*rbac("app", (WIDGET.group, "widgets", "update"), namespace="app"), deployment("app", "app")]
    fake.helm_install([*app, WIDGET.new("own", "app", metadata={"finalizers": [FINALIZER]})], "app", "app")
    fake.break_pods(kinds.DEPLOYMENT.named("app", "app"))

    with no_writes(fake):
        fake.cli("reset", "-n", "app", "--release", "app", "--yes").refused("unknown-finalizer")


def test_repair_finishes_an_uninstall_and_a_namesakes_waiver_does_not_cover_it(fake):
    release(fake, "kueue", "uninstalling")
    fake.create(WIDGET.new("theirs", "default"))
    fake.clock.sleep(AN_HOUR)
    repair = ("repair", "--yes", "-o", "json", "--only", "stuck-release", "--target", f"release/{HOME}/kueue")
    with no_writes(fake):
        assert "user-objects-at-risk" in blockers(fake.cli(*repair, "--allow", "user-objects-at-risk:kueue"))

    fake.cli(*repair, "--allow", "user-objects-at-risk").ok()

    assert not fake.all(kinds.CRD) and not fake.get(CONTROLLER)


@pytest.mark.parametrize("command", [("doctor",), ("repair", "--yes"), ("reset", "-n", HOME, "--yes")])
def test_a_broken_plugin_gives_a_clean_error(fake, monkeypatch, command):
    fake.helm_install(widgets(), "toys", HOME)
    broken = EntryPoint("acme", "no_such_module:ENTRY", catalog.packages.ENTRY_POINT_GROUP)
    monkeypatch.setattr(catalog.packages, "entry_points", lambda group: [broken])
    monkeypatch.setattr(catalog, "_stated", catalog._stated.__wrapped__)
    monkeypatch.delitem(vars(catalog.CATALOG), "_entries", raising=False)

    runpy.run_path(probes.__file__)
    fake.cli(*command).fails("adds `acme` to the catalog, and cannot be loaded", code=2)
