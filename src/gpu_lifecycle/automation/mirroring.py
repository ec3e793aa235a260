"""This module lists a stack's images and downloads its charts, for an air-gapped site. Neither needs the cluster."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.charts.fetch import file_digest, locate_chart, published_version
from gpu_lifecycle.charts.helm import Capabilities
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.images import mirrored, qualified
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.plan.images import image_fields
from gpu_lifecycle.program.planning import plan_stack

ANY_OS = "<os>"
_CHECKSUMS = "SHA256SUMS"


@dataclass(frozen=True)
class Image:
    """This is a container image that an add-on can run."""

    image: str
    mirror: str  # Where the stack would pull it from, if it has an `imageRegistry`.
    addon: str
    used: bool  # False for an operand that is switched off.


@dataclass(frozen=True)
class PulledChart:
    """This is a downloaded chart, with the `chart` and `digest` settings that select the copy."""

    addon: str
    chart: str
    digest: str


def list_images(settings: StackSettings, root: Path, kube_version: str, systems: Sequence[str]) -> list[Image]:
    registry, upstream = settings.image_registry, settings.model_copy(update={"image_registry": None})
    found: dict[str, Image] = {}
    for install in plan_stack(upstream, root, Capabilities(kube_version, []), {}).installs:
        for field in image_fields(install):
            for suffix in [f"-{name}" for name in systems or [ANY_OS]] if field.per_os else [""]:
                name = qualified(field.image) + suffix
                if name not in found or not found[name].used:
                    found[name] = Image(name, mirrored(name, registry) if registry else "", install.name, field.is_used)
    return [found[name] for name in sorted(found)]


def pull_charts(settings: StackSettings, root: Path, folder: Path) -> list[PulledChart]:
    pulled: list[tuple[Path, PulledChart]] = []
    for name, addon in settings.addons.items():
        if addon.external or addon.manifests or addon.is_local_chart:
            say(f"{name}: this add-on uses no remote chart, so there is nothing to pull")
            continue
        entry = CATALOG[name]
        archive = locate_chart(entry, addon, root, settings.repositories)
        stem = entry.chart.name if name in CATALOG else (addon.chart or name).rstrip("/").rpartition("/")[2]
        file = folder / f"{re.sub(r'[^a-zA-Z0-9._-]', '-', stem)}-{published_version(entry, addon)}.tgz"
        if any(other.chart == str(file) and file_digest(source) != file_digest(archive) for source, other in pulled):
            file = file.with_name(f"{name}-{file.name}")  # Two publishers can have charts of one name.
        pulled.append((archive, PulledChart(name, str(file), f"sha256:{file_digest(archive)}")))
    folder = root / folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for archive, chart in pulled:
            shutil.copyfile(archive, root / chart.chart)
        # Of all in the folder, as several stacks may share it.
        lines = (f"{file_digest(path)}  {path.name}\n" for path in sorted(folder.glob("*.tgz")))
        (folder / _CHECKSUMS).write_text("".join(lines))
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
    return [chart for _, chart in pulled]
