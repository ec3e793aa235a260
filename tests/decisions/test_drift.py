"""Which edits on the cluster are drift, and what a run does about them with and without a refresh."""

import base64

import pytest

from gpu_lifecycle.install.drift import EditedObject, drift_findings, edit_marker
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.managed import owners_by_field
from gpu_lifecycle.model.objects import Kind, Ref, annotations_of, dig, labels_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, FIELD_MANAGER
from gpu_lifecycle.model.secret_values import SecretValue
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.plan.namespaces import ENFORCE_LABEL
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.review.drift import Edit, edits
from gpu_lifecycle.review.fields import FieldChange
from tests.decisions.nvidia_scenes import POLICY
from tests.decisions.scenes import KUEUE, gpu_pod, kueue_with, no_writes
from tests.decisions.test_driver_gate import NO_KMM, amd_with, driver
from tests.decisions.test_failed_reads import kill_converter
from tests.fake import addons
from tests.support.objects import CLUSTER_QUEUE, pod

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
    fake_stack.configure(ignoring("spec.resourceGroups", "spec.stopPolicy")).up().ok()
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
    fake_stack.configure(ignoring("spec.resourceGroups")).up().ok()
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
    text += refreshed_up(fake_stack).ok().text

    assert fake.get(Ref.of(secret))["data"] == {"password": ours, "token": added}
    assert "data.password" in text and not [value for value in (ours, theirs, added, "-login") if value in text]


def test_a_dead_converter_does_not_block_a_refresh(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    state = set(fake_stack.state)
    kill_converter(fake, CLUSTER_QUEUE)

    fake_stack.refresh().ok()

    assert set(fake_stack.state) == state


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("write", [1, 2, 3, 4, 5, 6])
def test_a_restoration_that_is_killed_is_finished_by_the_next_run(fake, fake_stack, write, lands):
    fake_stack.configure(kueue_with("main")).up().ok()
    before = [body(fake.get(ref)) for ref in (HOME, QUEUE, KUEUE)]
    fake.patch(QUEUE, {"spec": {"stopPolicy": "Hold"}}, EDIT)
    fake.patch(KUEUE, {"spec": {"minReadySeconds": 5}}, EDIT)
    fake.patch(HOME, {"metadata": {"labels": {"team": "a"}}}, EDIT)
    fake_stack.refresh().ok()
    fake.kill(write, lands=lands)
    assert fake_stack.up().code
    fake.heal()

    fake_stack.up().ok()

    assert [body(fake.get(ref)) for ref in (HOME, QUEUE, KUEUE)] == before
    assert_no_drift(fake, fake_stack)


def test_the_stacks_markers_on_a_recreated_object_are_nobodys_edits(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    before = fake.get(KUEUE)
    copy = merge(before, {"spec": {"minReadySeconds": 5}})
    copy["metadata"] = {key: copy["metadata"][key] for key in ("name", "namespace", "labels", "annotations")}
    fake.delete(KUEUE)
    fake.create(copy, manager="kubectl-replace")

    refreshed_up(fake_stack).ok()

    assert labels_of(fake.get(KUEUE)) == labels_of(before) and "minReadySeconds" not in fake.get(KUEUE)["spec"]


@pytest.mark.parametrize("ref", [HOME, QUEUE_CRD, QUEUE, HOOKS, KUEUE], ids=lambda ref: ref.kind.name)
def test_an_edit_is_still_drift_if_the_cluster_rejects_its_restoration(fake, fake_stack, ref):
    fake_stack.configure(kueue_with("main")).up().ok()
    edited = fake.patch(ref, {"metadata": {"labels": {"team": "a"}}}, EDIT)
    # Only an apply asks for field validation.
    fake.fail("403", when=lambda request: request.path.endswith(ref.name) and "fieldValidation" in request.params)

    refreshed_up(fake_stack).fails(f"{ref} keeps its edits")

    assert owners_by_field(fake.get(ref)) == owners_by_field(edited)
    assert annotations_of(fake.get(ref)) == annotations_of(edited)
    assert f"by {EDIT}: metadata.labels.team" in refreshed_up(fake_stack).ok().text
    assert "team" not in labels_of(fake.get(ref))


def test_an_object_that_has_lost_the_stacks_markers_is_not_touched_as_drift(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    fake.delete(ROLE)
    fake.create(kinds.CLUSTER_ROLE.new(ROLE.name, rules=[]), manager=EDIT)

    with no_writes(fake):
        assert "[drift" not in refreshed_up(fake_stack).text


def ignoring(*fields):
    stack = kueue_with("main")
    stack["kueue"]["ignoreChanges"] = [{"kind": "ClusterQueue", "fields": list(fields)}]
    return stack


def test_a_refresh_that_saw_no_drift_does_not_stand_for_a_later_edit(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    for groups in ([], fake.get(QUEUE)["spec"]["resourceGroups"]):  # An edit, which is undone by hand.
        fake.patch(QUEUE, {"spec": {"resourceGroups": groups}}, EDIT)
    assert_no_drift(fake, fake_stack)
    fake.patch(QUEUE, {"spec": {"stopPolicy": "Hold"}}, EDIT)

    with no_writes(fake):
        assert "[drift]" in fake_stack.up().ok().text


def test_an_edit_after_a_refresh_does_not_get_a_secret_past_the_checks(fake, fake_stack):
    secret = kinds.SECRET.new("login", KUEUE.namespace, data={"password": "b3Vycw=="})
    fake_stack.configure({"kueue": [*addons.kueue(), secret]}).up().ok()
    fake.patch(Ref.of(secret), {"data": {"password": "dGhlaXJz"}}, EDIT)
    fake_stack.refresh().ok()
    fake.patch(Ref.of(secret), {"data": {"token": "b25seQ=="}}, EDIT)

    # pulumi-kubernetes has seen the password, and will update the Secret.
    fake_stack.up().refused("live-edits", "data.token")


def test_each_write_of_the_stack_or_of_a_tool_changes_an_objects_marker():
    def marker(written, *others, by=EDIT):
        own = {"manager": FIELD_MANAGER, "time": written, "fieldsV1": {"f:spec": {"f:a": {}}}}
        edits = ({"manager": by, "time": time, "fieldsV1": {"f:spec": {"f:b": {}}}} for time in others)
        return edit_marker({"metadata": {"uid": "u", "managedFields": [own, *edits]}})

    assert marker("01:00", "02:00", by="operator") == marker("01:00")
    assert len({marker("01:00"), marker("01:00", "02:00"), marker("01:00", "03:00"), marker("04:00", "03:00")}) == 4


WIDGET = Kind("example.com", "Widget", "v1")
WIDGETS = Ref.of(addons.crd(WIDGET))


def widget_crd(*fields, versions=("v1",)):
    crd = addons.crd(WIDGET, versions=versions)
    spec = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    for version in crd["spec"]["versions"]:
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return crd


def with_widgets(**settings):
    return {"kueue": {"manifests": [*addons.kueue(), widget_crd("size")], **settings}}


def edit_widgets(fake, *fields, **options):
    return fake.patch(WIDGETS, {"spec": {"versions": widget_crd(*fields, **options)["spec"]["versions"]}}, EDIT)


@pytest.fixture
def colour_in_use(fake, fake_stack):
    """Someone has added a field to the CRD, and a user's object has a value in it."""
    fake_stack.configure(with_widgets()).up().ok()
    edited = edit_widgets(fake, "size", "colour")
    fake.create(WIDGET.new("theirs", spec={"colour": "red"}))
    yield
    assert fake.get(WIDGETS)["spec"] == edited["spec"]


def test_a_crd_is_not_restored_while_an_object_needs_the_edit(colour_in_use, fake_stack):
    refreshed_up(fake_stack).refused("crd-breaking-change", "spec.colour")


def test_a_run_that_leaves_preflight_out_restores_nothing(colour_in_use, fake_stack):
    assert refreshed_up(fake_stack, target=[f"{kinds.CRD.key}/{WIDGETS.name}"]).ok().stdout == ""


def test_a_new_timeout_leaves_drift_alone(colour_in_use, fake, fake_stack):
    fake.patch(HOOKS, lenient_hooks(fake.get(HOOKS)), EDIT)

    text = fake_stack.configure(with_widgets(timeout=77)).up().ok().text

    assert "[drift]" in text and "1 field added: spec.colour" in text
    assert fake.get(HOOKS)["webhooks"][0]["failurePolicy"] == "Ignore"


def test_a_setting_that_rewrites_an_edited_crd_passes_its_checks(colour_in_use, fake_stack):
    fake_stack.configure(with_widgets(keepCrds=True)).up().refused("crd-breaking-change", "spec.colour")


def test_objects_are_moved_back_from_a_storage_version_that_was_added_by_hand(fake, fake_stack):
    fake_stack.configure(with_widgets()).up().ok()
    edit_widgets(fake, "size", versions=("v1", "v2"))
    theirs = fake.create(WIDGET.new("theirs", spec={"size": "large"}))

    refreshed_up(fake_stack).ok()

    assert fake.get(WIDGETS)["status"]["storedVersions"] == ["v1"]
    assert fake.get(Ref.of(theirs))["metadata"]["uid"] == theirs["metadata"]["uid"]
    assert_no_drift(fake, fake_stack)


def test_a_crd_that_serves_only_a_version_added_by_hand_is_not_recreated_over_its_objects(fake, fake_stack):
    fake_stack.configure(with_widgets()).up().ok()
    [old, new] = widget_crd("size", versions=("v1", "v2"))["spec"]["versions"]
    fake.patch(WIDGETS, {"spec": {"versions": [{**old, "served": False}, new]}}, EDIT)
    fake.create(WIDGET.new("theirs", spec={"size": "large"}))

    with no_writes(fake):
        refreshed_up(fake_stack).refused("crd-incompatible")


def test_the_defaults_that_kubectl_owns_in_an_adopted_crd_are_not_drift(fake, fake_stack):
    defaults = {"conversion": {"strategy": "None"}, "names": {"listKind": "WidgetList", "singular": "widget"}}
    fake.kubectl_apply([merge(widget_crd("size"), {"spec": defaults})])
    fake_stack.configure(with_widgets(adopt=True)).up().ok()

    assert fake_stack.refresh().ok().stdout == ""
    assert_no_drift(fake, fake_stack)


def test_restoring_amds_driver_under_gpu_pods_is_a_driver_rollout(fake, fake_stack):
    fake.add_node("amd-0", "amd")
    manifests = addons.amd(driver={"enable": True, "version": "6.4", "image": "r/x"})
    fake_stack.configure(amd_with(manifests)).up(allow=NO_KMM).ok()
    fake.patch(Ref.of(manifests[-1]), {"spec": {"driver": {"kernelModuleConfig": {"parameters": ["a=1"]}}}}, EDIT)
    trainer = Ref.of(fake.create(pod("trainer", nodeName="amd-0", resources={"limits": {"amd.com/gpu": "1"}})))

    with no_writes(fake):
        refreshed_up(fake_stack, allow=NO_KMM).refused("driver-rollout", str(trainer))


@pytest.mark.parametrize(
    ("ref", "metadata"),
    [
        (HOME, {"labels": {ENFORCE_LABEL: "privileged"}}),
        (HOME, {"labels": {"pod-security.kubernetes.io/audit": "restricted"}}),
        (QUEUE_CRD, {"annotations": {"helm.sh/resource-policy": "keep"}}),
    ],
)
def test_a_protection_that_was_added_by_hand_stays(fake, fake_stack, ref, metadata):
    fake_stack.configure(kueue_with("main")).up().ok()
    fake.patch(ref, {"metadata": metadata}, EDIT)

    assert fake_stack.refresh().ok().stdout == ""
    assert_no_drift(fake, fake_stack)


def test_a_namespace_that_an_earlier_release_left_without_a_digest_is_restored(fake, fake_stack):
    fake_stack.configure(kueue_with("main")).up().ok()
    fake.patch(HOME, {"metadata": {"annotations": {CONTENT_DIGEST: None}, "labels": {"team": "a"}}}, EDIT)

    refreshed_up(fake_stack).ok()

    assert "team" not in labels_of(fake.get(HOME))


def test_a_controller_that_writes_a_list_back_in_its_own_spelling_causes_no_drift(fake, fake_stack):
    def groups(**quota):
        return [{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [{"name": "cpu", **quota}]}]}]

    stack = kueue_with("main")
    stack["kueue"]["objects"][-1]["spec"]["resourceGroups"] = groups(nominalQuota=1000, note="")
    fake_stack.configure(stack).up().ok()

    fake.patch(QUEUE, {"spec": {"resourceGroups": groups(nominalQuota="1k", limits={})}}, "kueue")
    assert_no_drift(fake, fake_stack)

    fake.patch(QUEUE, {"spec": {"resourceGroups": groups(nominalQuota="2k")}}, "kueue")
    assert "[drift]" in fake_stack.up().ok().text


def entry(manager, fields):
    return {"manager": manager, "fieldsV1": fields}


def test_a_new_value_in_a_secrets_string_data_is_not_drift():
    def found(data, *others):
        fields = [entry(FIELD_MANAGER, {"f:stringData": {"f:password": {}}}), *others]
        live = kinds.SECRET.new("login", "default", metadata={"managedFields": fields}, data=data)
        return [edit.change.path for edit in edits(kinds.SECRET.new("login", stringData={"password": "new"}), live)]

    assert found({"password": "b2xk"}) == []
    assert found({"password": "b2xk"}, entry(EDIT, {"f:data": {"f:password": {}}})) == ["data.password"]
    assert found({}) == ["data"]


def test_an_edit_shows_neither_a_copy_of_a_secret_nor_a_variable_that_may_be_one():
    secret = "correct-horse-battery"
    spec = {"login": secret, "note": f"{'x' * 255}{secret}", "env": [{"name": "HF_AUTH", "value": "never-seen"}]}
    owners = [entry(FIELD_MANAGER, {"f:spec": {"f:login": {}}}), entry(EDIT, {"f:spec": {"f:note": {}, "f:env": {}}})]
    applied = WIDGET.new("w", spec={"login": SecretValue(secret)})
    live = WIDGET.new("w", metadata={"managedFields": owners}, spec=spec)

    shown = str([edit.lines() for edit in edits(applied, live)])

    assert "spec.note" in shown and "HF_AUTH" in shown and "correct" not in shown and "never-seen" not in shown


def test_a_finding_cuts_no_secret_in_two():
    secret, widget = "correct-horse-battery", WIDGET.new("w")
    found = [Edit(FieldChange("spec.note", None, "x" * length + secret), (EDIT,)) for length in range(250, 270)]

    [finding] = drift_findings([EditedObject(widget, widget, "a", found)], Secrets([secret]), restoring=True)

    assert "corr" not in finding.cause
