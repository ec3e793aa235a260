"""Node Feature Discovery, which labels nodes by their hardware.

It starts before the GPU operators and stops after them, since their DaemonSets find nodes by its labels. Removing it
takes the labels off, and Kubernetes then deletes the drivers' pods.
"""

from typing import Unpack

import pulumi

from gpu_components.install import InstallComponent
from gpu_components.standalone import AddonArgs, Standalone
from gpu_lifecycle.catalog.entry import Role


class NodeFeatureDiscovery(Standalone):
    """Installs NFD. An `Operator` that depends on it uses it, and turns its own bundled copy off."""

    type_name = "NfdPlatform"

    def __init__(self, name: str, *, opts: pulumi.ResourceOptions | None = None, **args: Unpack[AddonArgs]) -> None:
        super().__init__(name, "nfd", args, opts)


@NodeFeatureDiscovery.register
class NfdInstall(InstallComponent, role=Role.NFD):
    """The install inside a platform, be it listed there or bundled by another add-on's chart."""
