"""These hangs were reported against KubeRay, NVIDIA's DRA driver and its network operator. Waiting ends none."""

import re
import shlex

import pytest

from gpu_lifecycle.catalog.dra_driver import DOMAIN_KEY
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, labels_of, name_of, uid_of
from tests.decisions.operator_scenes import FINALIZER, OPERATOR, TEAM, WIDGET, operator, resource, running
from tests.decisions.scenes import AN_HOUR, backed_up, lists, no_writes
from tests.fake import addons
from tests.support import objects
from tests.support.admin import blockers, findings, steps

RAY_CLUSTER, REDIS = Kind("ray.io", "RayCluster", "v1"), "ray.io/gcs-ft-redis-cleanup-finalizer"
DOMAIN = Kind("resource.nvidia.com", "ComputeDomain", "v1beta1")
TEMPLATE = Kind("resource.k8s.io", "ResourceClaimTemplate", "v1")
POLICY = Kind("mellanox.com", "NicClusterPolicy", "v1alpha1")
WAIT = "network.nvidia.com/operator.mofed.wait"
FORMER = ("--target", "namespace/former")
REFUSED = "is forbidden: unable to create new content in namespace team because it is being terminated"


def doctor(fake):
    return fake.cli("doctor", "-o", "json")


def repair(fake, *flags):
    return fake.cli("repair", "--yes", "-o", "json", *flags)


def ray_cluster(fake, **spec):
    fake.kubectl_apply([addons.crd(RAY_CLUSTER, "Namespaced"), *operator(RAY_CLUSTER)])
    return resource(fake, RAY_CLUSTER, REDIS, spec=spec)


@pytest.mark.parametrize("storage", ["", "shared-7"])
def test_a_ray_cluster_in_a_terminating_namespace_gets_a_way_on_that_works(fake, storage):
    cluster = ray_cluster(fake, gcsFaultToleranceOptions={"externalStorageNamespace": storage})
    fake.delete(TEAM)

    with no_writes(fake):
        (finding,) = findings(repair(fake, "--target", f"finalizer/{REDIS}").fails(code=3))

    assert (finding["id"], finding["holds"]) == ("cleanup-refused", [TEAM.to_json()])
    assert f"storage namespace {storage or uid_of(fake.get(cluster))} in" in finding["fix"]
    assert shlex.split(re.search("`(.*)`", finding["fix"])[1]) == [
        *("kubectl", "-n", "team", "patch", "raycluster.v1.ray.io/first"),
        *("--type=merge", "-p", '{"metadata":{"finalizers":[]}}'),
    ]


def test_a_ray_cluster_that_is_deleted_alone_is_left_to_its_controller(fake):
    fake.delete(ray_cluster(fake))

    assert findings(doctor(fake)) == []


def test_a_ray_cluster_whose_controller_is_gone_too_is_stripped(fake):
    cluster = ray_cluster(fake)
    fake.delete(OPERATOR, TEAM)
    fake.clock.sleep(AN_HOUR)

    assert steps(repair(fake).ok()) == [f"strip {cluster}"] and not fake.get(TEAM)


@pytest.mark.parametrize(
    ("line", "age", "expected"),
    [
        (f'{{"name":"first","error":"jobs.batch \\"first-wipe\\" {REFUSED}"}}', AN_HOUR, ["cleanup-refused"]),
        (f'jobs.batch "first-wipe" {REFUSED}', 0, []),
        (f'Server rejected event: events "first.17a" {REFUSED}', AN_HOUR, ["stuck-finalizer"]),
        (f'jobs.batch "second-wipe" {REFUSED}', AN_HOUR, ["stuck-finalizer"]),
        (f'jobs.batch "first-wipe" {REFUSED}'.replace("team", "team-b"), AN_HOUR, ["stuck-finalizer"]),
    ],
)
def test_any_controllers_log_shows_the_same_hang(fake, monkeypatch, line, age, expected):
    monkeypatch.setattr(Cluster, "log", lambda *_, **__: f"starting\n{line}\n")
    fake.kubectl_apply([addons.crd(WIDGET, "Namespaced"), *operator()])
    resource(fake)
    fake.delete(TEAM)
    fake.clock.sleep(age)

    result = doctor(fake)

    (finding,) = findings(result)
    assert blockers(result) == expected and FINALIZER in finding["chain"][1]
    assert any(line in each for each in finding["evidence"]) == (expected == ["cleanup-refused"])


def compute_domain(fake, home="former", **container):
    """Returns it, and what a driver in `home` made for it. The driver now runs elsewhere."""
    driver = operator(DOMAIN, command=["compute-domain-controller"], **container)
    fake.kubectl_apply([addons.crd(DOMAIN, "Namespaced"), *driver])
    domain = resource(fake, DOMAIN, DOMAIN_KEY)
    return domain, companions(fake, "first", home, uid_of(fake.get(domain)))


def companions(fake, name, namespace, uid):
    made = [running(name, namespace, kinds.DAEMON_SET), TEMPLATE.new(name, namespace)]
    for obj in made:
        obj["metadata"] |= {"finalizers": [DOMAIN_KEY], "labels": {DOMAIN_KEY: uid, f"{DOMAIN_KEY}Target": "Daemon"}}
    fake.kubectl_apply(made)
    return set(map(Ref.of, made))


def test_a_compute_domains_daemons_in_the_former_namespace_go_once_it_is_named(fake):
    domain, made = compute_domain(fake)
    in_use = companions(fake, "second", "former", uid_of(fake.get(resource(fake, DOMAIN, DOMAIN_KEY, "second"))))
    assert blockers(doctor(fake)) == []
    fake.delete(domain)
    fake.clock.sleep(AN_HOUR)
    with no_writes(fake):
        refused = repair(fake).fails("ADDITIONAL_NAMESPACES", " ".join(FORMER), code=3)
    assert blockers(refused) == ["stranded-operand"] and not findings(refused, "stuck-finalizer")

    repair(fake, *FORMER).ok()

    assert made <= backed_up(fake) and not any(map(fake.get, made)) and all(map(fake.get, in_use))
    assert domain not in {write.ref for write in fake.writes()}


def test_they_also_hold_the_former_namespace_once_their_compute_domain_is_gone(fake):
    domain, _ = compute_domain(fake)
    fake.patch(domain, {"metadata": {"finalizers": None}})
    fake.delete(domain, kinds.NAMESPACE.named("former"))
    assert "ADDITIONAL_NAMESPACES" not in doctor(fake).fails("stranded-operand", code=3).text

    repair(fake, *FORMER).ok()

    assert not fake.get(kinds.NAMESPACE.named("former"))


@pytest.mark.parametrize(
    "options", [{"home": OPERATOR.namespace}, {"env": [{"name": "ADDITIONAL_NAMESPACES", "value": "old, former"}]}]
)
def test_daemons_that_the_driver_reaches_are_left_to_it(fake, options):
    fake.delete(compute_domain(fake, **options)[0])

    with no_writes(fake):
        assert blockers(repair(fake, *FORMER, "--target", f"namespace/{OPERATOR.namespace}")) == []


def test_with_no_driver_left_the_daemons_go_with_their_compute_domain(fake):
    domain, made = compute_domain(fake)
    fake.delete(OPERATOR, domain)

    repair(fake).ok()

    assert not any(map(fake.get, (domain, *made)))


def waiting_nodes(fake, **placement):
    for node in fake.all(kinds.NODE):
        fake.patch(Ref.of(node), {"metadata": {"labels": {WAIT: "true"}}}, "manager")
    placement = placement or {"nodeSelector": {WAIT: "false"}}
    return Ref.of(fake.create(objects.workload(kinds.DAEMON_SET, "sriov", **placement)))


def requiring(**term):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": WAIT, **term}]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def wait_labels(fake):
    return {name_of(node): labels_of(node).get(WAIT) for node in fake.all(kinds.NODE)}


def test_a_leftover_wait_label_is_opened_and_the_daemon_set_runs(fake):
    daemons = waiting_nodes(fake)
    result = doctor(fake)
    (finding,) = findings(result)
    assert finding["summary"] == f"{WAIT}=true keeps 1 DaemonSet off 2 nodes" and blockers(result) == ["node-residue"]
    assert result.json["steps"][0]["command"].endswith(f"label node/cpu-0 --overwrite {WAIT}=false")

    repair(fake).ok()

    assert fake.get(daemons)["status"]["numberReady"] == 2 and set(map(Ref.of, fake.all(kinds.NODE))) <= backed_up(fake)
    with no_writes(fake):
        repair(fake, "--only", "node-residue").ok()


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        (requiring(operator="NotIn", values=["true"]), {"cpu-0": "false", "gpu-0": "false"}),
        (requiring(operator="DoesNotExist"), {"cpu-0": None, "gpu-0": None}),
        ({"nodeSelector": {WAIT: "false", "kubernetes.io/hostname": "gpu-0"}}, {"cpu-0": "true", "gpu-0": "false"}),
        ({"nodeSelector": {WAIT: "true"}}, {"cpu-0": "true", "gpu-0": "true"}),
    ],
)
def test_the_label_changes_only_as_far_as_a_daemon_set_needs(fake, placement, expected):
    waiting_nodes(fake, **placement)

    repair(fake).ok()

    assert wait_labels(fake) == expected


@pytest.mark.parametrize(
    ("runs", "has_policy", "advice"),
    [(True, True, ""), (True, False, f"--overwrite {WAIT}=false"), (False, True, "or delete NicClusterPolicy")],
)
def test_the_label_stays_while_an_operator_or_a_policy_does(fake, runs, has_policy, advice):
    waiting_nodes(fake)
    controller = operator(POLICY, env=[{"name": "STATE_MANIFEST_BASE_DIR", "value": "/manifests"}])
    fake.kubectl_apply([addons.crd(POLICY), *controller * runs, *[POLICY.new("nic-cluster-policy")] * has_policy])

    with no_writes(fake):
        found = findings(repair(fake), "node-residue")

    assert [advice in each["fix"] for each in found] == [True] * bool(advice)


def test_the_label_stays_while_the_policies_cannot_be_read(fake):
    waiting_nodes(fake)
    fake.create(addons.crd(POLICY))
    fake.fail("403", when=lists("nicclusterpolicies"), for_good=True)

    with no_writes(fake):
        repair(fake).fails("Some reads failed", code=1)
