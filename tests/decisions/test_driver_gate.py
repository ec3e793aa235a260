"""Which changes the driver's gates stop, and which they must let through."""

from gpu_lifecycle.install.priorities import BARRED
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from tests.decisions.nvidia_scenes import NODE, findings, label, nvidia_with
from tests.decisions.scenes import AN_HOUR, gpu_pod, no_writes
from tests.fake import addons, api, world
from tests.fake.statuses import StatusError
from tests.support.objects import pod

NO_KMM = "missing-dependency:kmm"


def driver(version, *, automatic=True, **more):
    image = {"repository": "nvcr.io/nvidia", "image": "driver", "version": version}
    return nvidia_with(driver={"enabled": True, **image, "upgradePolicy": {"autoUpgrade": automatic}, **more})


def amd_with(manifests, *objects):
    return {"nfd": addons.nfd(), "amd": {"manifests": manifests, "objects": list(objects), "timeout": 100}}


def test_a_new_device_config_is_gated_if_it_manages_the_driver(fake, fake_stack):
    def pools(**by_name):
        configs = (DEVICE_CONFIG.new(name, "kube-amd-gpu", spec=spec) for name, spec in by_name.items())
        return fake_stack.configure(amd_with(addons.amd()[:-1], *configs)).up(allow=NO_KMM)

    label(fake, fake.add_node("amd-0", "amd"), {"pool": "a"}, "kubectl")
    here, elsewhere = ({"selector": {"pool": pool}} for pool in "ab")
    pools(first=here).ok()
    trainer = Ref.of(fake.create(pod("trainer", nodeName="amd-0", resources={"limits": {"amd.com/gpu": "1"}})))

    with no_writes(fake):
        managed = {**here, "driver": {"enable": True, "version": "6.4", "image": "r/x"}}
        pools(first=elsewhere, second=managed).refused("driver-rollout", str(trainer))
    pools(first=elsewhere, second=here).ok()


def test_a_pod_on_a_skipped_node_blocks_only_what_the_label_does_not_hold_back(fake, fake_stack):
    fake.add_node("gpu-1", "nvidia")
    fake_stack.configure(driver("1.0")).up().ok()
    label(fake, NODE, {"nvidia.com/gpu-driver-upgrade.skip": "true"}, "kubectl")
    trainer = gpu_pod(fake)
    for change in ({"automatic": False}, {"enabled": False}, {"usePrecompiled": True}, {"useNvidiaDriverCRD": True}):
        fake_stack.configure(driver("2.0", **change)).up().refused("driver-rollout", str(trainer))

    result = fake_stack.configure(driver("2.0")).up().ok()

    assert f"skips {NODE.name}" in result.text and "[driver-upgrade-skipped]" in result.text
    assert "pods-not-evictable" not in result.text and fake.get(trainer)


def test_a_refused_driver_pod_does_not_block_the_way_back(fake, fake_stack, monkeypatch):
    def is_unsigned(obj):
        return any(":2.0" in container["image"] for container in containers(obj))

    def admit(store, operation, served, subresource, obj):
        if operation == "CREATE" and served.kind == kinds.POD and is_unsigned(obj):
            raise StatusError(422, "", "ValidatingAdmissionPolicy 'signed' with binding 'all' denied request: unsigned")

    fake_stack.configure(driver("1.0")).up().ok()
    add = world._add_pod
    monkeypatch.setattr(api, "admit", admit)
    monkeypatch.setattr(world, "_add_pod", lambda s, owner, *a, **k: is_unsigned(owner) or add(s, owner, *a, **k))
    fake_stack.configure(driver("2.0")).up().refused("pods-refused")

    result = fake_stack.configure(driver("1.0")).up().ok()

    assert "warning [driver-upgrade-stalled]" in result.text and "unsigned" in result.text


def test_a_driver_pod_that_never_starts_blocks_a_change_only_until_the_deadline(fake, fake_stack):
    fake_stack.configure(driver("1.0")).up().ok()
    fake.patch(NODE, {"metadata": {"annotations": {HOLD_ANNOTATION: "nvidia-driver"}}})
    second, first = ({**each, "nvidia": {**each["nvidia"], "timeout": 20}} for each in map(driver, ("2.0", "1.0")))
    fake_stack.configure(second).up().fails("Gave up")
    fake_stack.configure(first).up().refused("driver-upgrade-active")

    fake.clock.elapsed += AN_HOUR

    assert "no driver since" in findings(fake)["driver-upgrade-stalled"]["cause"]
    assert "driver-upgrade-active" not in fake_stack.up().fails("Gave up").text


def amd_driver(version, *kmm_arguments):
    policy = {"enable": True}
    manifests = addons.amd(driver={"enable": True, "version": version, "image": "r/x", "upgradePolicy": policy})
    containers(manifests[-2])[0]["args"] = list(kmm_arguments)
    return amd_with(manifests)


def test_an_upgrade_that_waits_for_a_dead_kmm_does_not_block_its_mending(fake, fake_stack):
    node = fake.add_node("amd-0", "amd")
    fake_stack.configure(amd_driver("6.3")).up(allow=NO_KMM).ok()
    fake.break_pods(kinds.DEPLOYMENT.named("kmm", "kube-amd-gpu"))
    fake_stack.configure(amd_driver("6.4")).up(allow=NO_KMM).fails("Gave up")
    for entry in fake.get(node)["metadata"]["managedFields"]:
        entry["time"] = fake.clock.stamp()
    assert "driver-upgrade-stalled" not in findings(fake)

    mending = fake_stack.configure(amd_driver("6.4", "--fixed")).up(allow=NO_KMM)

    assert "warning [driver-upgrade-active]" in mending.text and "kube-amd-gpu/kmm has no ready pod" in mending.text
    for entry in fake.get(node)["metadata"]["managedFields"]:
        entry["time"] = fake.clock.stamp()
    fake.clock.elapsed += AN_HOUR
    assert "no driver since" in findings(fake)["driver-upgrade-stalled"]["cause"]


def test_a_reboot_under_a_device_config_in_another_namespace_blocks_a_change(fake, fake_stack):
    """AMD's own hook would miss it."""
    node = fake.add_node("amd-0", "amd")
    fake_stack.configure(amd_with(addons.amd()[:-1])).up(allow=NO_KMM).ok()
    fake.patch(node, {"metadata": {"annotations": {HOLD_ANNOTATION: "boot"}}})
    managed = {"enable": True, "version": "6.3", "image": "r/x", "upgradePolicy": {"enable": True}}
    other = Ref.of(fake.create(DEVICE_CONFIG.new("other", "default", spec={"driver": managed})))
    fake.patch(other, {"spec": {"driver": {"version": "6.4"}}})
    fake.clock.sleep(60)
    changed = addons.amd()[:-1]
    containers(changed[-1])[0]["args"] = ["--changed"]

    with no_writes(fake):
        fake_stack.configure(amd_with(changed)).up(allow=NO_KMM).refused("driver-upgrade-active", "Reboot-In-Progress")


def test_amds_operands_need_a_quota_beside_each_device_config(fake, fake_stack, monkeypatch):
    def admit(store, operation, served, subresource, obj):
        if operation == "CREATE" and served.kind == kinds.POD and obj["spec"].get("priorityClassName"):
            raise StatusError(500, "", f"{BARRED}: [{{PriorityClass In [system-node-critical]}}]")

    monkeypatch.setattr(api, "admit", admit)
    elsewhere = DEVICE_CONFIG.new("other", "default", spec={"selector": {"pool": "b"}})

    for objects, namespace in (((), "kube-amd-gpu"), ((elsewhere,), "default")):
        with no_writes(fake):
            result = fake_stack.configure(amd_with(addons.amd(), *objects)).up(allow=NO_KMM)
        result.refused("pods-refused", f"system-node-critical in {namespace}")
