"""This program stands in for a CSI driver's sidecars."""

from gpu_lifecycle.catalog.csi import lease_names
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.sandbox.programs.base import Program


class Provisioner(Program):
    """The provisioner takes the sidecars' Leases, which stay behind when it goes. It provisions nothing."""

    manager = "csi-provisioner"

    def step(self) -> None:
        for container in containers(self.pod):
            for flag, _, driver in (argument.partition("=") for argument in container.get("args", [])):
                for name in lease_names(driver) if flag == "--drivername" else ():
                    self.hold_lease(name)
