"""Which changes the driver's gates stop, and which they must let through."""

from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from tests.decisions.nvidia_scenes import NODE, label, nvidia_with
from tests.decisions.scenes import gpu_pod, no_writes
from tests.fake import addons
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
