"""This module finds the images that a ClusterPolicy or an NVIDIADriver names, most of them in three fields."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.model.images import ImageField
from gpu_lifecycle.model.objects import Obj, dig

# They run only with `sandboxWorkloads.enabled`, whatever their own switch says.
_FOR_VIRTUAL_MACHINES = (
    "vgpuManager",
    "vgpuDeviceManager",
    "vfioManager",
    "sandboxDevicePlugin",
    "kataManager",
    "kataSandboxDevicePlugin",
)
# Kernel modules are built for one operating system.
_PER_OS = ("driver", "gds", "gdrcopy", "vgpuManager", "NVIDIADriver")


def image_sections(name: str, section: Obj, is_used: bool = True) -> Iterator[tuple[str, Obj, bool]]:
    is_used = is_used and section.get("enabled") is not False
    if section.get("image") and isinstance(section["image"], str):
        yield name, section, is_used
    for key, child in section.items():
        if isinstance(child, dict):
            yield from image_sections(key, child, is_used)


def _switched_sections(resource: Obj) -> Iterator[tuple[str, Obj, bool]]:
    spec = resource.get("spec") or {}
    off = () if dig(spec, "sandboxWorkloads", "enabled") else _FOR_VIRTUAL_MACHINES
    yield from image_sections(resource["kind"], {key: child for key, child in spec.items() if key not in off})
    for name in off:
        yield from image_sections(name, spec.get(name) or {}, False)


def image_field(section: Obj, shared: Obj, *, is_used: bool = True, per_os: bool = False) -> Iterator[ImageField]:
    """Yield a section's image, if it is complete. `shared` has the repository and version that the section lacks."""
    holder = section if section.get("repository") else shared
    if holder.get("repository"):
        version = str(section.get("version") or shared.get("version") or "")
        is_digest = version.startswith("sha256:")
        rest = f"/{section['image']}" + (f"{'@' if is_digest else ':'}{version}" if version else "")
        yield ImageField(holder, "repository", rest=rest, is_used=is_used, per_os=per_os and not is_digest)
    elif "/" in section["image"]:
        yield ImageField(section, "image", is_used=is_used)


def operand_images(resource: Obj) -> Iterator[ImageField]:
    for name, section, is_used in _switched_sections(resource):
        yield from image_field(section, {}, is_used=is_used, per_os=name in _PER_OS)


def use_pull_secrets(resource: Obj, names: Sequence[str]) -> None:
    for _, section, _ in _switched_sections(resource):
        section["imagePullSecrets"] = list(dict.fromkeys([*(section.get("imagePullSecrets") or []), *names]))
