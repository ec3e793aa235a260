"""Which edits on the cluster are drift, and what a run does about them with and without a refresh."""

import base64

import pytest

from gpu_lifecycle.install.drift import edit_marker
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig
from gpu_lifecycle.model.ownership import FIELD_MANAGER
from tests.decisions.nvidia_scenes import POLICY
from tests.decisions.scenes import KUEUE, gpu_pod, kueue_with, no_writes
from tests.decisions.test_driver_gate import driver
from tests.decisions.test_failed_reads import kill_converter
from tests.fake import addons
from tests.support.objects import CLUSTER_QUEUE

EDIT = "kubectl-edit"
QUEUE, QUEUE_CRD = CLUSTER_QUEUE.named("main"), kinds.CRD.named("clusterqueues.kueue.x-k8s.io")
HOOKS = kinds.VALIDATING_WEBHOOKS.named("kueue-validating-webhook-configuration")
ROLE, HOME = kinds.CLUSTER_ROLE.named(KUEUE.name), kinds.NAMESPACE.named(KUEUE.namespace)


def version_in(fake):
    return dig(fake.get(POLICY), "spec", "driver", "version")


def set_driver(fake, version):
    fake.patch(POLICY, {"spec": {"driver": {"version": version}}}, EDIT)


def refreshed_up(fake_stack, **options):
    fake_stack.refresh().ok()
    return fake_stack.up(**options)


def assert_no_drift(fake, fake_stack):
    with no_writes(fake):
        assert "[drift" not in refreshed_up(fake_stack).ok().text


def body(obj):
    return {key: value for key, value in obj.items() if key not in ("metadata", "status")}, obj["metadata"]["labels"]


def test_a_run_names_drift_and_leaves_it_until_a_refresh_has_seen_it(fake, fake_stack):
    refreshed_up(fake_stack.configure(driver("1.0"))).ok()
    fake_stack.refresh().ok()
    set_driver(fake, "2.0")

    with no_writes(fake):
        text = fake_stack.up().ok().text
        fake_stack.refresh().ok()

    assert "[drift]" in text and "spec.driver.version" in text and EDIT in text and "up --refresh" in text
    assert fake_stack.outputs("ClusterPolicy.nvidia.com/cluster-policy")["drift"] == ["spec.driver.version"]
    assert "[drift-restored]" in fake_stack.up().ok().text and version_in(fake) == "1.0"
    assert_no_drift(fake, fake_stack)


def test_restoring_a_driver_under_gpu_pods_is_a_driver_rollout(fake, fake_stack):
    fake_stack.configure(driver("1.0")).up().ok()
    set_driver(fake, "2.0")
    fake.clock.elapsed += 60
    trainer = gpu_pod(fake)

    with no_writes(fake):
        fake_stack.up().ok()
        refusal = refreshed_up(fake_stack).refused("driver-rollout", str(trainer))

    assert "spec.driver.version" in refusal.text
    fake.delete(trainer)
    fake_stack.up().ok()
    assert version_in(fake) == "1.0"


def test_a_harmless_restoration_under_gpu_pods_needs_no_waiver(fake, fake_stack):
    fake_stack.configure(driver("1.0")).up().ok()
    trainer = gpu_pod(fake)
    fake.patch(POLICY, {"spec": {"dcgmExporter": {"enabled": True}}}, EDIT)

    refreshed_up(fake_stack).ok()

    assert not dig(fake.get(POLICY), "spec", "dcgmExporter", "enabled") and fake.get(trainer)


def lenient_hooks(obj):
    return {"webhooks": [{**obj["webhooks"][0], "failurePolicy": "Ignore"}]}


def another_image(obj):
    [container] = dig(obj, "spec", "template", "spec", "containers")
    return {"spec": {"template": {"spec": {"containers": [{**container, "image": "example.com/kueue:v0.17.0"}]}}}}


@pytest.mark.parametrize(
    ("ref", "edit"),
    [
        pytest.param(QUEUE, lambda _: {"spec": {"resourceGroups": []}}, id="a custom resource's field"),
        pytest.param(QUEUE, lambda _: {"spec": {"stopPolicy": "Hold"}}, id="a field added to a custom resource"),
        pytest.param(QUEUE, lambda _: {"spec": {"resourceGroups": None}}, id="a field removed"),
        pytest.param(HOOKS, lenient_hooks, id="a webhook"),
        pytest.param(QUEUE_CRD, lambda _: {"spec": {"names": {"shortNames": ["q"]}}}, id="a CRD"),
        pytest.param(HOME, lambda _: {"metadata": {"labels": {"team": "a"}}}, id="a namespace"),
        pytest.param(ROLE, lambda _: {"rules": []}, id="a role"),
        pytest.param(KUEUE, another_image, id="an image"),
        pytest.param(KUEUE, lambda _: {"spec": {"minReadySeconds": 5}}, id="a field added to a Deployment"),
    ],
)
def test_drift_is_restored_in_every_kind(fake, fake_stack, ref, edit):
    fake_stack.configure(kueue_with("main")).up().ok()
    before = fake.get(ref)
    fake.patch(ref, edit(before), EDIT)
    assert body(fake.get(ref)) != body(before)

    assert str(ref) in refreshed_up(fake_stack).ok().text

    assert body(fake.get(ref)) == body(before) and fake.get(ref)["metadata"]["uid"] == before["metadata"]["uid"]
    assert_no_drift(fake, fake_stack)


def test_what_controllers_add_and_what_the_stack_ignores_is_not_drift(fake, fake_stack):
    stack = kueue_with("main")
    stack["kueue"]["ignoreChanges"] = [{"kind": "ClusterQueue", "fields": ["spec.resourceGroups", "spec.stopPolicy"]}]
    fake_stack.configure(stack).up().ok()
    [hook] = fake.get(HOOKS)["webhooks"]
    injected = {**hook, "clientConfig": {**hook["clientConfig"], "caBundle": addons.AUTHORITY + "Cg=="}}
    restarted = {"annotations": {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}}

    fake.patch(HOOKS, {"webhooks": [injected]}, "cert-manager-cainjector")
    fake.patch(QUEUE, {"spec": {"resourceGroups": [], "stopPolicy": "Hold"}}, EDIT)
    fake.patch(KUEUE, {"metadata": {"annotations": {"scanned": "yes"}}}, "scanner")
    fake.patch(KUEUE, {"spec": {"template": {"metadata": restarted}}}, "kubectl-rollout")
    edited = [body(fake.get(ref)) for ref in (HOOKS, QUEUE, KUEUE)]

    assert "[drift" not in refreshed_up(fake_stack).ok().text

    assert [body(fake.get(ref)) for ref in (HOOKS, QUEUE, KUEUE)] == edited
    assert_no_drift(fake, fake_stack)


def test_restoring_an_object_keeps_its_ignored_fields(fake, fake_stack):
    stack = kueue_with("main")
    stack["kueue"]["ignoreChanges"] = [{"kind": "ClusterQueue", "fields": ["spec.resourceGroups"]}]
    fake_stack.configure(stack).up().ok()
    fake.patch(QUEUE, {"spec": {"resourceGroups": [], "stopPolicy": "Hold"}}, EDIT)

    refreshed_up(fake_stack).ok()

    assert fake.get(QUEUE)["spec"].get("resourceGroups") == [] and "stopPolicy" not in fake.get(QUEUE)["spec"]


def test_a_secrets_value_is_restored_and_never_shown_and_a_key_added_to_it_is_not_lost(fake, fake_stack):
    ours, theirs, added = (base64.b64encode(text).decode() for text in (b"our-login", b"their-login", b"only-copy"))
    secret = kinds.SECRET.new("login", KUEUE.namespace, data={"password": ours})
    fake_stack.configure({"kueue": [*addons.kueue(), secret]}).up().ok()
    fake.patch(Ref.of(secret), {"data": {"password": theirs, "token": added}}, EDIT)

    # pulumi-kubernetes would drop what kubectl has added. What another program has added stays.
    text = refreshed_up(fake_stack).refused("live-edits", "data.token").text
    fake.patch(Ref.of(secret), {"data": {"token": None}}, EDIT)
    fake.patch(Ref.of(secret), {"data": {"token": added}}, "rotator")
    text += fake_stack.up().ok().text

    assert fake.get(Ref.of(secret))["data"] == {"password": ours, "token": added}
    assert "data.password" in text and not [value for value in (ours, theirs, added, "-login") if value in text]


def test_a_dead_converter_does_not_block_a_refresh(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    state = set(fake_stack.state)
    kill_converter(fake, CLUSTER_QUEUE)

    fake_stack.refresh().ok()

    assert set(fake_stack.state) == state


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("write", [1, 2, 3, 4])
def test_a_restoration_that_is_killed_is_finished_by_the_next_run(fake, fake_stack, write, lands):
    fake_stack.configure(kueue_with("main")).up().ok()
    before = [body(fake.get(ref)) for ref in (QUEUE, KUEUE)]
    fake.patch(QUEUE, {"spec": {"stopPolicy": "Hold"}}, EDIT)
    fake.patch(KUEUE, {"spec": {"minReadySeconds": 5}}, EDIT)
    fake_stack.refresh().ok()
    fake.kill(write, lands=lands)
    assert fake_stack.up().code
    fake.heal()

    fake_stack.up().ok()

    assert [body(fake.get(ref)) for ref in (QUEUE, KUEUE)] == before
    assert_no_drift(fake, fake_stack)


def test_an_object_that_has_lost_the_stacks_markers_is_not_touched_as_drift(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    fake.delete(ROLE)
    fake.create(kinds.CLUSTER_ROLE.new(ROLE.name, rules=[]), manager=EDIT)

    with no_writes(fake):
        assert "[drift" not in refreshed_up(fake_stack).text


def test_what_a_refresh_saw_does_not_stand_for_an_edit_after_the_restoration():
    def marker(written, *others):
        own = {"manager": FIELD_MANAGER, "time": written, "fieldsV1": {"f:spec": {"f:a": {}}}}
        edits = ({"manager": EDIT, "time": time, "fieldsV1": {"f:spec": {"f:b": {}}}} for time in others)
        return edit_marker({"metadata": {"uid": "u", "managedFields": [own, *edits]}})

    assert marker("01:00", "02:00") == marker("01:00", "03:00")
    assert len({marker("01:00"), marker("01:00", "02:00"), marker("04:00"), marker("04:00", "05:00")}) == 4
