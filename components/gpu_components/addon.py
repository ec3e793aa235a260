"""Any Helm chart. Its kinds, controllers and needs are worked out from its objects.

Inside a platform it starts after the built-in add-ons and stops before them, unless one of those needs it.
"""

from typing import Unpack

import pulumi

from gpu_components.install import InstallComponent
from gpu_components.standalone import AddonArgs, Standalone
from gpu_lifecycle.catalog.entry import Role


class Addon(Standalone):
    """Installs any chart, or any add-on of the catalog. The add-on has the component's name, unless `addon` is set."""

    type_name = "AddonPlatform"

    def __init__(
        self, name: str, *, addon: str = "", opts: pulumi.ResourceOptions | None = None, **args: Unpack[AddonArgs]
    ) -> None:
        super().__init__(name, addon or name, args, opts)


@Addon.register
class AddonInstall(InstallComponent, role=Role.ADDON):
    """The install of such a chart inside a platform."""
