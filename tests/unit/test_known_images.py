"""Each controller is recognised under every name by which its vendor or GPUStack publishes it, and no other is."""

import pytest

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds

MIRRORED = "docker.io/gpustack/mirrored-"
NFS, S3 = {"csi-nfs", "gpustack-csi-nfs"}, {"csi-s3", "gpustack-csi-s3"}
SIDECARS = ("provisioner", "resizer", "snapshotter", "livenessprobe", "node-driver-registrar")


def socket_of(driver):
    return {"env": [{"name": "SOCKET", "value": f"/var/lib/kubelet/plugins/{driver}/csi.sock"}]}


@pytest.mark.parametrize(
    ("image", "more", "addons"),
    [
        (f"{MIRRORED}csi-nfs-driver:v4.13.4", {}, NFS),
        (f"{MIRRORED}csi-s3-driver:v0.43.7", {}, S3),
        (f"{MIRRORED}kueue:v0.18.11", {}, {"kueue"}),
        (f"{MIRRORED}node-feature-discovery:v0.19.0-gpustack1", {"command": ["nfd-master"]}, {"nfd"}),
        ("cr.yandex/registry/csi-s3:0.29.0", socket_of("ru.yandex.s3.csi"), S3),
        ("example.com/csi-s3:1", socket_of("s3.csi.example.com"), set()),
        *((f"{MIRRORED}csi-{name}:v1", socket_of("ru.yandex.s3.csi"), set()) for name in SIDECARS),
    ],
)
def test_whose_controller_an_image_is(image, more, addons):
    pod = {"spec": {"containers": [{"name": "main", "image": image, **more}]}}
    workload = kinds.DEPLOYMENT.new("any", "any", spec={"template": pod})

    assert {name for name, entry in CATALOG.items() if entry.is_controller(workload)} == addons
