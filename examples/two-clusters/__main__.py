"""The same add-ons on every cluster in the setting `clusters`, which maps names to kubeconfig files."""

import pulumi

from gpu_components import GpuPlatform
from gpu_lifecycle.sandbox.handle import SAMPLE_CHARTS

# The sample chart runs only on a sandbox. On real clusters, write {"version": "4.13.4"}.
addons = {"csi-nfs": {"chart": SAMPLE_CHARTS / "gpustack-operator/charts/csi-driver-nfs"}}

for name, kubeconfig in pulumi.Config().require_object("clusters").items():
    platform = GpuPlatform(name, addons=addons, kubeconfig=kubeconfig)
    pulumi.export(name, platform.cluster_uid)
