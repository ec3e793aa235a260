"""This module describes the NFS and S3 CSI drivers. A driver must outlive its volumes."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from gpu_lifecycle.catalog.entry import Chart, Controller, Entry, Neighbours, Role, RuntimeObject, Teardown, Tier
from gpu_lifecycle.catalog.upgrades import Rollout, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, dig, name_of, namespace_of, refs
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import containers, has_ended, runs_image

_NFS_IMAGES = ("nfsplugin", "csi-nfs-driver")  # GPUStack publishes its copy as mirrored-csi-nfs-driver.
_S3_DRIVER = "ru.yandex.s3.csi"


def _volumes(reader: Reader, drivers: Collection[str]) -> list[Obj]:
    return [volume for volume in reader.each(kinds.VOLUME) if dig(volume, "spec", "csi", "driver") in drivers]


def _mounting(reader: Reader, drivers: Collection[str], volumes: Sequence[Obj]) -> list[Obj]:
    """Return the pods that have an inline volume of these drivers, or a claim on one of `volumes`."""
    claims = {
        (dig(v, "spec", "claimRef", "namespace"), dig(v, "spec", "claimRef", "name", default="")) for v in volumes
    }

    def mounts(pod: Obj, volume: Obj) -> bool:
        claim = namespace_of(pod), dig(volume, "persistentVolumeClaim", "claimName")
        return dig(volume, "csi", "driver") in drivers or claim in claims

    running = (pod for pod in reader.each(kinds.POD) if not has_ended(pod))
    return [pod for pod in running if any(mounts(pod, volume) for volume in pod["spec"].get("volumes", []))]


def _exposed(reader: Reader, objects: Sequence[Obj], causes: Sequence[Obj]) -> tuple[list[Obj], list[Obj]]:
    drivers = set(map(name_of, kinds.CSI_DRIVER.among(objects)))
    pods = [pod for pod in _mounting(reader, drivers, _volumes(reader, drivers)) if pod["spec"].get("nodeName")]
    return [kinds.NODE.new(name) for name in sorted({pod["spec"]["nodeName"] for pod in pods})], pods


def _plugin_fields(planned: Obj, live: Obj) -> list[tuple[str, ...]]:
    return [("spec", "template")] if Kind.of(planned) == kinds.DAEMON_SET else []


def drivers_of(entry: Entry, workloads: Iterable[Obj]) -> set[str]:
    """Return the names under which an add-on's workloads register with Kubernetes, if it is a CSI driver."""
    return driver_names(
        entry, [each for each in workloads if entry.controller.csi_driver and entry.is_controller(each)]
    )


def driver_names(entry: Entry, own: Sequence[Obj]) -> set[str]:
    """The same, for workloads that are known to be the driver's. A name that cannot be read counts as the usual one."""
    named = {name or entry.controller.csi_driver for each in own for c in containers(each) for name in _name_flags(c)}
    return named or ({entry.controller.csi_driver} if own else set())


def _name_flags(container: Obj) -> list[str]:
    line = " ".join(map(str, [*(container.get("command") or []), *(container.get("args") or [])]))
    variables = {f"$({each['name']})": each.get("value", "") for each in container.get("env") or []}
    return [variables.get(name, "") if "$" in name else name for name in re.findall(r"-driver-?name[= ](\S+)", line)]


def volumes_in_use(reader: Reader, drivers: Collection[str], addon: str = "") -> list[Finding]:
    if not drivers:
        return []
    volumes, inline = _volumes(reader, drivers), _mounting(reader, drivers, ())
    return Finding(
        "volumes-in-use",
        f"{', '.join(sorted(drivers))} still has {count(len(volumes) + len(inline), 'volume')}",
        cause="Without their CSI driver, the volumes cannot be mounted, unmounted or deleted, and the pods that use "
        "them hang.",
        fix="Move the data and retire the volumes first. A teardown never deletes claims or volumes.",
        objects=refs([*volumes, *inline]),
        addon=addon,
    ).if_any_objects()


def lease_names(driver: str) -> list[str]:
    """Return the names of the Leases by which a driver's sidecars elect their leaders."""
    name = re.sub(r"[^a-zA-Z0-9-]", "-", driver)
    return [name, f"external-resizer-{name}", f"external-snapshotter-leader-{name}"]


def _is_sidecar_lease(lease: Obj, footprint: Footprint) -> bool:
    return any(name_of(lease) in lease_names(driver) for driver in footprint.drivers)


def _is_s3_driver(workload: Obj) -> bool:
    """Older releases call their image csi-s3. So do other drivers, and only the socket's path tells them apart."""
    paths = (str(variable.get("value")) for each in containers(workload) for variable in each.get("env") or [])
    is_older = runs_image(workload, "csi-s3") and any(f"/{_S3_DRIVER}/" in path for path in paths)
    return is_older or runs_image(workload, "csi-s3-driver")


_driver_entry = partial(
    Entry,
    role=Role.CSI,
    tier=Tier.NODE_SERVICES,
    neighbours=Neighbours(privileged=True),
    upgrades=Upgrades(rollout=Rollout("the CSI node plugin", _plugin_fields, _exposed)),
    teardown=Teardown(runtime_objects=(RuntimeObject(kinds.LEASE, _is_sidecar_lease),)),
)
NFS = _driver_entry(
    name="csi-nfs",
    chart=Chart(
        name="csi-driver-nfs",
        repo="https://raw.githubusercontent.com/kubernetes-csi/csi-driver-nfs/master/charts",
        namespace="kube-system",
        release="csi-driver-nfs",
        newest="4.13.4",
        versioned_image="nfsplugin",
    ),
    controller=Controller(
        runs_in=lambda workload: any(runs_image(workload, name) for name in _NFS_IMAGES),
        is_optional=True,
        # Its chart can bring the snapshot CRDs, which all drivers share.
        shared_crd_groups=("snapshot.storage.k8s.io", "groupsnapshot.storage.k8s.io"),
        csi_driver="nfs.csi.k8s.io",
    ),
)
# Deleting one of this driver's volumes deletes a whole bucket.
S3 = _driver_entry(
    name="csi-s3",
    chart=Chart(
        name="csi-s3",
        repo="https://yandex-cloud.github.io/k8s-csi-s3/charts",
        namespace="kube-system",
        release="csi-s3",
        newest="0.43.7",
        versioned_image="csi-s3-driver",
    ),
    controller=Controller(runs_in=_is_s3_driver, csi_driver=_S3_DRIVER),
)
