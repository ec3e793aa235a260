"""This module works out which resource sets the driver on which nodes: the ClusterPolicy, or each NVIDIADriver."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_lifecycle.catalog.nvidia import names
from gpu_lifecycle.catalog.nvidia.gpus import has_gpu
from gpu_lifecycle.model.objects import Kind, Obj, dig, is_owned_by, labels_of, name_of

# Where each kind keeps the policy by which its nodes are upgraded.
UPGRADE_POLICIES = {
    names.CLUSTER_POLICY: ("spec", "driver", "upgradePolicy"),
    names.DRIVER: ("spec", "upgradePolicy"),
}


@dataclass(frozen=True)
class Driver:
    """A resource that deploys the driver, with its nodes and the upgrade policy that is in force for them."""

    resource: Obj
    version: str
    policy: Obj
    nodes: list[Obj]

    @property
    def is_automatic(self) -> bool:
        return bool(self.policy.get("autoUpgrade"))

    @property
    def is_precompiled(self) -> bool:
        return bool(dig(self.resource, "spec", "driver", default=self.resource.get("spec", {})).get("usePrecompiled"))

    def daemon_sets(self, operands: Sequence[Obj]) -> list[Obj]:
        """There is one for each operating system or kernel."""
        own = [each for each in operands if is_owned_by(each, self.resource)]
        is_alone = Kind.of(self.resource) == names.DRIVER
        return [each for each in own if is_alone or name_of(each).startswith("nvidia-driver-daemonset")]


def selects(driver: Obj, node: Obj) -> bool:
    """Tell whether an NVIDIADriver's selector matches a node, once the operator has labelled that."""
    labels = {**({names.PRESENT: "true"} if has_gpu(node) else {}), **labels_of(node)}
    return bool((dig(driver, "spec", "nodeSelector") or {names.PRESENT: "true"}).items() <= labels.items())


def is_fallback(driver: Obj) -> bool:
    """Such a one takes only the nodes that no other selects."""
    return bool(dig(driver, "spec", "default"))


def drivers_of(resources: Sequence[Obj], nodes: Sequence[Obj]) -> list[Driver]:
    cluster_policy = next(iter(names.CLUSTER_POLICY.among(resources)), None)
    settings = dig(cluster_policy, "spec", "driver", default={})
    # The operator upgrades nothing by itself on a cluster that runs virtual machines.
    shared = {} if dig(cluster_policy, "spec", "sandboxWorkloads", "enabled") else settings.get("upgradePolicy") or {}
    served = [n for n in nodes if has_gpu(n) and labels_of(n).get(f"{names.DEPLOY_PREFIX}driver") == "true"]
    if cluster_policy and not settings.get("useNvidiaDriverCRD"):
        is_deployed = settings.get("enabled", True)
        return [Driver(cluster_policy, str(settings.get("version", "")), shared, served)] if is_deployed else []
    listed = names.DRIVER.among(resources)
    # The versions that label a node with its NVIDIADriver also take the policy from there.
    has_own_policy = cluster_policy is None or any(names.DRIVER_OWNER in labels_of(node) for node in served)

    def driver(resource: Obj) -> Driver:
        ahead = [other for other in listed if is_fallback(resource) and not is_fallback(other)]
        own = [node for node in served if selects(resource, node) and not any(selects(o, node) for o in ahead)]
        policy = {"autoUpgrade": True, **dig(resource, "spec", "upgradePolicy", default={})}
        return Driver(
            resource, str(dig(resource, "spec", "version", default="")), policy if has_own_policy else shared, own
        )

    return list(map(driver, listed))
