"""The S3 CSI driver. Deleting one of its volumes deletes a whole bucket."""

from gpu_lifecycle.catalog import csi
from gpu_lifecycle.catalog.entry import Entry, Role, Tier
from gpu_lifecycle.model.workloads import runs_image

ENTRY = Entry(
    name="csi-s3",
    role=Role.CSI,
    tier=Tier.NODE_SERVICES,
    chart="csi-s3",
    repo="https://yandex-cloud.github.io/k8s-csi-s3/charts",
    namespace="kube-system",
    release="csi-s3",
    newest="0.43.7",
    versioned_image="csi-s3-driver",
    privileged=True,
    is_controller=lambda workload: runs_image(workload, "csi-s3-driver"),
    upgrades=csi.UPGRADES,
    csi_driver="ru.yandex.s3.csi",
    runtime_objects=(csi.SIDECAR_LEASES,),
)
