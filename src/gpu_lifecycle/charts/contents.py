"""This module reads what a chart and its subcharts say about their values. Helm shows only the top chart's defaults.

Call it once Helm has rendered the chart: Helm's limits on an archive's size are then known to hold.
"""

import io
import json
import os
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.yamlfile import documents

_LARGEST_FILE = 5 * 2**20  # Helm refuses a larger one, so it must be one that .helmignore names.


@dataclass(frozen=True)
class Chart:
    """These are the parts of a chart that tell which values it takes."""

    metadata: Obj
    defaults: Obj
    schema: Any
    texts: list[str]  # Its files that name `Values`. A template can render any file with `tpl`.
    subcharts: list["Chart"]
    templates: list[str]


def read_chart(path: Path) -> Chart:
    if path.is_dir():
        return _chart(dict(_folder_files(path)))
    with path.open("rb") as archive:
        return _chart(dict(_archive_files(archive)))


def _folder_files(root: Path) -> Iterator[tuple[str, bytes]]:
    for folder, below, names in os.walk(root, followlinks=True):
        below[:] = [name for name in below if not name.startswith(".")]
        for file in (Path(folder, name) for name in names):
            if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
                yield file.relative_to(root).as_posix(), file.read_bytes()


def _archive_files(archive: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    with tarfile.open(fileobj=archive, mode="r:gz") as packed:
        for member in packed:
            if member.isfile() and (file := packed.extractfile(member)):
                yield member.name.partition("/")[2], file.read()


def _chart(files: Mapping[str, bytes]) -> Chart:
    texts, subcharts = [], []
    folders: dict[str, dict[str, bytes]] = defaultdict(dict)
    for name, content in files.items():
        match name.split("/", 2):
            case ["charts", folder, rest]:
                folders[folder][rest] = content
            case ["charts", archive] if archive.endswith(".tgz"):
                subcharts.append(_chart(dict(_archive_files(io.BytesIO(content)))))
            case _ if b"Values" in content:
                texts.append(content.decode(errors="replace"))
    subcharts += [_chart(each) for each in folders.values() if "Chart.yaml" in each]
    # A chart of apiVersion v1 lists its dependencies in a file of their own.
    metadata = _mapping(files, "Chart.yaml") | _mapping(files, "requirements.yaml")
    templates = [content.decode(errors="replace") for name, content in files.items() if name.startswith("templates/")]
    schema = json.loads(files.get("values.schema.json") or "{}")
    return Chart(metadata, _mapping(files, "values.yaml"), schema, texts, subcharts, templates)


def _mapping(files: Mapping[str, bytes], name: str) -> Obj:
    found = documents(files.get(name, b"").decode("utf-8-sig"), name, strict_keys=False)
    return next((each.value for each in found if isinstance(each.value, dict)), {})
