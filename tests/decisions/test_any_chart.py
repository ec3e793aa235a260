"""What an `up` and a destroy decide about a chart that the catalog does not describe."""

import base64

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, finalizers_of, is_terminating, labels_of, name_of, uid_of
from gpu_lifecycle.model.releases import without_hook
from tests.decisions.charts import (
    CONTROLLER,
    FINALIZER,
    GADGET,
    HOME,
    WIDGET,
    annotated,
    certificate_hook,
    deployment,
    hold,
    hook_job,
    plain,
    rbac,
    widgets,
)
from tests.decisions.scenes import backed_up, no_writes
from tests.fake import addons

OWN = WIDGET.new("own", HOME)
ENFORCE = "pod-security.kubernetes.io/enforce"


def stack_of(manifests=None, **settings):
    return {"widgets": {"manifests": manifests or widgets(), "objects": [OWN], "timeout": 90, **settings}}


def test_users_objects_block_the_removal_until_they_are_waived_and_saved(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(stack_of()).up().ok()
    theirs = Ref.of(fake.create(WIDGET.new("theirs", "default")))
    assert fake_stack.up().ok().stdout == ""

    with no_writes(fake):
        fake_stack.destroy().refused("user-objects-at-risk", "Widget default/theirs")
        fake_stack.configure({}).up().refused("user-objects-at-risk")
    fake_stack.destroy(allow="user-objects-at-risk:widgets").ok()

    assert theirs in backed_up(fake)
    assert fake.inventory() == before


def test_backup_saves_the_resources_of_a_stacks_own_charts(fake, fake_stack):
    fake_stack.configure(stack_of()).up().ok()
    fake.create(addons.crd(GADGET), GADGET.new("of-nobodys-chart"))
    fake.cli("backup", "--to", fake.backups).ok()
    assert backed_up(fake) == {Ref.of(OWN)}


@pytest.mark.parametrize("removal", ["destroy", "drop"])
@pytest.mark.parametrize("death", ["crashing", "scaled to zero", "deleted", "never ready"])
def test_a_finalizer_in_the_charts_own_group_is_stripped_once_the_controller_is_gone(fake, fake_stack, death, removal):
    before = fake.inventory()
    fake_stack.configure(stack_of()).up().ok()
    hold(fake, OWN, FINALIZER)
    {
        "crashing": lambda: fake.break_pods(CONTROLLER),
        "scaled to zero": lambda: fake.patch(CONTROLLER, {"spec": {"replicas": 0}}),
        "deleted": lambda: fake.delete(CONTROLLER),
        "never ready": lambda: fake.break_pods(CONTROLLER, "ContainerCreating"),
    }[death]()

    done = fake_stack.destroy() if removal == "destroy" else fake_stack.configure({}).up()

    assert done.ok().logged("strip") == ["Widget widgets/own"]
    assert fake.inventory() == before


def test_a_living_controller_keeps_its_finalizer_although_another_of_the_chart_is_dead(fake, fake_stack):
    second = [addons.crd(GADGET), *rbac("gadgets", (GADGET.group, "gadgets", "patch")), deployment("gadgets")]
    gadget = GADGET.new("own")
    fake_stack.configure(stack_of([*widgets(), *second], objects=[OWN, gadget])).up().ok()
    hold(fake, OWN, FINALIZER)
    hold(fake, gadget, FINALIZER)
    fake.break_pods(kinds.DEPLOYMENT.named("gadgets", HOME))

    done = fake_stack.destroy().fails(f"Widget widgets/own is held by {FINALIZER}")

    assert done.logged("strip") == ["Gadget own"]
    assert fake.get(CONTROLLER)["spec"]["replicas"] == 1
    assert fake.get(kinds.VALIDATING_WEBHOOKS.named("widgets"))


def test_someone_elses_copy_of_the_controller_keeps_the_finalizer_on(fake, fake_stack):
    fake_stack.configure(stack_of()).up().ok()
    hold(fake, OWN, FINALIZER)
    fake.kubectl_apply([deployment("widgets", "elsewhere", tag="2.0.0")])
    fake.break_pods(CONTROLLER)

    fake_stack.destroy().fails("is held by")

    assert finalizers_of(fake.get(Ref.of(OWN))) == [FINALIZER]


@pytest.mark.parametrize("name", ["example.com/billing", "sub.toys.example.org/cleanup", "example.org/cleanup"])
def test_any_other_finalizer_is_named_with_a_way_on_that_works_in_a_destroy(fake, fake_stack, monkeypatch, name):
    before = fake.inventory()
    fake_stack.configure(stack_of()).up().ok()
    hold(fake, OWN, name)
    fake.break_pods(CONTROLLER)

    with no_writes(fake):
        fake_stack.destroy().refused("unknown-finalizer", f"GPU_LIFECYCLE_FINALIZERS=widgets:{name}")
    monkeypatch.setenv("GPU_LIFECYCLE_FINALIZERS", name)
    fake_stack.destroy().fails("must be ADDON:FINALIZER")
    monkeypatch.setenv("GPU_LIFECYCLE_FINALIZERS", f"widgets:{name}")

    assert fake_stack.destroy().ok().logged("strip") == ["Widget widgets/own"]
    assert fake.inventory() == before


@pytest.mark.parametrize("is_still_listed", [True, False])
def test_a_destroy_knows_the_listed_finalizers_from_state(fake, fake_stack, is_still_listed):
    fake_stack.configure(stack_of(finalizers=["example.com/billing"])).up().ok()
    if not is_still_listed:
        assert "CustomObject" not in fake_stack.configure(stack_of()).up().ok().stdout
    hold(fake, OWN, "example.com/billing")
    fake.break_pods(CONTROLLER)

    done = fake_stack.configure({}).destroy()

    assert done.ok().logged("strip") if is_still_listed else done.refused("unknown-finalizer")


def test_a_drop_that_failed_midway_is_finished_by_the_next_run(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure({**stack_of(), "other": plain("other")}).up().ok()
    hold(fake, OWN, FINALIZER)
    fake_stack.configure({"other": plain("other")}).up().fails("is held by")
    fake.break_pods(CONTROLLER)
    saved = fake.snapshot(), fake_stack.snapshot()

    assert fake_stack.up().ok().logged("strip") == ["Widget widgets/own"]
    assert fake_stack.up().ok().stdout == ""
    fake.restore(saved[0])
    fake_stack.restore(saved[1])
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_controller_that_has_its_crds_in_another_chart_finalizes_while_it_lives(fake, fake_stack):
    before, (crd, *others) = fake.inventory(), widgets()
    fake_stack.configure({"z-crds": [crd], "widgets": {"manifests": [*others, OWN], "timeout": 60}}).up().ok()
    hold(fake, OWN, FINALIZER)

    fake_stack.destroy().fails("is held by")
    fake.break_pods(CONTROLLER)
    fake_stack.destroy().ok()

    assert fake.inventory() == before


def test_users_objects_in_a_chart_of_crds_are_deleted_while_their_controller_still_runs(fake, fake_stack):
    crd, *others = widgets()
    client = plain("a-client", WIDGET.new("clients"))
    fake_stack.configure(
        {"z-crds": {"manifests": [crd], "timeout": 60}, "widgets": others, "a-client": client}
    ).up().ok()
    theirs = hold(fake, fake.create(WIDGET.new("theirs", "default")), FINALIZER)

    fake_stack.destroy(allow="user-objects-at-risk").fails("is left to Deployment widgets/widgets")

    assert is_terminating(fake.get(Ref.of(theirs)))
    assert fake.get(CONTROLLER)
    assert not fake.get(WIDGET.named("clients", "a-client"))


@pytest.mark.parametrize(("group", "is_stripped"), [(WIDGET.group, False), ("*", True)])
def test_a_strangers_workload_counts_as_a_controller_if_its_role_names_the_group(fake, fake_stack, group, is_stripped):
    fake_stack.configure(stack_of()).up().ok()
    agent = addons.workload(kinds.DAEMON_SET, "x", "x", {"name": "x", "image": "mirror/x"}, serviceAccountName="x")
    fake.kubectl_apply([*rbac("x", (group, "widgets", "update"), namespace="x"), agent])
    hold(fake, OWN, FINALIZER)
    fake.break_pods(CONTROLLER)

    done = fake_stack.destroy()

    assert done.ok().logged("strip") if is_stripped else not done.fails("is left to DaemonSet x/x").logged("strip")


@pytest.mark.parametrize(
    "held",
    [CONTROLLER, kinds.SERVICE.named(HOME, HOME), *(kinds.SECRET.named(n, HOME) for n in ("keys", "serving"))],
    ids=str,
)
def test_its_finalizer_on_its_other_objects_does_not_hang_the_destroy(fake, fake_stack, held):
    before = fake.inventory()
    fake_stack.configure(stack_of([*widgets(), kinds.SECRET.new("keys", HOME), *certificate_hook()])).up().ok()
    fake.patch(held, {"metadata": {"finalizers": [FINALIZER]}})
    fake.break_pods(CONTROLLER)
    assert fake_stack.destroy().ok().logged("strip") == [str(held)]
    assert fake.inventory() == before


def test_a_webhook_with_no_ca_exists_before_the_pods_start_and_matches_nothing(fake, fake_stack):
    before, manifests = fake.inventory(), widgets()
    del manifests[-1]["webhooks"][0]["clientConfig"]["caBundle"]
    fake.break_pods(CONTROLLER)
    fake_stack.configure(stack_of(manifests)).up().fails("to be ready")
    assert not fake.get(Ref.of(manifests[-1]))["webhooks"][0].get("rules")

    fake.mend_pods(CONTROLLER)
    fake_stack.up().ok()

    assert fake.get(Ref.of(manifests[-1]))["webhooks"][0]["rules"]
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_webhook_goes_with_the_add_on_that_it_calls(fake, fake_stack):
    crd, *others, webhook = widgets()
    fake_stack.configure({"base": [crd, webhook], "widgets": others}).up().ok()
    assert labels_of(fake.get(Ref.of(webhook)))["gpu-lifecycle/install"] == "widgets"


def test_a_job_that_has_failed_is_replaced_by_the_next_up(fake, fake_stack):
    setup = without_hook(hook_job("setup", "none"))
    fake_stack.configure(stack_of([*widgets(), setup])).up().ok()
    failed = fake.patch(Ref.of(setup), {"status": {"conditions": [{"type": "Failed", "status": "True"}]}})
    fake_stack.up().ok()
    assert uid_of(fake.get(Ref.of(setup))) != uid_of(failed)


def test_two_charts_can_bring_one_namespace_and_either_can_keep_their_crd(fake, fake_stack):
    crd = addons.crd(WIDGET, "Namespaced")
    homes = [kinds.NAMESPACE.new(HOME, metadata={"labels": {name: "yes"}}) for name in "ab"]
    client = {"manifests": plain("client", crd, homes[0]), "keepCrds": True}
    fake_stack.configure({"widgets": [*widgets(), homes[1]], "client": client}).up().ok()
    assert labels_of(fake.get(Ref.of(homes[0]))).keys() >= {"a", "b"}
    fake_stack.destroy().ok()
    assert fake.get(Ref.of(crd))


def test_an_add_on_in_kube_system_does_not_list_the_stacks_own_lease(fake_stack):
    fake_stack.configure(
        {"agent": [deployment("agent", "kube-system"), *rbac("agent", namespace="kube-system")]}
    ).up().ok()
    assert "left-to-others" not in fake_stack.destroy().ok().stderr


def lease(name, holder, namespace=HOME):
    return kinds.LEASE.new(name, namespace, spec={"holderIdentity": holder})


def test_what_the_controller_made_is_reaped_where_that_is_proven_and_listed_elsewhere(fake, fake_stack):
    fake.kubectl_apply([deployment("widgets-ui")])
    before = fake.inventory()
    fake_stack.configure(stack_of()).up().ok()
    pods = {name_of(pod).rsplit("-", 2)[0]: name_of(pod) for pod in fake.all(kinds.POD, HOME)}
    hook = addons.webhooks(kinds.MUTATING_WEBHOOKS, "made-at-run-time", ("widgets", HOME), (WIDGET.group, ["widgets"]))
    authority = {"ca.crt": hook["webhooks"][0]["clientConfig"]["caBundle"]}
    fake.cluster.create(hook, manager="rotator")
    fake.cluster.create(kinds.SECRET.new("serving", HOME, data=authority), manager="rotator")
    fake.create(lease("leader", f"{pods['widgets']}_1"), lease("leader", pods["widgets"], "kube-system"))
    unproven = [
        fake.cluster.create(kinds.SECRET.new("copy", HOME, data=authority), manager="backup-tool"),
        fake.create(lease("released", "")),
    ]
    others = fake.create(lease("ui", pods["widgets-ui"]))
    unproven.append(fake.create(lease("backup", "widgets-backup-x7k2p")))

    done = fake_stack.destroy().ok()

    assert fake.inventory().keys() - before.keys() == set(map(Ref.of, [*unproven, others]))
    listed = done.stderr.partition("[left-to-others]")[2].partition("Cause")[0]
    assert listed.split("\n  - ")[1:] == ["Secret widgets/copy", "Lease widgets/backup", "Lease widgets/released\n  "]


def test_a_lease_that_its_holder_releases_on_exit_was_noted_in_time(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(stack_of()).up().ok()
    held = Ref.of(fake.create(lease("leader", name_of(fake.all(kinds.POD, HOME)[0]))))
    run = fake_stack.start_destroy()
    while fake.get(CONTROLLER):
        run.step()
    fake.patch(held, {"spec": {"holderIdentity": ""}})
    run.finish().ok()
    assert fake.inventory() == before


def test_helms_keep_policy_holds_for_data_and_not_for_other_kinds(fake, fake_stack):
    data = [
        kinds.SECRET.new("keys", HOME, data={"key": base64.b64encode(b"k").decode()}),
        kinds.CONFIG_MAP.new("c", HOME),
    ]
    chart = [annotated(obj, resource_policy="keep") for obj in (*widgets(), *data, kinds.NAMESPACE.new("spare"))]
    before = fake.inventory()
    fake_stack.configure(stack_of(chart)).up().ok()
    uids = [uid_of(fake.get(Ref.of(obj))) for obj in data]

    assert "namespace-kept" in fake_stack.destroy().ok().stderr

    left = {ref for ref in fake.inventory().keys() - before.keys() if ref.name not in ("default", "kube-root-ca.crt")}
    assert left == {*map(Ref.of, data), kinds.NAMESPACE.named(HOME)}
    fake_stack.up().ok()
    fake_stack.configure(stack_of()).up().ok()
    assert fake_stack.up().ok().stdout == ""
    assert [uid_of(fake.get(Ref.of(obj))) for obj in data] == uids


def test_a_renamed_add_on_is_refused_before_any_write(fake, fake_stack):
    fake_stack.configure({"widgets": widgets()}).up().ok()
    with no_writes(fake):
        fake_stack.configure({"toys": widgets()}).up().refused("renamed-addon", "widgets would move to the add-on toys")


def test_a_shared_crd_outlives_the_chart_that_owned_it(fake, fake_stack):
    before, crd = fake.inventory(), addons.crd(WIDGET, "Namespaced")
    fake_stack.configure({"widgets": widgets(), "a-client": plain("a-client", crd)}).up().ok()
    theirs = fake.create(WIDGET.new("theirs", "default"))
    assert labels_of(fake.get(Ref.of(crd)))["gpu-lifecycle/install"] == "widgets"

    fake_stack.configure({"a-client": plain("a-client", crd)}).up().ok()

    assert labels_of(fake.get(Ref.of(crd)))["gpu-lifecycle/install"] == "a-client"
    assert fake.get(Ref.of(theirs)) == theirs
    fake_stack.destroy(allow="user-objects-at-risk").ok()
    assert fake.inventory() == before


def test_a_second_controller_for_its_crds_is_refused(fake, fake_stack):
    fake.kubectl_apply([deployment("widgets", "elsewhere")])
    fake_stack.configure({"widgets": widgets()}).up().ok()
    fake_stack.destroy().ok()
    fake.create(addons.crd(WIDGET, "Namespaced"))
    with no_writes(fake):
        fake_stack.up().refused("duplicate-controller", "Deployment elsewhere/widgets")


@pytest.mark.parametrize(
    ("spec", "found", "level"),
    [
        ({}, None, None),
        ({}, "privileged", "privileged"),
        ({}, "restricted", "baseline"),
        ({"hostNetwork": True}, None, "privileged"),
        ({"hostNetwork": True}, "restricted", "privileged"),
    ],
)
def test_a_namespace_is_loosened_only_as_far_as_the_pods_need(fake, fake_stack, spec, found, level):
    home = Ref.of(fake.create(kinds.NAMESPACE.new(HOME, metadata={"labels": {ENFORCE: found} if found else {}})))
    before = fake.inventory()

    done = fake_stack.configure({"widgets": widgets(**spec)}).up().ok()

    assert labels_of(fake.get(home)).get(ENFORCE) == level
    assert ("pod-security-loosened" in done.stderr) == (found != level)
    assert fake_stack.up().ok().stdout == ""
    fake_stack.destroy().ok()
    assert fake.inventory() == before
