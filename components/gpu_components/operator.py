"""A GPU operator: NVIDIA's, AMD's or GPUStack's.

It starts last and stops first, since it needs NFD's labels and may need cert-manager or Kueue. What its chart bundles
of those becomes an install of its own, at that add-on's place in the order. Its removal is refused while pods use GPUs.
"""

from typing import Literal, Unpack

import pulumi

from gpu_components.install import InstallComponent
from gpu_components.standalone import AddonArgs, Standalone, one_of
from gpu_lifecycle.catalog.entry import Role


class Operator(Standalone):
    """Installs the operator of `vendor`. It uses the NFD, Kueue and cert-manager that it depends on."""

    type_name = "OperatorPlatform"

    def __init__(
        self,
        name: str,
        *,
        vendor: Literal["nvidia", "amd", "gpustack"],
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[AddonArgs],
    ) -> None:
        super().__init__(name, one_of(name, "vendor", vendor, ("nvidia", "amd", "gpustack")), args, opts)


@Operator.register
class OperatorInstall(InstallComponent, role=Role.OPERATOR):
    """The install inside a platform, be it listed there or bundled by another add-on's chart."""
