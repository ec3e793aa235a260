"""A guard that Pulumi deletes acts only if the run is a whole teardown."""

import pytest

from gpu_components.providers.run import is_limited
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of
from gpu_lifecycle.model.ownership import INSTALL_LABEL
from tests.decisions.scenes import KUEUE, admit, gpu_pod, kueue_with, no_writes
from tests.fake import addons
from tests.fake.programs import GPU_NODE
from tests.support.objects import CLUSTER_QUEUE, cluster_queue, volume

GUARDS = [
    *(
        f"{guard}::{name}"
        for guard in ("FinalizerDrain", "InUseCheck", "WebhookReaper", "ResidueCheck")
        for name in ("kueue", "nvidia")
    ),
    *("TeardownGate::gate", "Readiness::readiness", "StackLease::lease"),
]
CONTAINERS = ["Namespace::kueue-system", kinds.CRD.named("clusterqueues.kueue.x-k8s.io").key]


@pytest.fixture
def installed(fake, fake_stack):
    """Returns the cluster as it was before. One of the labels that NVIDIA's operator sets was there already."""
    fake.patch(kinds.NODE.named(GPU_NODE), {"metadata": {"labels": {"nvidia.com/gpu.deploy.driver": "true"}}})
    before = fake.inventory()
    fake_stack.configure({**addons.all_four(), **kueue_with("first", "second")}).up().ok()
    return before


@pytest.mark.parametrize("name", [*GUARDS, *CONTAINERS])
@pytest.mark.parametrize("is_targeted", [False, True], ids=["replace", "target-replace"])
def test_a_replacement_changes_nothing_and_loses_no_record(fake, fake_stack, installed, name, is_targeted):
    running = fake.inventory()

    assert "replace" in fake_stack.up(replace=[name], target=[name] * is_targeted).ok().stdout

    assert fake.inventory() == running
    fake_stack.destroy().ok()
    assert fake.inventory() == installed


@pytest.mark.parametrize("name", [*GUARDS, *CONTAINERS, CLUSTER_QUEUE.named("first").key])
def test_a_rename_with_no_alias_changes_nothing(fake, fake_stack, installed, name):
    running = fake.inventory()
    fake_stack.rename(name, "earlier")

    assert "delete" in fake_stack.up().ok().stdout

    assert fake.inventory() == running


def test_replacing_preflight_is_refused(fake, fake_stack, installed):
    with no_writes(fake):
        fake_stack.up(replace=["Preflight::preflight"]).refused("foreign-owner")


def test_a_targeted_destroy_of_one_queue_spares_the_other_and_the_controller(fake, fake_stack):
    fake_stack.configure(kueue_with("first", "second")).up().ok()
    fake.patch(admit(fake, "second"), {"status": {"admission": None}})
    start = len(fake.writes())

    fake_stack.destroy(target=[CLUSTER_QUEUE.named("first").key]).ok()

    assert [(write.verb, write.ref) for write in fake.writes()[start:]] == [("delete", CLUSTER_QUEUE.named("first"))]


@pytest.mark.parametrize("name", ["TeardownGate::gate", "FinalizerDrain::kueue"])
def test_a_targeted_guard_does_not_stop_a_dead_controller(fake, fake_stack, installed, name):
    fake_stack.configure(kueue_with("first")).up().ok()
    fake.break_pods(KUEUE, "ImagePullBackOff")

    with no_writes(fake):
        fake_stack.destroy(target=[name]).ok()


def test_a_targeted_destroy_of_a_whole_install_cleans_up_after_it(fake, fake_stack, installed):
    fake_stack.destroy(target=["ResidueCheck::nvidia"]).ok()

    assert "nvidia.com/gpu.present" not in labels_of(fake.get(kinds.NODE.named(GPU_NODE)))
    assert fake.get(KUEUE) and len(fake.all(CLUSTER_QUEUE)) == 2


@pytest.mark.parametrize("gone", ["TeardownGate::gate", "FinalizerDrain::{}"])
@pytest.mark.parametrize(("install", "finding"), [("csi-nfs", "volumes-in-use"), ("nvidia", "workloads-running")])
def test_a_targeted_destroy_checks_though_an_earlier_one_took_the_gate(
    fake, fake_stack, installed, gone, install, finding
):
    fake_stack.destroy(target=[gone.format(install)]).ok()
    if install == "nvidia":
        gpu_pod(fake)
    else:
        fake.create(volume("data", "nfs.csi.k8s.io"))

    def its_objects():
        return {ref for ref, (_, _, labels, *_) in fake.inventory().items() if labels.get(INSTALL_LABEL) == install}

    before = its_objects()
    fake_stack.destroy(target=[f"ResidueCheck::{install}"]).refused(finding)

    assert its_objects() == before != set()


@pytest.mark.parametrize("hold", [lambda fake: fake.create(cluster_queue("t", "plain")), lambda f: admit(f, "first")])
def test_a_whole_destroy_drains_though_a_targeted_one_took_the_drain(fake, fake_stack, hold):
    fake_stack.configure(kueue_with("first", "second")).up().ok()
    fake_stack.destroy(target=[CLUSTER_QUEUE.named("second").key]).ok()
    hold(fake)

    with no_writes(fake):
        fake_stack.destroy().fails("blocker [")
    fake_stack.destroy(allow="user-objects-at-risk,workloads-running").ok()

    assert fake.all(kinds.CRD) == []


def test_a_stolen_lease_stops_a_destroy_that_has_no_gate(fake, fake_stack):
    fake_stack.configure(kueue_with("first")).up().ok()
    fake_stack.destroy(target=["TeardownGate::gate"]).ok()
    (lease,) = fake.all(kinds.LEASE, "kube-system")
    fake.patch(Ref.of(lease), {"spec": {"holderIdentity": "another state"}})

    with no_writes(fake):
        fake_stack.destroy().refused("foreign-owner")


@pytest.mark.parametrize(
    ("line", "variables", "expected"),
    [
        ("destroy --yes --stack test -f --target-dependents", {"PULUMI_OPTION_EXCLUDE_PROTECTED": "false"}, False),
        ("up --replace urn -stest -r=true --exclude-protected=false", {}, False),
        *((f"destroy {flag}", {}, True) for flag in ("--target=a", "-t a", "-yrt a", "-xa", "--exclude-protected")),
        ("up --target-replace urn", {}, True),
        ("destroy", {"PULUMI_OPTION_TARGET": "urn"}, True),
        (None, {}, True),
    ],
)
def test_a_run_is_whole_only_if_its_command_line_shows_that(line, variables, expected):
    assert is_limited(line and line.split(), variables) is expected
