"""What is left once add-ons have come and gone: the cluster as it was, but for what others added meanwhile."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from tests.decisions.nvidia_scenes import NODE, label
from tests.decisions.playable import rendered
from tests.decisions.scenes import KUEUE, gpu_pod
from tests.fake import addons
from tests.lifecycle.test_every_render import STACKS
from tests.support import objects
from tests.support.sources import CURRENT, sample

MIG = "nvidia.com/mig.config"


def test_dropping_one_addon_and_then_all(fake, fake_stack):
    before, whole = fake.inventory(), {name: rendered(name) for name in CURRENT}
    others = {name: addon for name, addon in whole.items() if name != "nvidia"}
    fake_stack.configure(others).up().ok()
    without_nvidia = fake.inventory()

    fake_stack.configure(whole).up().ok()
    assert fake.get(kinds.DAEMON_SET.named("nvidia-driver-daemonset", "gpu-operator"))
    fake_stack.configure(others).up().ok()
    assert fake.inventory() == without_nvidia

    fake_stack.configure({}).up().ok()
    assert fake.inventory() == before
    assert fake_stack.up().ok().stdout == ""
    fake_stack.destroy().ok()


def test_the_oldest_nvidia_and_the_newest_kueue_leave_nothing(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure({addon: rendered(addon, render) for addon, render in STACKS[0].items()}).up().ok()
    assert fake_stack.up().ok().stdout == ""
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_destroy_and_up_five_times_over(fake, fake_stack):
    """A ClusterRole that Kubernetes' own aggregation writes again shows only on the real control plane."""
    before = fake.inventory()
    fake_stack.configure({"kueue": addons.kueue()})
    for _ in range(5):
        fake_stack.up().ok()
        assert fake.get(KUEUE)
        fake_stack.destroy().ok()
        assert fake.inventory() == before


def test_only_the_node_labels_that_the_stack_added_go(fake, fake_stack):
    second = fake.add_node("gpu-1", "nvidia")
    users_own = {
        MIG: "all-1g.10gb",
        "amd.com/team": "vision",
        "nvidia.com/gpu.deploy.device-plugin": "false",
        "feature.node.kubernetes.io/hand-made": "true",
    }
    label(fake, NODE, users_own, "someone")
    before = fake.inventory()
    fake_stack.configure({"nvidia": rendered("nvidia", "nvidia-gpu-operator/v26.3.3")}).up().ok()
    assert labels_of(fake.get(second))[MIG] == "all-disabled"
    label(fake, second, {MIG: "all-balanced"}, "someone")
    trainer = gpu_pod(fake)

    fake_stack.destroy().refused("workloads-running", "Pod default/trainer")
    fake.delete(trainer)
    result = fake_stack.destroy().ok()

    listed = result.text.partition("[reboot-may-be-needed]")[2].partition("Cause")[0]
    assert str(NODE) in listed and str(second) in listed and "cpu-0" not in listed
    assert labels_of(fake.get(second))[MIG] == "all-balanced"
    label(fake, second, {MIG: None}, "someone")
    assert fake.inventory() == before


def test_a_namespace_that_existed_or_holds_others_objects_stays(fake, fake_stack):
    level = {"pod-security.kubernetes.io/enforce": "baseline"}
    fake.create(kinds.NAMESPACE.new("node-feature-discovery", metadata={"labels": level}))
    before = fake.inventory()
    stack = {**addons.all_four(), "csi-nfs": sample("csi-nfs", namespace="storage")}
    assert "[pod-security-loosened]" in fake_stack.configure(stack).up().ok().text
    theirs = [objects.claim("cache", "gpu-operator"), kinds.CONFIG_MAP.new("dashboards", "kueue-system")]
    fake.create(*theirs)

    result, left = fake_stack.destroy().ok(), fake.inventory()

    for content in map(Ref.of, theirs):
        namespace = kinds.NAMESPACE.named(content.namespace)
        assert f"[namespace-kept] {namespace} is kept" in result.text and str(content) in result.text
        assert STACK_LABEL not in labels_of(fake.get(namespace))
        account = kinds.SERVICE_ACCOUNT.named("default", namespace.name)
        for ref in (namespace, content, account, kinds.CONFIG_MAP.named("kube-root-ca.crt", namespace.name)):
            assert left.pop(ref)
    assert left == before
