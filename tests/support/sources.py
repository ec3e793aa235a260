"""Add-on entries for stack files: upstream's renders, and the project's sample charts."""

import re
import shutil
from pathlib import Path

import pytest

from gpu_lifecycle.sandbox.handle import SAMPLE_CHARTS
from tests.support import renders

CHECKOUT = Path(__file__).parents[2]
_RENDERS = CHECKOUT.parent / "shared" / "manifests"
RECORDINGS = {
    vendor: CHECKOUT.parent / "shared" / "recordings" / folder
    for vendor, folder in (("nvidia", "nvidia-v26.3.3"), ("amd", "amd-v1.5.1"))
}
_SUBCHARTS = SAMPLE_CHARTS / "gpustack-operator" / "charts"

SAMPLES = {
    "kueue": _SUBCHARTS / "kueue",
    "nfd": _SUBCHARTS / "node-feature-discovery",
    "csi-nfs": _SUBCHARTS / "csi-driver-nfs",
    "csi-s3": _SUBCHARTS / "csi-driver-s3",
    "nvidia": SAMPLE_CHARTS / "gpu-operator",
    "gpustack": SAMPLE_CHARTS / "gpustack-operator",
}
CURRENT = {
    "kueue": "kueue/v0.17.0",
    "nfd": "node-feature-discovery/v0.19.0",
    "csi-nfs": "csi-driver-nfs/v4.13.4",
    "csi-s3": "csi-driver-s3/v0.43.7",
    "nvidia": "nvidia-gpu-operator/v26.3.3-no-nfd",
}
_OTHERS = {"amd": "amd-gpu-operator/v1.4.1-no-nfd", "cert-manager": "cert-manager/v1.21.1"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def render_path(name):
    assert name in renders.NAMES, f"Add {name} to tests/support/renders.py, so that `make renders` makes it."
    path = (_RENDERS if _RENDERS.is_dir() else renders.FOLDER) / f"{name}.yaml"
    if not _RENDERS.is_dir() and not path.exists():
        pytest.skip("the vendors' rendered charts are missing: run `make renders`")
    return path


def recording_path(vendor, scenario):
    if not RECORDINGS[vendor].is_dir():
        pytest.skip("the recordings are not part of the project, and ../shared/recordings is absent")
    return RECORDINGS[vendor] / f"{scenario}.json"


def upstream(addon, render=None, **settings):
    return {"manifests": str(render_path(render or (CURRENT | _OTHERS)[addon])), **settings}


def sample(addon, **settings):
    return {"chart": str(SAMPLES[addon]), **settings}


def samples(*addons):
    return {addon: sample(addon) for addon in addons}


def variant(addon, folder, version=None, changes=(), files=(), **settings):
    """Another version of a sample chart. `changes` maps old text to new, and `files` names to contents."""
    chart = shutil.copytree(SAMPLES[addon], folder)
    for path in chart.rglob("*.yaml"):
        text = path.read_text()
        for old, new in dict(changes).items():
            text = text.replace(old, new)
        path.write_text(
            re.sub(r"(?m)^version: .*", f"version: {version}", text)
            if version and path == chart / "Chart.yaml"
            else text
        )
    for name, content in dict(files).items():
        (chart / name).write_text(content)
    return {"chart": str(chart), **settings}


def write_chart(folder, template, values=""):
    """A chart of one template, called after its folder."""
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text(f"apiVersion: v2\nname: {folder.name}\nversion: 1.0.0\n")
    (folder / "values.yaml").write_text(values)
    (folder / "templates" / "all.yaml").write_text(template)
    return {"chart": str(folder)}
