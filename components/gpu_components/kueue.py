"""Kueue, which queues jobs for GPUs.

It starts before all but cert-manager, and stops after. Its fail-closed webhooks cover every Deployment and Pod, so no
other add-on's pods can start while it is half there. Its queues hold finalizers, so they are deleted while it runs.
"""

from typing import Unpack

import pulumi

from gpu_components.install import InstallComponent
from gpu_components.standalone import AddonArgs, Standalone
from gpu_lifecycle.catalog.entry import Role


class Kueue(Standalone):
    """Installs Kueue. Give queues as `objects`, or as resources of your own that depend on this one."""

    type_name = "KueuePlatform"

    def __init__(self, name: str, *, opts: pulumi.ResourceOptions | None = None, **args: Unpack[AddonArgs]) -> None:
        super().__init__(name, "kueue", args, opts)


@Kueue.register
class KueueInstall(InstallComponent, role=Role.KUEUE):
    """The install inside a platform, be it listed there or bundled by another add-on's chart."""
