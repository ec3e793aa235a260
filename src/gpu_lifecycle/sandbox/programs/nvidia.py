"""These programs stand in for NVIDIA's operator and two of its operands. No driver is ever loaded."""

from gpu_lifecycle.catalog import nfd, nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, dig, is_terminating, labels_of, name_of
from gpu_lifecycle.model.workloads import containers, image_tag, runs_image
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs.base import DevicePlugin, Program, daemon_set
from gpu_lifecycle.sandbox.programs.nfd import node_feature

GPU = "nvidia.com/gpu"
# By the label that places it: the DaemonSet, and the policy's section.
_OPERANDS = {
    "driver": ("nvidia-driver-daemonset", "driver"),
    "device-plugin": ("nvidia-device-plugin-daemonset", "devicePlugin"),
    "gpu-feature-discovery": ("gpu-feature-discovery", "gfd"),
}


class Operator(Program):
    """The operator labels the GPU nodes, and makes the ClusterPolicy's DaemonSets."""

    manager = nvidia.OPERATOR_MANAGER

    def step(self) -> None:
        self.hold_lease(nvidia.LEADER_LEASE)
        for policy in self.world.all(nvidia.CLUSTER_POLICY)[:1]:
            if not is_terminating(policy):
                self._reconcile(policy)

    def _reconcile(self, policy: Obj) -> None:
        nodes = self.world.all(kinds.NODE)
        for node in nodes:
            self._label(node)
        self.ensure(kinds.RUNTIME_CLASS.new("nvidia", handler="nvidia"), policy)
        self.ensure(kinds.CLUSTER_ROLE.new("nvidia-driver"), policy)
        self.ensure(kinds.SERVICE_ACCOUNT.new("nvidia-driver", self.namespace), policy)
        gpu_nodes = list(filter(nvidia.has_gpu, nodes))
        is_ready = all([self._operand(policy, operand, gpu_nodes) for operand in _OPERANDS])  # noqa: C419 (all must run)
        reason = "Reconciled" if gpu_nodes else "NoGPUNodes"
        conditions = {"Ready": (is_ready, reason if is_ready else "OperandNotReady")}
        self.report(policy, conditions, state="ready" if is_ready else "notReady", namespace=self.namespace)

    def _label(self, node: Obj) -> None:
        current, switches = labels_of(node), [nvidia.DEPLOY_PREFIX + operand for operand in _OPERANDS]
        if nvidia.has_gpu(node):
            defaults = {**dict.fromkeys(switches, "true"), nvidia.MIG_CONFIG: "all-disabled"}
            defaults[nvidia.UPGRADE_STATE] = "upgrade-done"
            labels = {key: value for key, value in defaults.items() if key not in current}
            self.label(node, {**labels, nvidia.PRESENT: "true"}, {"nvidia.com/gpu-driver-upgrade-enabled": "true"})
        elif nvidia.PRESENT in current:
            self.label(node, {**dict.fromkeys(switches), nvidia.PRESENT: "false"})

    def _operand(self, policy: Obj, operand: str, gpu_nodes: list[Obj]) -> bool:
        name, section = _OPERANDS[operand]
        settings, switch = dig(policy, "spec", section, default={}), nvidia.DEPLOY_PREFIX + operand
        image = f"stand-in/{name}:{settings.get('version', 'latest')}"
        wanted = daemon_set(name, self.namespace, image, {switch: "true"})
        if dig(settings, "upgradePolicy", "autoUpgrade") is False:
            wanted["spec"]["updateStrategy"] = {"type": "OnDelete"}  # And it still reports `ready`.
        if settings.get("enabled") is False:
            return not self.remove(Ref.of(wanted))
        placed = sum(labels_of(node).get(switch, "true") == "true" for node in gpu_nodes)
        return bool(dig(self.ensure(wanted, policy), "status", "numberReady") == placed)


class Plugin(DevicePlugin):
    """The device plugin advertises NVIDIA's GPUs."""

    resource = GPU


class FeatureDiscovery(Program):
    """GPU Feature Discovery publishes the node's GPU model, count and driver version as a NodeFeature."""

    manager = "gpu-feature-discovery"
    _driver = ""

    def step(self) -> None:
        hardware = hardware_of(self.node)
        labels = {f"{GPU}.product": hardware.product, f"{GPU}.count": str(hardware.gpus)}
        for pod in self.world.all(kinds.POD, self.namespace):
            if pod["spec"].get("nodeName") == self.node_name and runs_image(pod, _OPERANDS["driver"][0]):
                self._driver = image_tag(containers(pod)[0])
        if self._driver:
            labels["nvidia.com/cuda.driver-version.full"] = self._driver
        if self.world.serves(nfd.NODE_FEATURE):
            name = nvidia.FEATURES_PREFIX + name_of(self.node)
            self.ensure(node_feature(name, self.namespace, self.node_name, labels))
