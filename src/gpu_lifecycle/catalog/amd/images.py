"""This module finds the images that a DeviceConfig names."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog.amd.names import section_of
from gpu_lifecycle.model.images import ImageField
from gpu_lifecycle.model.objects import Obj

# Each image: its section, its field, and the switch of the section that turns it on.
_IMAGES = (
    ("commonConfig", "initContainerImage", ""),
    ("commonConfig.utilsContainer", "image", ""),
    ("devicePlugin", "devicePluginImage", "enableDevicePlugin"),
    ("devicePlugin", "nodeLabellerImage", "enableNodeLabeller"),
    ("metricsExporter", "image", "enable"),
    ("metricsExporter.rbacConfig", "image", "enable"),
    ("configManager", "image", "enable"),
    ("testRunner", "image", "enable"),
    ("draDriver", "image", "enable"),
    ("remediationWorkflow", "testerImage", "enable"),
    ("remediationWorkflow", "configMapImage", "enable"),
)
_PULLING_SECTIONS = (
    "commonConfig.utilsContainer",
    "devicePlugin",
    "metricsExporter",
    "configManager",
    "testRunner",
    "draDriver",
)


def operand_images(config: Obj) -> Iterator[ImageField]:
    """Yield a DeviceConfig's images, but not `driver.image`: that is where KMM stores the drivers it builds."""
    for path, field, switch in _IMAGES:
        if (section := section_of(config, path)).get(field):
            yield ImageField(section, field, is_used=not switch or section.get(switch, switch != "enable"))


def use_pull_secrets(config: Obj, names: Sequence[str]) -> None:
    for path in _PULLING_SECTIONS:
        if (section := section_of(config, path)) and not section.get("imageRegistrySecret"):
            section["imageRegistrySecret"] = {"name": names[0]}  # It takes only one.
