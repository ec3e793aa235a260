"""`make renders`, against a chart repository on loopback."""

import pytest
import yaml
from click.testing import CliRunner

from gpu_lifecycle.charts.helm import run_helm
from tests.support import renders, sources

NVIDIA, NO_NFD, ABSENT = (f"nvidia-gpu-operator/{version}" for version in ("v26.3.3", "v26.3.3-no-nfd", "v25.3.4"))
TEMPLATE = """
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }} }
data: {nfd: {{ .Values.nfd.enabled }}, kubernetes: {{ .Capabilities.KubeVersion.Version }} }
---
kind: Pod
metadata: {name: check, annotations: {helm.sh/hook: test}}
"""


@pytest.fixture
def make_renders(server, empty_cache, tmp_path, monkeypatch):
    chart = tmp_path / "gpu-operator"
    sources.write_chart(chart, TEMPLATE, "nfd: {enabled: true}")
    (chart / "crds").mkdir()
    (chart / "crds/crd.yaml").write_text("kind: CustomResourceDefinition\n")
    run_helm(["package", str(chart), "--version=v26.3.3", f"--destination={tmp_path}"], "Packaging failed", "")
    server.publish_chart(tmp_path / "gpu-operator-v26.3.3.tgz", "gpu-operator", "v26.3.3")
    monkeypatch.setattr(sources, "_RENDERS", tmp_path / "absent")
    monkeypatch.setattr(renders, "FOLDER", tmp_path / "renders")
    options = [f"--repo={server.url}/charts", f"--into={renders.FOLDER}"]
    return lambda *names: CliRunner().invoke(renders.main, [*options, *names], catch_exceptions=False)


def test_a_test_that_was_skipped_gets_its_render_from_the_command_that_the_skip_names(make_renders, server):
    with pytest.raises(pytest.skip.Exception, match="`make renders`"):
        sources.render_path(NVIDIA)

    assert make_renders(NVIDIA, NO_NFD).exit_code == 0

    for name, has_nfd in ((NVIDIA, True), (NO_NFD, False)):
        crd, config = filter(None, yaml.safe_load_all((renders.FOLDER / f"{name}.yaml").read_text()))
        assert crd["kind"] == "CustomResourceDefinition"
        assert config["metadata"] == {"name": "gpu-operator", "namespace": "gpu-operator"}
        assert config["data"] == {"nfd": has_nfd, "kubernetes": "v1.34.3"}
        assert sources.render_path(name) == renders.FOLDER / f"{name}.yaml"
    assert make_renders(NVIDIA, NO_NFD).output == ""


def test_a_chart_that_cannot_be_fetched_fails_the_command_but_not_the_other_charts(make_renders):
    done = make_renders(ABSENT, NVIDIA)

    assert done.exit_code == 1
    assert f"Could not render {ABSENT}." in done.output
    assert list(renders.FOLDER.rglob("*.*")) == [renders.FOLDER / f"{NVIDIA}.yaml"]
