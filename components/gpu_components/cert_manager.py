"""cert-manager, which issues the certificates of other add-ons' webhooks.

It starts first of all and stops last, since their pods mount the Secrets that it writes.
"""

from typing import Unpack

import pulumi

from gpu_components.install import InstallComponent
from gpu_components.standalone import AddonArgs, Standalone
from gpu_lifecycle.catalog.entry import Role


class CertManager(Standalone):
    """Installs cert-manager, which AMD's operator needs."""

    type_name = "CertManagerPlatform"

    def __init__(self, name: str, *, opts: pulumi.ResourceOptions | None = None, **args: Unpack[AddonArgs]) -> None:
        super().__init__(name, "cert-manager", args, opts)


@CertManager.register
class CertManagerInstall(InstallComponent, role=Role.CERTIFICATES):
    """The install inside a platform, be it listed there or bundled by another add-on's chart."""
