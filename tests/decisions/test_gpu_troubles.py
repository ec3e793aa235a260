"""Why GPUs do not work, as `up`, `doctor` and `verify` tell it. Each state has a healthy look-alike."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from tests.decisions.nvidia_scenes import DRIVER, GPU_CLUSTER, NODE, POLICY, findings, label, named, nvidia_with
from tests.decisions.scenes import AN_HOUR, no_writes
from tests.fake import addons
from tests.support.objects import pod

PLUGIN, MIG = "nvidia.com/gpu.deploy.device-plugin", "nvidia.com/mig.config"
TEMPLATE, SOCKET = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml.tmpl", "/run/k3s/containerd/containerd.sock"


@pytest.fixture
def installed(fake, fake_stack):
    fake_stack.configure(nvidia_with()).up().ok()
    assert findings(fake) == findings(fake, "verify") == {}


def test_a_pod_that_requests_no_gpu_stops_a_driver_change_and_a_destroy(fake, fake_stack, installed):
    trainer = Ref.of(fake.create(pod("trainer", nodeName=NODE.name, runtimeClassName="nvidia")))

    with no_writes(fake):
        fake_stack.destroy().refused("workloads-running", str(trainer))
        fake_stack.configure(nvidia_with(driver={"enabled": True})).up().refused("driver-rollout", str(trainer))


@pytest.mark.parametrize(
    ("state", "age", "severity"),
    [("pending", 60, "warning"), ("pending", AN_HOUR, "blocker"), ("failed", 60, "blocker")],
)
def test_a_mig_change_that_hangs(fake, installed, state, age, severity):
    label(fake, NODE, {MIG: "all-1g.10gb", f"{MIG}.state": "success"}, "nvidia-mig-manager")
    assert findings(fake) == {}

    label(fake, NODE, {PLUGIN: "paused-for-mig-change", f"{MIG}.state": state}, "nvidia-mig-manager")
    for entry in fake.get(NODE)["metadata"]["managedFields"]:
        entry["time"] = fake.clock.stamp()
    fake.clock.elapsed += age

    finding = findings(fake)["node-without-gpus"]
    assert (named(finding), finding["severity"]) == ([NODE.name], severity)
    assert "paused-for-mig-change" in finding["cause"] and "all-1g.10gb" in finding["cause"]
    fake.cli("verify").fails("paused-for-mig-change", "nvidia-mig-manager", code=3)


def test_one_node_without_gpus_does_not_end_the_wait_for_another(fake, fake_stack, installed):
    slow = fake.add_node("gpu-1", "nvidia")
    label(fake, NODE, {PLUGIN: "paused-for-mig-change", f"{MIG}.state": "failed"}, "nvidia-mig-manager")
    fake.patch(slow, {"metadata": {"annotations": {HOLD_ANNOTATION: "nvidia-driver"}}})

    result = fake_stack.configure(nvidia_with(timeout=200, driver={"enabled": True, "version": "1.0"})).up()

    result.fails("Gave up after 200 s", "warning [node-without-gpus]")


def test_a_node_that_an_administrator_has_opted_out_is_no_finding(fake, installed):
    label(fake, NODE, {PLUGIN: "false"}, "kubectl")
    assert findings(fake) == {}


def test_a_plugin_that_runs_and_offers_nothing(fake, installed):
    fake.store.patch(NODE, {"status": {"allocatable": {"nvidia.com/gpu": "0", "nvidia.com/hostdev": "4"}}})
    fake.store.dirty.clear()
    fake.clock.elapsed += AN_HOUR

    found = findings(fake)

    assert list(found) == ["node-without-gpus"] and "unhealthy" in found["node-without-gpus"]["cause"]


def test_a_gpu_node_that_nfd_does_not_reach(fake, installed):
    taints = [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    fake.store.create(kinds.NODE.new("new", spec={"taints": taints}, status=status))
    fake.store.dirty.clear()

    finding = findings(fake)["node-without-gpus"]

    assert (named(finding), finding["severity"]) == (["new"], "warning") and "NFD" in finding["cause"]


def drivers(*selectors):
    return [DRIVER.new(name, spec={"nodeSelector": each}) for name, each in zip("ab", selectors, strict=False)]


def test_two_nvidiadrivers_for_one_node(fake, fake_stack, installed):
    apart, overlapping = drivers({}, {"pool": "b"}), drivers({}, {"kubernetes.io/hostname": NODE.name})
    with no_writes(fake):
        fake_stack.configure(nvidia_with(*overlapping)).up().refused("conflicting-resources", str(NODE))
    fake_stack.configure(nvidia_with(*apart)).up().ok()
    assert findings(fake) == {}

    label(fake, NODE, {"pool": "b"}, "kubectl")

    assert named(findings(fake)["conflicting-resources"]) == ["a", "b", NODE.name]
    fake.cli("verify").fails("NVIDIADriver a and NVIDIADriver b", NODE.name, code=3)
    unrelated = fake_stack.configure(nvidia_with(*apart, dcgm={"enabled": True})).up().ok()
    assert "warning [conflicting-resources]" in unrelated.text


def test_a_conflict_that_shows_only_once_nfd_has_labelled_ends_the_wait_early(fake, fake_stack):
    label(fake, NODE, {"nvidia.com/gpu.deploy.driver": "true"})
    stack = nvidia_with(*drivers({}, {}), driver={"useNvidiaDriverCRD": True})

    fake_stack.configure(stack).up().refused("conflicting-resources")

    assert fake.get(POLICY) and fake.clock.elapsed < 60


def test_a_renamed_nvidiadriver_is_not_awaited_while_the_old_one_is_in_its_way(fake, fake_stack):
    label(fake, NODE, {"nvidia.com/gpu.deploy.driver": "true"})
    old, new = drivers({}, {})
    fake_stack.configure(nvidia_with(old)).up().ok()

    result = fake_stack.configure(nvidia_with(new, driver={"useNvidiaDriverCRD": True})).up().ok()

    assert "[unverified]" in result.text and [Ref.of(each).name for each in fake.all(DRIVER)] == ["b"]


def test_a_gpu_cluster_beside_a_cluster_policy(fake, fake_stack):
    with no_writes(fake):
        fake_stack.configure(nvidia_with(GPU_CLUSTER.new("gpus"))).up().refused("conflicting-resources", "GPUCluster")


def test_a_runtime_class_with_another_handler(fake, fake_stack):
    fake.create(kinds.RUNTIME_CLASS.new("nvidia", handler="nvidia-custom"))

    with no_writes(fake):
        fake_stack.configure(nvidia_with()).up().refused("runtime-class-conflict", "nvidia-custom")
    fake_stack.configure(nvidia_with(operator={"runtimeClass": "nvidia-operator"})).up().ok()


@pytest.mark.parametrize(
    ("kubelet", "env", "more", "expected"),
    [
        ("v1.34.1+rke2r1", {"CONTAINERD_CONFIG": TEMPLATE, "CONTAINERD_SOCKET": SOCKET}, {}, "blocker"),
        ("v1.34.1+k3s1", {}, {}, "warning"),
        ("v1.34.1+rke2r1", {"CONTAINERD_SOCKET": SOCKET}, {}, None),
        ("v1.34.1+rke2r1", {}, {"cdi": {"nriPluginEnabled": True}}, None),
        ("v1.34.1", {"CONTAINERD_CONFIG": TEMPLATE}, {}, None),
    ],
)
def test_the_toolkit_on_k3s_and_rke2(fake, fake_stack, kubelet, env, more, expected):
    fake.patch(NODE, {"status": {"nodeInfo": {"kubeletVersion": kubelet}}})
    toolkit = {"enabled": True, "env": [{"name": name, "value": value} for name, value in env.items()]}

    result = fake_stack.configure(nvidia_with(toolkit=toolkit, **more)).up()

    said = [each for each in ("blocker", "warning") if f"{each} [toolkit-misconfigured]" in result.text]
    assert said == [expected] * bool(expected) and (SOCKET in result.text) == bool(expected)
    assert (fake.writes() == []) == (expected == "blocker")


def test_verify_passes_on_resource_slices_alone(fake, fake_stack):
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    fake.cli("verify").fails("no schedulable node offers a GPU", code=3)

    spec = {"driver": "gpu.nvidia.com", "nodeName": NODE.name, "devices": [{"name": "gpu-0"}, {"name": "gpu-1"}]}
    fake.create(Kind("resource.k8s.io", "ResourceSlice").new("gpus", spec=spec))

    assert "gpu.nvidia.com=2" in fake.cli("verify").ok().stdout


def test_a_taint_that_keeps_the_plugin_off_the_only_gpu_node_ends_the_wait_early(fake, fake_stack):
    fake_stack.configure({"nfd": addons.nfd()}).up().ok()
    fake.patch(NODE, {"spec": {"taints": [{"key": "dedicated", "value": "ml", "effect": "NoSchedule"}]}})

    fake_stack.configure(nvidia_with()).up().refused("node-without-gpus", "does not tolerate dedicated:NoSchedule")

    assert fake.clock.elapsed < 180 and findings(fake)["node-without-gpus"]["severity"] == "blocker"


@pytest.mark.parametrize("value", ["paused-for-vgpu-change", "paused-for-cc-mode-change"])
def test_operands_that_are_paused_for_any_reason(fake, installed, value):
    label(fake, NODE, {PLUGIN: value}, "manager")

    finding = findings(fake)["node-without-gpus"]

    assert named(finding) == [NODE.name] and value in finding["cause"]


@pytest.mark.parametrize(("key", "is_named"), [("sku", True), ("node-role.kubernetes.io/master", False)])
def test_a_taint_that_keeps_nfd_off_the_only_gpu_node(fake, fake_stack, key, is_named):
    fake.patch(NODE, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})

    results = fake_stack.configure(nvidia_with()).up().ok(), fake.cli("doctor"), fake.cli("verify")

    assert [f"{key}:NoSchedule on {NODE.name}" in " ".join(each.text.split()) for each in results] == [is_named] * 3


def test_an_unpullable_driver_ends_a_first_install_early_and_can_be_corrected(fake, fake_stack):
    def up(version):
        driver = {"enabled": True, "version": version, "upgradePolicy": {"autoUpgrade": True}}
        return fake_stack.configure(nvidia_with(driver=driver)).up()

    up("unpullable").refused("unhealthy-pod", "nvidia-driver-daemonset", "ImagePullBackOff")

    assert fake.clock.elapsed < 400
    up("1.0").ok()
