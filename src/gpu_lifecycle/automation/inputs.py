"""The local files that a stack reads, besides its stack file."""

import hashlib
from pathlib import Path

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import profile_files, read_settings


def input_paths(project: Project, stack: str) -> list[Path]:
    """Profiles, values, objects, manifests and charts. Some are folders."""
    names = [
        name
        for addon in read_settings(project, stack).addons.values()
        for name in (*addon.values_files, *addon.objects, addon.manifests, addon.is_local_chart and addon.chart)
        if name
    ]
    return [*profile_files(project, stack), *(project.root / Path(name).expanduser() for name in names)]


def inputs_digest(project: Project, stack: str) -> str:
    """Of their content alone, so that it is the same in another checkout."""
    files = (file for path in input_paths(project, stack) for file in (path, *sorted(path.rglob("[!.]*"))))
    try:
        return digest([_file_digest(file) for file in files if file.is_file()])
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
