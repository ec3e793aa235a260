"""This program stands in for a CSI driver's sidecars."""

from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.sandbox.programs.base import Program

_LEASE_PREFIXES = ("", "external-resizer-", "external-snapshotter-leader-")


class Provisioner(Program):
    """The provisioner takes the sidecars' Leases, which stay behind when it goes. It provisions nothing."""

    manager = "csi-provisioner"

    def step(self) -> None:
        for container in containers(self.pod):
            for flag, _, driver in (argument.partition("=") for argument in container.get("args", [])):
                for prefix in _LEASE_PREFIXES if flag == "--drivername" else ():
                    self.hold_lease(prefix + driver.replace(".", "-"))
