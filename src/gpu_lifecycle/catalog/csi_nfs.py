"""The NFS CSI driver. Its chart can bring the snapshot CRDs, which all drivers share."""

from gpu_lifecycle.catalog import csi
from gpu_lifecycle.catalog.entry import Entry, Role, Tier
from gpu_lifecycle.model.workloads import runs_image

ENTRY = Entry(
    name="csi-nfs",
    role=Role.CSI,
    tier=Tier.NODE_SERVICES,
    chart="csi-driver-nfs",
    repo="https://raw.githubusercontent.com/kubernetes-csi/csi-driver-nfs/master/charts",
    namespace="kube-system",
    release="csi-driver-nfs",
    newest="4.13.4",
    versioned_image="nfsplugin",
    privileged=True,
    shared_crd_groups=csi.SNAPSHOT_GROUPS,
    is_controller=lambda deployment: runs_image(deployment, "nfsplugin"),
    upgrades=csi.UPGRADES,
    csi_driver="nfs.csi.k8s.io",
    runtime_objects=(csi.SIDECAR_LEASES,),
)
