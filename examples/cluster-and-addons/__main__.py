"""One `up` makes a cluster and installs NVIDIA's operator on it. One `destroy` removes the add-ons first."""

import pulumi
import pulumi_kubernetes as k8s
from local_cluster import LocalCluster

from gpu_components import GpuPlatform
from gpu_lifecycle.sandbox.handle import SAMPLE_CHARTS

cluster = LocalCluster("cluster", nodes=pulumi.Config().get_object("nodes") or ["cpu", "nvidia"])
provider = k8s.Provider("cluster", kubeconfig=cluster.kubeconfig)

gpu = GpuPlatform(
    "gpu",
    # The sample charts run only on a sandbox. On a real cluster, write {"version": "v26.7.0"} and the like.
    addons={
        "nfd": {"chart": SAMPLE_CHARTS / "gpustack-operator/charts/node-feature-discovery"},
        "nvidia": {"chart": SAMPLE_CHARTS / "gpu-operator"},
    },
    opts=pulumi.ResourceOptions(provider=provider),
)

pulumi.export("addons", gpu.addons)
pulumi.export("clusterUid", gpu.cluster_uid)
