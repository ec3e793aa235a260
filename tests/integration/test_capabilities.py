"""A chart sees the APIs of its cluster and no others, under both major versions of Helm."""

import subprocess

import pytest
import yaml

from gpu_lifecycle.charts import helm
from gpu_lifecycle.charts.helm import Capabilities, template
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM, HELM_3
from tests.support.tools import installed

SEEN = """
kind: Seen
name: {{ .Chart.Name }}
lacked: {{ .Capabilities.APIVersions.Has "policy/v1beta1" }}
lackedInTpl: {{ tpl "{{ $.Capabilities.APIVersions.Has \\"policy/v1beta1\\" }}" . }}
served: {{ .Capabilities.APIVersions.Has "apps/v1" }}
count: {{ len .Capabilities.APIVersions }}
"""
OTHER_FACTS = """
kind: Facts
whole: {{ .Capabilities.KubeVersion }}
{{- with .Capabilities.KubeVersion }}
parts: {{ .Version }} {{ .GitVersion }} {{ .Major }} {{ .Minor }} {{ .String }}
{{- end }}
helm: {{ .Capabilities.HelmVersion.Version }}
template: {{ .Template.Name }}
files: {{ range $name, $_ := .Files }}{{ $name }} {{ end }}
"""


def write_chart(folder, name):
    (folder / "templates/deep").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(f"{{apiVersion: v2, name: {name}, version: 1.0.0}}")
    (folder / "templates/deep/seen.yaml").write_text(SEEN)
    return folder


@pytest.fixture(params=[HELM, HELM_3], ids=["helm 4", "helm 3"])
def any_helm(request, monkeypatch):
    installed(request.param)
    monkeypatch.setattr(helm, "HELM", request.param)


@pytest.fixture(params=["folder", "archive"])
def chart(request, tmp_path):
    top = write_chart(tmp_path / "top", "top")
    write_chart(write_chart(top / "charts/child", "child") / "charts/grandchild", "grandchild")
    (top / "templates/facts.yaml").write_text(OTHER_FACTS)
    (top / ".helmignore").write_text("ignored/\n")
    for folder in ("ignored", "kept"):
        (top / folder).mkdir()
        (top / folder / "file").write_text("text")
    if request.param == "folder":
        return top
    subprocess.run([program(HELM), "package", top], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "top-1.0.0.tgz"


def rendered(chart, apis):
    found = list(yaml.safe_load_all(template(chart, "release", "default", {}, Capabilities("v1.31.4-gke.1", apis))))
    return [[each for each in found if each["kind"] == kind] for kind in ("Seen", "Facts")]


def test_every_subchart_sees_just_the_clusters_apis_however_many_and_all_else_as_helm_has_it(any_helm, chart):
    apis = ["apps/v1", *(f"service-{number}.provider.example.com/v1beta1/ManagedResource" for number in range(5000))]

    (seen, facts), (unconfined, helms_facts) = rendered(chart, apis), rendered(chart, [])

    expected = {"kind": "Seen", "lacked": False, "lackedInTpl": False, "served": True, "count": len(apis)}
    assert {each.pop("name"): each for each in seen} == dict.fromkeys(("top", "child", "grandchild"), expected)
    assert all(each["lacked"] for each in unconfined)
    assert facts == helms_facts
    assert facts[0]["whole"].startswith("v1.31.4")
