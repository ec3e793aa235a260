"""`repair` removes other people's software only when the user names it, and a waiver covers only its own add-on."""

import pytest

from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.objects import Kind, Ref
from tests.decisions.scenes import AN_HOUR, KUEUE, backed_up, lists, no_writes
from tests.fake import addons
from tests.support import objects

WIDGET = Kind("example.com", "Widget")
APP = objects.workload(kinds.DEPLOYMENT, "app", "team")
RELEASE = ("--target", "release/team/app")
POLICY = objects.webhooks("policy", "engine", "policy")


def hook(event="pre-delete"):
    job = objects.job("guard", "team")
    job["metadata"]["annotations"] = {releases.HOOK: event}
    return job


def test_a_third_partys_uninstall_needs_its_name_and_a_waiver_that_is_not_another_add_ons(fake):
    fake.helm_install([addons.crd(WIDGET), APP], "app", "team", status="uninstalling")
    theirs = Ref.of(fake.create(WIDGET.new("theirs")))
    fake.clock.sleep(AN_HOUR)

    with no_writes(fake):
        fake.cli("repair", "--yes", "--allow", "user-objects-at-risk").fails("--target release/team/app", code=3)
        fake.cli("repair", "--yes", *RELEASE, "--allow", "user-objects-at-risk:kueue").fails(str(theirs), code=3)
    fake.cli("repair", "--yes", *RELEASE, "--allow", "user-objects-at-risk").ok()

    assert theirs in backed_up(fake)
    assert not fake.all(kinds.CRD) and not fake.get(Ref.of(APP))


def test_a_waiver_for_one_csi_driver_does_not_cover_a_third_partys(fake):
    fake.helm_install([kinds.CSI_DRIVER.new("example.com", spec={})], "app", "team", status="uninstalling")
    fake.create(objects.volume("data", "example.com"))
    fake.clock.sleep(AN_HOUR)

    with no_writes(fake):
        fake.cli("repair", "--yes", *RELEASE, "--allow", "volumes-in-use:csi-nfs").refused("volumes-in-use")


def test_a_waiver_for_kueue_does_not_turn_off_a_third_partys_converter(fake):
    crd = addons.crd(WIDGET, versions=("v2", "v1"), converter=("gone", "lost"))
    fake.create(crd, WIDGET.new("old"))
    fake.patch(Ref.of(crd), {"spec": {"versions": addons.crd(WIDGET, versions=("v1", "v2"))["spec"]["versions"]}})

    with no_writes(fake):
        fake.cli("repair", "--yes", "--allow", "dead-conversion-webhook:kueue").refused("dead-conversion-webhook")
    fake.cli("repair", "--yes", "--allow", "dead-conversion-webhook").ok()


@pytest.mark.parametrize("chart", ["app", "kueue"])
def test_a_pre_delete_hook_that_refused_holds_after_helm_has_removed_its_job(fake, chart):
    fake.helm_install([APP], "app", "team", chart=chart, status="uninstalling", hooks=[hook()])
    fake.clock.sleep(AN_HOUR)

    with no_writes(fake):
        fake.cli("repair", "--yes").fails("may have refused on purpose", code=3)
    fake.cli("repair", "--yes", *RELEASE).ok()

    assert not fake.get(Ref.of(APP))


def test_a_hook_is_not_called_abandoned_while_the_records_cannot_be_read(fake):
    fake.helm_install([APP], "app", "team", status="pending-upgrade", hooks=[hook("pre-upgrade")])
    fake.create(hook("pre-upgrade"))
    fake.clock.sleep(AN_HOUR)
    fake.fail("403", when=lists("secrets"), for_good=True)

    with no_writes(fake):
        assert "No release waits" not in fake.cli("repair", "--yes", "--target", "job/team/guard").fails(code=1).text


def behind_a_replica_set(fake):
    backend = objects.workload(kinds.REPLICA_SET, "engine", "policy")
    backend["spec"]["replicas"] = 0
    fake.kubectl_apply([addons.service("engine", "policy", "engine"), backend, POLICY])
    fake.clock.sleep(AN_HOUR)
    fake.cli("doctor").refused("dead-webhook", "ReplicaSet policy/engine is scaled to zero")


def behind_a_service_alone(fake):
    fake.kubectl_apply([addons.service("engine", "policy", "engine"), POLICY])
    fake.clock.sleep(AN_HOUR)


def seconds_old(fake):
    fake.create(POLICY)


def of_a_living_release(fake):
    fake.helm_install([POLICY], "policy", "policy")
    fake.clock.sleep(AN_HOUR)


def beside_a_workload(fake):
    fake.kubectl_apply([objects.workload(kinds.DEPLOYMENT, "engine", "policy"), POLICY])
    fake.clock.sleep(AN_HOUR)


@pytest.mark.parametrize(
    "state", [behind_a_replica_set, behind_a_service_alone, seconds_old, of_a_living_release, beside_a_workload]
)
def test_a_third_partys_webhook_that_may_come_back_stays(fake, state):
    state(fake)

    with no_writes(fake):
        assert fake.cli("repair", "--yes", "-o", "json").json["steps"] == []


@pytest.mark.parametrize(("age", "flags"), [(AN_HOUR, ()), (0, ("--target", "service/policy/engine"))])
def test_it_goes_once_it_is_long_dead_or_named(fake, age, flags):
    fake.create(POLICY)
    fake.clock.sleep(age)

    fake.cli("repair", "--yes", *flags).ok()

    assert Ref.of(POLICY) in backed_up(fake) and not fake.get(Ref.of(POLICY))


@pytest.mark.parametrize(("age", "flags"), [(AN_HOUR, ()), (0, ("--target", "service/monitoring/adapter"))])
def test_a_third_partys_new_apiservice_stays_until_it_is_long_dead_or_named(fake, age, flags):
    api = Ref.of(fake.create(objects.api_service("metrics.example.com", "adapter", "monitoring")))
    with no_writes(fake):
        fake.cli("repair", "--yes").fails("--target service/monitoring/adapter", code=3)

    fake.clock.sleep(age)
    fake.cli("repair", "--yes", *flags).ok()

    assert not fake.get(api)


@pytest.mark.parametrize("release", ["app", "kueue"])
def test_a_lost_releases_role_stays_while_people_hold_it_through_edit(fake, release):
    label = {"rbac.authorization.k8s.io/aggregate-to-edit": "true"}
    member = kinds.CLUSTER_ROLE.new("widgets-edit", metadata={"labels": label})
    fake.helm_install([member, kinds.CLUSTER_ROLE.new("unused")], release, "team", status=None)
    edit = kinds.CLUSTER_ROLE.new("edit", aggregationRule={"clusterRoleSelectors": [{"matchLabels": label}]})
    grant = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [{"kind": "Group", "name": "people"}]}
    fake.create(edit, kinds.ROLE_BINDING.new("people", "default", **grant))

    fake.cli("repair", "--yes")
    assert bool(fake.get(kinds.CLUSTER_ROLE.named("unused"))) == (release == "app")
    fake.cli("repair", "--yes", "--target", f"release/team/{release}").ok()

    assert [Ref.of(role).name for role in fake.all(kinds.CLUSTER_ROLE)] == ["edit", "widgets-edit"]


def test_the_catalogs_own_dead_webhooks_need_no_name(fake):
    fake.helm_install(addons.kueue(), "kueue", "kueue-system")
    fake.delete(KUEUE)

    fake.cli("repair", "--yes")

    assert not any(map(fake.all, kinds.WEBHOOKS))


def test_a_service_name_that_ends_like_kueues_does_not_make_a_webhook_kueues(fake):
    backend = ("acme-policy-for-kueue-webhook-service", "default")
    fake.create(addons.webhooks(kinds.VALIDATING_WEBHOOKS, "policy", backend, ("apps", ["statefulsets"])))

    with no_writes(fake):
        fake.cli("repair", "--yes").fails("--target service/default/acme-policy")


def test_a_crashing_daemon_set_is_to_be_deleted_as_it_cannot_be_abandoned(fake):
    daemons = addons.workload(kinds.DAEMON_SET, "agent", "default", {"name": "agent", "image": "example.com/agent"})
    hooks = addons.webhooks(kinds.VALIDATING_WEBHOOKS, "policy", ("agent", "default"), ("apps", ["statefulsets"]))
    fake.create(daemons, addons.service("agent", "default", "agent"), hooks)
    fake.break_pods(Ref.of(daemons))

    assert "--abandon" not in fake.cli("doctor").fails("delete DaemonSet default/agent").text


def test_a_known_subchart_does_not_make_a_lost_release_known(fake):
    charts = ("acme-1.0.0", "node-feature-discovery-0.17.0")
    roles = [kinds.CLUSTER_ROLE.new(chart, metadata={"labels": {"helm.sh/chart": chart}}) for chart in charts]
    fake.helm_install(roles, "acme", "team", status=None)

    with no_writes(fake):
        fake.cli("repair", "--yes").fails("--target release/team/acme", code=3)
