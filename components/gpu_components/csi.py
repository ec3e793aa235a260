"""A CSI storage driver, for NFS or S3.

It starts with NFD, before the operators whose workloads mount its volumes, and stops after them. Its removal is refused
while a volume still needs it.
"""

from typing import Literal, Unpack

import pulumi

from gpu_components.install import InstallComponent
from gpu_components.standalone import AddonArgs, Standalone, one_of
from gpu_lifecycle.catalog.entry import Role


class CsiDriver(Standalone):
    """Installs the CSI driver that `driver` names."""

    type_name = "CsiPlatform"

    def __init__(
        self,
        name: str,
        *,
        driver: Literal["nfs", "s3"],
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[AddonArgs],
    ) -> None:
        super().__init__(name, f"csi-{one_of(name, 'driver', driver, ('nfs', 's3'))}", args, opts)


@CsiDriver.register
class CsiInstall(InstallComponent, role=Role.CSI):
    """The install inside a platform, be it listed there or bundled by another add-on's chart."""
