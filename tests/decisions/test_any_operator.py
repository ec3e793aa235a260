"""`repair` frees what any operator has left stuck once its controller is gone, and asks where that is unproven."""

import pytest

from gpu_lifecycle.charts.manifests import parse_objects
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, finalizers_of
from tests.decisions.operator_scenes import (
    CRD,
    FINALIZER,
    OPERATOR,
    TEAM,
    WIDGET,
    account,
    binding,
    operator,
    resource,
    role,
    running,
)
from tests.decisions.scenes import AN_HOUR, backed_up, lists, no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.support import objects
from tests.support.admin import blockers, findings, steps
from tests.support.sources import render_path

NAMED = ("--target", f"finalizer/{FINALIZER}")
ADMINS = role("cluster-admin", "*", verbs=["*"])


@pytest.fixture
def widget(fake):
    fake.kubectl_apply([addons.crd(WIDGET, "Namespaced"), *operator()])
    return resource(fake)


def wedge(fake, *deleted):
    fake.delete(*deleted)
    fake.clock.sleep(AN_HOUR)


def repair(fake, *flags):
    return fake.cli("repair", "--yes", "-o", "json", *flags)


@pytest.mark.parametrize(("holder", "finding_id"), [(CRD, "stuck-crd"), (TEAM, "stuck-finalizer")])
def test_what_a_gone_controller_holds_is_freed_after_a_backup(fake, widget, holder, finding_id):
    wedge(fake, OPERATOR, holder)
    with no_writes(fake):
        assert blockers(fake.cli("doctor", "-o", "json")) == [finding_id]

    result = repair(fake).ok()

    assert steps(result) == [f"strip {widget}"] and widget in backed_up(fake) and not fake.get(holder)
    assert findings(result, "cleanup-skipped")[0]["objects"] == [widget.to_json()]


def test_dead_webhooks_apiservice_converter_and_crd_of_one_operator_are_all_freed(fake):
    backend = ("hooks", OPERATOR.namespace)
    hooks = addons.webhooks(kinds.VALIDATING_WEBHOOKS, "widgets", backend, (WIDGET.group, ["widgets"]))
    api = objects.api_service("metrics.example.org", *backend)
    crd = addons.crd(WIDGET, "Namespaced", ("v2", "v1"), backend)
    fake.kubectl_apply([crd, *operator(), addons.service(*backend, OPERATOR.name), hooks, api])
    widget = resource(fake)
    fake.patch(CRD, {"spec": {"versions": addons.crd(WIDGET, versions=("v1", "v2"))["spec"]["versions"]}})
    fake.patch(CRD, {"status": {"storedVersions": ["v1", "v2"]}})
    wedge(fake, kinds.NAMESPACE.named(OPERATOR.namespace), CRD)
    assert {"dead-apiservice", "dead-conversion-webhook", "dead-webhook"} <= set(
        blockers(fake.cli("doctor", "-o", "json"))
    )

    repair(fake).ok()

    gone = {CRD, widget, Ref.of(hooks), Ref.of(api)}
    assert gone <= backed_up(fake) and not any(map(fake.get, gone))
    assert findings(fake.cli("doctor", "-o", "json")) == []


@pytest.mark.parametrize(("more", "is_deleted"), [((), True), (("orphan",), False)])
def test_operands_go_before_their_owners_crd_unless_they_are_to_be_orphaned(fake, widget, more, is_deleted):
    operand = running("server", TEAM.name)
    operand["metadata"]["ownerReferences"] = [owner_reference(fake.get(widget))]
    bystander = Ref.of(fake.create(operand, running("web", TEAM.name)))
    fake.patch(widget, {"metadata": {"finalizers": [FINALIZER, *more]}})
    wedge(fake, OPERATOR, CRD)

    assert (f"delete {Ref.of(operand)}" in steps(repair(fake))) == is_deleted
    assert fake.get(bystander)


def test_only_a_finalizer_of_the_crds_group_goes_and_only_from_what_is_being_deleted(fake, widget):
    others = ["example.org/audit", "sub.example.com/audit", "notexample.com/audit"]
    fake.patch(widget, {"metadata": {"finalizers": [FINALIZER, *others]}})
    living = resource(fake, name="living")
    wedge(fake, OPERATOR, widget)

    repair(fake, *(word for name in others for word in ("--target", f"finalizer/{name}"))).fails(code=3)

    assert finalizers_of(fake.get(widget)) == others and finalizers_of(fake.get(living)) == [FINALIZER]


def test_an_unlisted_finalizer_in_a_built_in_add_ons_group_stays(fake):
    fake.create(addons.crd(objects.TOPOLOGY, "Namespaced"))
    wedge(fake, resource(fake, objects.TOPOLOGY, "kueue.x-k8s.io/someone-elses"))

    with no_writes(fake):
        repair(fake, "--target", "finalizer/kueue.x-k8s.io/someone-elses").fails("never removes it", code=3)


def it_runs(fake):
    pass


def it_restarts(fake):
    fake.break_pods(OPERATOR, "ContainerCreating")


def it_is_scaled_to_zero(fake):
    fake.patch(OPERATOR, {"spec": {"replicas": 0}})


def it_holds_its_lease_from_outside(fake):
    fake.delete(OPERATOR)
    held = {"holderIdentity": "laptop_1", "renewTime": fake.clock.stamp(), "leaseDurationSeconds": 2 * AN_HOUR}
    fake.create(kinds.LEASE.new(f"1a2b3c.{WIDGET.group}", "default", spec=held))


def its_converter_answers(fake):
    fake.delete(kinds.CLUSTER_ROLE_BINDING.named(OPERATOR.name))
    fake.create(addons.service("hooks", OPERATOR.namespace, OPERATOR.name))
    conversion = addons.crd(WIDGET, converter=("hooks", OPERATOR.namespace))["spec"]["conversion"]
    fake.patch(CRD, {"spec": {"conversion": conversion}})


@pytest.mark.parametrize(
    "state", [it_runs, it_restarts, it_is_scaled_to_zero, it_holds_its_lease_from_outside, its_converter_answers]
)
def test_no_name_strips_beside_a_controller_that_can_come_back(fake, widget, state):
    state(fake)
    wedge(fake, widget)

    with no_writes(fake):
        assert blockers(repair(fake, *NAMED)) == ["stuck-finalizer"]


def test_a_crashing_controller_is_stopped_first_once_it_is_abandoned(fake, widget):
    fake.break_pods(OPERATOR)
    wedge(fake, widget)
    with no_writes(fake):
        repair(fake).fails(f"--abandon {OPERATOR.namespace}", code=3)

    assert steps(repair(fake, "--abandon", OPERATOR.namespace).ok()) == [f"stop {OPERATOR}", f"strip {widget}"]


def granted(*objects_, subject=None, role_name="", namespace=""):
    return [*objects_, binding("other", subject or account("other", "default"), role_name, namespace)]


DOUBTS = {
    "an administrator's workload": granted(ADMINS, running("other", "default"), role_name="cluster-admin"),
    "a workload that may edit": granted(role("edit"), running("other", "default"), role_name="edit", namespace="team"),
    "a scheduler": granted(role("other", resources=["widgets/finalizers"]), running("other", "default")),
    "a copy for another namespace": granted(role("other"), running("other", "default"), namespace="default"),
    "a node agent": granted(role("other"), running("other", "default", kinds.DAEMON_SET)),
    "a bare pod": granted(role("other"), objects.pod("other", serviceAccountName="other")),
    "a managed control plane": granted(role("other"), subject={"kind": "User", "name": "cloud:widgets"}),
    "every pod": granted(
        ADMINS, subject={"kind": "Group", "name": "system:serviceaccounts"}, role_name="cluster-admin"
    ),
}
NO_DOUBTS = {
    "administrators": granted(ADMINS, subject={"kind": "Group", "name": "system:masters"}, role_name="cluster-admin"),
    "a reader": granted(role("other", verbs=["get", "list", "watch"]), running("other", "default")),
    "another kind's operator": granted(role("other", resources=["gadgets"]), running("other", "default")),
    "another team's administrator": granted(
        ADMINS, running("other", "default"), role_name="cluster-admin", namespace="default"
    ),
    "Kueue": granted(role("other"), *addons.kueue(), subject=account("kueue-controller-manager", "kueue-system")),
}


@pytest.mark.parametrize("holder", DOUBTS)
def test_whoever_else_may_update_the_kind_makes_the_strip_need_its_name(fake, widget, holder):
    fake.kubectl_apply(DOUBTS[holder])
    wedge(fake, OPERATOR, widget)
    with no_writes(fake):
        repair(fake).fails("has permission to update them", " ".join(NAMED), code=3)

    assert steps(repair(fake, *NAMED).ok()) == [f"strip {widget}"]


@pytest.mark.parametrize("holder", NO_DOUBTS)
def test_those_who_cannot_be_its_controller_do_not_count(fake, widget, holder):
    fake.kubectl_apply(NO_DOUBTS[holder])
    wedge(fake, OPERATOR, widget)

    assert steps(repair(fake).ok()) == [f"strip {widget}"]


def test_a_new_deletion_needs_the_name(fake, widget):
    fake.delete(OPERATOR, CRD)
    with no_writes(fake):
        repair(fake).fails("about to come back", code=3)

    repair(fake, *NAMED).ok()

    assert not fake.get(CRD)


@pytest.mark.parametrize(
    ("status", "deleted", "doubt"),
    [
        ("deployed", OPERATOR, "Helm release widgets/acme may bring"),
        (None, kinds.CLUSTER_ROLE_BINDING.named(OPERATOR.name), f"{OPERATOR} came with the CRD"),
    ],
)
def test_a_release_that_is_partly_there_needs_the_name(fake, status, deleted, doubt):
    fake.helm_install([addons.crd(WIDGET, "Namespaced"), *operator()], "acme", OPERATOR.namespace, status=status)
    wedge(fake, deleted, resource(fake))

    with no_writes(fake):
        repair(fake, "--only", "stuck-finalizer").fails(doubt, code=3)


def test_a_held_lease_of_a_shorter_domain_needs_the_name(fake):
    kind = Kind("apps.example.com", "Widget", "v1")
    held = {"holderIdentity": "laptop_1", "renewTime": fake.clock.stamp(), "leaseDurationSeconds": 2 * AN_HOUR}
    fake.create(addons.crd(kind, "Namespaced"), kinds.LEASE.new("1a2b3c.example.com", "default", spec=held))
    wedge(fake, resource(fake, kind, "apps.example.com/cleanup"))

    with no_writes(fake):
        repair(fake).fails("1a2b3c.example.com is held", code=3)


@pytest.mark.parametrize(
    "plural",
    ["clusterroles", "clusterrolebindings", "roles", "rolebindings", "deployments", "cronjobs", "leases", "pods"],
)
def test_a_failed_read_strips_nothing_whatever_is_named(fake, widget, plural):
    wedge(fake, OPERATOR, widget)
    fake.fail("403", when=lists(plural), for_good=True)

    with no_writes(fake):
        result = repair(fake, *NAMED).fails(code=3)

    assert [each["id"] for each in findings(result)] == ["stuck-finalizer", "unchecked"]


def controllers_of(render, namespace):
    """The workloads and RBAC of a published chart. Its CRDs would take seconds to parse."""
    parts = render_path(render).read_text().split("\n---\n")
    text = "\n---\n".join(part for part in parts if "\nkind: CustomResourceDefinition" not in part)
    wanted = [item.obj for item in parse_objects(text, render, rendered=True)]
    wanted = [obj for obj in wanted if Kind.of(obj) in (*kinds.RBAC, kinds.DEPLOYMENT)]
    for obj in (obj for obj in wanted if Kind.of(obj) not in kinds.CLUSTER_SCOPED):
        obj["metadata"].setdefault("namespace", namespace)
    return wanted


def test_kuberay_is_told_from_kueue_by_their_published_roles(fake):
    kind, home = Kind("ray.io", "RayJob", "v1"), "kuberay-operator"
    charts = [*controllers_of("kuberay-operator/v1.7.0", home), *controllers_of("kueue/v0.19.2", "kueue-system")]
    fake.kubectl_apply([addons.crd(kind, "Namespaced"), *charts])
    job = resource(fake, kind, "ray.io/rayjob-finalizer")
    wedge(fake, job)
    with no_writes(fake):
        repair(fake).fails(f"Deployment {home}/{home} is running", code=3)

    fake.delete(kinds.DEPLOYMENT.named(home, home))

    assert steps(repair(fake).ok()) == [f"strip {job}"]
