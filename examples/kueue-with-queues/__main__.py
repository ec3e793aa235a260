"""Kueue on its own, with queues that are created after it works and deleted before it goes."""

import pulumi
import pulumi_kubernetes as k8s

from gpu_components import Kueue
from gpu_lifecycle.sandbox.handle import SAMPLE_CHARTS

config = pulumi.Config()
provider = k8s.Provider("cluster", kubeconfig=config.require("kubeconfig"), context=config.require("context"))

kueue = Kueue(
    "queues",
    # The sample chart runs only on a sandbox. On a real cluster, write version="0.19.2".
    chart=str(SAMPLE_CHARTS / "gpustack-operator/charts/kueue"),
    opts=pulumi.ResourceOptions(provider=provider),
)


def kueue_object(kind, name, spec, after):
    return k8s.apiextensions.CustomResource(
        name,
        api_version="kueue.x-k8s.io/v1beta2",
        kind=kind,
        metadata={"name": name},
        spec=spec,
        opts=pulumi.ResourceOptions(provider=provider, depends_on=after),
    )


flavor = kueue_object("ResourceFlavor", "h100", {}, [kueue])
quota = {"name": "h100", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 8}]}
groups = [{"coveredResources": ["nvidia.com/gpu"], "flavors": [quota]}]
kueue_object("ClusterQueue", "research", {"namespaceSelector": {}, "resourceGroups": groups}, [kueue, flavor])

pulumi.export("version", kueue.version)
pulumi.export("namespace", kueue.namespace)
