"""A key that a chart does not know is named with a suggestion, and no key that could have an effect is."""

import io
import json
import tarfile

import pytest
import yaml

from gpu_lifecycle.charts.known_keys import unknown_keys
from gpu_lifecycle.model.values import merge, nested

DEFAULTS = """
node: {logLevel: 5, name: csi, podLabels: {team: a}, resources: {limits: {memory: 1Gi}}, extra: {}, unset: null}
storageClass: {create: false}
tolerations: [{operator: Exists}]
"""


def setting(*keys):
    return merge(*(nested(key, "value") for key in keys))


def chart_files(name="top", defaults=DEFAULTS, template="", **metadata):
    described = {"apiVersion": "v2", "name": name, "version": "1.0.0", **metadata}
    return {"Chart.yaml": yaml.safe_dump(described), "values.yaml": defaults, "templates/all.yaml": template}


def below(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def packed(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in below("chart", files).items():
            header = tarfile.TarInfo(name)
            header.size = len(as_bytes(content))
            tar.addfile(header, io.BytesIO(as_bytes(content)))
    return archive.getvalue()


@pytest.fixture
def unknown(tmp_path):
    """A function that checks values against a chart, which must come out the same as a folder and as an archive."""

    def check(files, values, derived=()):
        for name, content in {**below("folder", files), "chart.tgz": packed(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(as_bytes(content))
        found = unknown_keys(tmp_path / "folder", values, dict(derived))
        assert unknown_keys(tmp_path / "chart.tgz", values, dict(derived)) == found
        return found

    return check


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"storageClasses": [{"name": "fast"}]}, {"storageClasses": "storageClass"}),
        (setting("node.logLevl", "node.NAME"), {"node.logLevl": "node.logLevel", "node.NAME": "node.name"}),
        (setting("nodes.logLevel", "nodes.name"), {"nodes": "node"}),
        (setting("logLevel", "node.storageClass"), {"logLevel": "node.logLevel", "node.storageClass": "storageClass"}),
        ({"node.logLevel": 2}, {"node.logLevel": "node.logLevel"}),
        ({"zebra": None, 7: 1}, {"zebra": "", "7": ""}),
        (setting("node.podLabels.a", "node.resources.requests.cpu", "node.extra.a.b", "node.unset.a", "global.a"), {}),
        ({"tolerations": [{"key": "gpu"}], "node": None, "storageClass": False}, {}),
    ],
)
def test_by_the_defaults(unknown, values, expected):
    assert unknown(chart_files(), values) == expected


@pytest.mark.parametrize(
    "template",
    [
        "{{ .Values.node.hidden }}",
        "{{- if $.Values.node.hidden -}} {{ end }}",
        "{{ with .Values.node }}{{ if .name }}{{ end }}{{ .hidden }}{{ end }}",
        "{{ with .Values }}{{ with .storageClass }}{{ else }}{{ .node.hidden }}{{ end }}{{ end }}",
        "{{ with .Values.storageClass }}{{ else with $.Values.node }}{{ .hidden }}{{ end }}",
        "{{ $n := .Values.node | default dict }}{{ range .Values.tolerations }}{{ $n.hidden }}{{ end }}",
        "{{ (.Values.node).hidden }}",
        '{{ index .Values "node" "hidden" }}',
        '{{ if hasKey (get .Values "node") `hidden` }}{{ end }}',
        '{{ .Values.AsMap | dig "node" "hidden" "}}" }}',
        '{{ define "helper" }}{{ .context.Values.node.hidden }}{{ end }}',
        '{{ tpl "{{ .Values.node.hidden }}" . }}',
        '{{/* it\'s not {{ toYaml .Values.node }} */}}{{ printf\n  "%s" .Values.node.hidden }}',
    ],
)
def test_a_key_that_only_a_template_reads_is_known_and_no_other(unknown, template):
    found = unknown(chart_files(template=template), setting("node.hidden.any", "node.hiden", "hidden"))
    assert found == {"node.hiden": "node.hidden", "hidden": "node.hidden"}


@pytest.mark.parametrize(
    "template",
    [
        "{{ toYaml .Values.node | nindent 4 }}",
        "{{ .Values.node | toJson }}",
        "{{ with .Values.node }}{{ toYaml . }}{{ end }}",
        "{{ range $key, $value := .Values.node }}{{ end }}",
        '{{ $n := .Values.storageClass.create }}{{ $n = .Values.node }}{{ toYaml (omit $n "name") }}',
        '{{ include "helper" (dict "root" $ "part" .Values.node) }}',
        '{{ template "helper" .Values.node }}',
        "{{ if index .Values.node .Release.Name }}{{ end }}",
    ],
)
def test_a_map_that_a_template_uses_whole_takes_any_key(unknown, template):
    assert unknown(chart_files(template=template), setting("node.any", "zebra")) == {"zebra": ""}


def test_a_value_or_a_plain_file_can_be_a_template(unknown):
    files = chart_files() | {"files/settings.conf": "{{ .Values.inFile }}"}
    values = {"node": {"name": "{{ .Values.inValue }}"}, **setting("inFile", "inValue", "zebra")}
    assert unknown(files, values) == {"zebra": ""}


def test_the_schema_adds_keys_and_free_maps(unknown):
    node = {"allOf": [{"properties": {"listed": {}, "child": {"$ref": "#/$defs/node"}}}]}
    properties = {"node": {"$ref": "#/$defs/node"}, "storageClass": {"additionalProperties": {"type": "string"}}}
    files = chart_files() | {"values.schema.json": json.dumps({"properties": properties, "$defs": {"node": node}})}

    found = unknown(files, setting("node.listed", "node.child.listed", "node.child.lsted", "storageClass.any"))

    assert found == {"node.child.lsted": "node.child.listed"}


def test_subcharts_are_known_by_their_aliases_with_their_switches(unknown):
    dependencies = [
        {"name": "driver", "alias": "first", "condition": "first.enabled, drivers.on", "tags": ["storage"]},
        {"name": "driver", "alias": "second"},
    ]
    driver = chart_files("driver") | below("charts/inner", chart_files("inner", "port: 1"))
    library = chart_files("common", "", '{{ define "name" }}{{ .Values.nameOverride }}{{ end }}', type="library")
    files = chart_files(defaults="", dependencies=dependencies) | below("charts/common", library)
    right = ("first.enabled", "drivers.on", "tags.storage", "second.node.name", "second.global.a", "nameOverride")

    found = unknown(
        files | {"charts/driver-1.0.0.tgz": packed(driver)},
        setting(*right, "first.node.logLevl", "second.inner.prot", "driver.node"),
    )

    assert found == {
        "first.node.logLevl": "first.node.logLevel",
        "second.inner.prot": "second.inner.port",
        "driver": "drivers",
    }


def test_a_key_that_the_product_sets_is_known_even_if_the_user_sets_it_too(unknown):
    assert unknown(chart_files(), setting("cdi.enabled", "zebra"), setting("cdi.enabled")) == {"zebra": ""}


def test_a_chart_that_cannot_be_understood_accuses_no_key(unknown):
    assert unknown(chart_files() | {"values.schema.json": "{"}, setting("zebra")) == {}
