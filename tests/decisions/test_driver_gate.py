"""Which changes the driver's gates stop, and which they must let through."""

from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.sandbox.programs.amd.operator import DEVICE_CONFIG
from tests.decisions.nvidia_scenes import label
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.support.objects import pod

NO_KMM = "missing-dependency:kmm"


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
