"""This module makes a chart see the cluster's APIs and no others, although Helm is given no cluster.

`helm template` appends `--api-versions` to every API that Helm was compiled with, and has no option to leave those
out. So Helm reads the chart with one more template, which runs first and cuts them off again.
"""

import gzip
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpu_lifecycle.model.errors import ConfigError

# Helm renders the deepest path first, whichever subchart it is in.
_PLACE = Path("templates", "gpu-lifecycle", *"_" * 24, "capabilities.yaml")
# `slice` keeps the list's type, and so its method `Has`. A copy of KubeVersion would lose its methods.
_TEMPLATE = """
{{- define "gpu-lifecycle.capabilities" }}
  {{- $_ := set .chart "Capabilities" .with }}
  {{- range .chart.Subcharts }}{{ include "gpu-lifecycle.capabilities" (dict "chart" . "with" $.with) }}{{ end }}
{{- end }}
{{- with .Capabilities }}
  {{- $apis := slice .APIVersions (sub (len .APIVersions) COUNT) }}
  {{- $k := .KubeVersion }}
  {{- $kube := dict "GitVersion" $k.GitVersion "Major" $k.Major "Minor" $k.Minor "String" $k.String }}
  {{- $with := dict "APIVersions" $apis "KubeVersion" (set $kube "Version" $k.Version) "HelmVersion" .HelmVersion }}
  {{- include "gpu-lifecycle.capabilities" (dict "chart" $ "with" $with) }}
{{- end }}
"""
_PRINTED_VERSION = re.compile(r"map\[GitVersion:\S+ Major:\S+ Minor:\S+ String:(\S+) Version:[^\s\]]+\]")


@contextmanager
def confined(chart: Path, apis: Sequence[str]) -> Iterator[Path]:
    """Yield a chart that is the given one, but sees only these APIs when they are its `--api-versions`."""
    if not apis:
        yield chart
        return
    text = _TEMPLATE.replace("COUNT", str(len(apis))).encode()
    with tempfile.TemporaryDirectory(prefix="gpu-lifecycle-chart-") as scratch:
        extended = Path(scratch, "chart")
        try:
            (_extend_folder if chart.is_dir() else _extend_archive)(chart, extended, text)
        except OSError as error:
            raise ConfigError(f"Cannot copy the chart {chart} to {scratch}: {error.strerror}.") from error
        yield extended


def with_plain_versions(rendered: str) -> str:
    """Put the version where a chart printed `.Capabilities.KubeVersion` whole, which is a map in a confined chart."""
    return _PRINTED_VERSION.sub(r"\1", rendered)


def _extend_folder(chart: Path, extended: Path, text: bytes) -> None:
    (extended / _PLACE).parent.mkdir(parents=True)
    (extended / _PLACE).write_bytes(text)
    for entry in (*chart.iterdir(), *chart.glob("templates/*")):
        if entry != chart / "templates":
            (extended / entry.relative_to(chart)).symlink_to(entry)


def _extend_archive(chart: Path, extended: Path, text: bytes) -> None:
    """Put one file before the archive's own. Gzip streams can be joined, so only Helm ever unpacks the archive."""
    header = tarfile.TarInfo(f"chart/{_PLACE}")
    header.size = len(text)
    with extended.open("wb") as target, chart.open("rb") as source:
        target.write(gzip.compress(header.tobuf() + text + bytes(-len(text) % tarfile.BLOCKSIZE)))
        shutil.copyfileobj(source, target)
