"""`render` prints what `up` applies, and no secret. Helm is the real one."""

import base64
import json

import pytest
import yaml
from click.testing import CliRunner

from gpu_lifecycle.cli.main import main
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.ownership import IDENTITY
from gpu_lifecycle.model.values import has_merged
from tests.decisions.charts import hook_job, widgets
from tests.fake.addons import manifest_text
from tests.support.commands import stack_command
from tests.support.sources import samples, write_chart

TEMPLATE = """
{{- $made := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: keys}
data: {made: {{ b64enc $made }}, given: {{ b64enc .Values.phrase }}}
stringData: {fixed: marker-of-the-chart}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data:
  seed: "x{{ $made }}"
  pin: "{{ randAlpha 6 }}"
  sealed: {{ quote .Values.sealed }}
  password: {{ .Values.password }}
  size: "1e3"
  file: {{ toJson .Values.file }}
"""


@pytest.fixture
def shop(fake_stack):
    (fake_stack.root / "values.yaml").write_text("{file: old, phrase: marker-in-a-secret, password: marker-by-name}")
    values = {"sealed": {"secure": "v1:marker-encrypted"}, "file": "a: 1\nb: 2\n"}
    chart = write_chart(fake_stack.root / "shop", TEMPLATE) | {"values": values, "valuesFiles": ["values.yaml"]}
    login = {"name": "login", "username": "robot", "password": "marker-login", "registry": "mirror.example"}
    return fake_stack.configure({"shop": chart}, imagePullSecrets=[login])


def test_the_objects_are_those_that_up_applies(fake, fake_stack):
    fake_stack.configure({"widgets": widgets(), **samples("nfd")}, imageRegistry="mirror.example")
    printed = list(yaml.safe_load_all(stack_command(fake_stack, "render").ok().stdout))
    assert not fake.writes()

    fake_stack.up().ok()

    marked = {ref for ref, facts in fake.inventory().items() if IDENTITY in facts[3]}
    assert set(map(Ref.of, printed)) == {ref for ref in marked if ref.kind.name != "Lease"}
    assert [obj["kind"] for obj in printed if not has_merged(fake.get(Ref.of(obj)), obj)] == []
    one = stack_command(fake_stack, "render", "widgets", "-o", "json").ok().json["objects"]
    assert one == [obj for obj in printed if "widgets" in json.dumps(obj)]


def test_no_secret_and_no_generated_value_is_printed(shop):
    text = stack_command(shop, "render").ok().text

    data = {obj["metadata"]["name"] + obj["kind"]: obj.get("data") for obj in yaml.safe_load_all(text)}
    assert data["keysSecret"] == {"made": "[secret]", "given": "[secret]"}
    assert data["loginSecret"] == {".dockerconfigjson": "[secret]"}
    hidden = dict.fromkeys(("seed", "pin", "sealed", "password"), "[secret]")
    assert data["shopConfigMap"] == {**hidden, "size": "1e3", "file": "a: 1\nb: 2\n"}
    assert "size: '1e3'\n  file: |\n" in text
    assert "marker" not in text
    assert base64.b64encode(b"marker").decode() not in text


def test_values_are_merged_and_masked(shop):
    printed = yaml.safe_load(stack_command(shop, "render", "shop", "--values").ok().stdout)

    assert printed == {"file": "a: 1\nb: 2\n", **dict.fromkeys(("phrase", "password", "sealed"), "[secret]")}


def test_values_include_the_derived_ones(fake_stack):
    fake_stack.configure(samples("nfd", "nvidia"))

    values = stack_command(fake_stack, "render", "nvidia", "--values", "-o", "json").ok().json["values"]

    assert values.keys() == {"nvidia"}
    assert values["nvidia"]["nfd"] == {"enabled": False}


def test_the_hooks_of_a_delete_are_left_out(fake_stack):
    hooks = [hook_job("last", "post-install,post-upgrade"), hook_job("first", "pre-install")]
    chart = write_chart(fake_stack.root / "w", manifest_text([*widgets(), *hooks, hook_job("wipe", "pre-delete")]))
    fake_stack.configure({"widgets": chart | {"hooks": {"*": "run"}}})

    text = stack_command(fake_stack, "render").ok().stdout

    names = [obj["metadata"]["name"] for obj in yaml.safe_load_all(text)]
    assert (names[1], names[-1], "wipe" in names) == ("first", "last", False)
    assert "# widgets: hook post-install, post-upgrade\n" in text


def test_an_addon_that_has_nothing_to_print_is_refused(fake_stack):
    fake_stack.configure({"widgets": widgets(), "kueue": {"external": True}})

    stack_command(fake_stack, "render", "widget").fails("Did you mean 'widgets'?", code=2)
    stack_command(fake_stack, "render", "kueue").fails("It is marked `external: true`", code=2)
    stack_command(fake_stack, "render", "widgets", "--values").fails("has no values", code=2)


def test_an_empty_stack_file_is_refused(fake_stack):
    (fake_stack.root / "Pulumi.empty.yaml").write_text("")

    done = CliRunner().invoke(main, ["render", "--stack", "empty", "-C", str(fake_stack.root)])

    assert done.exit_code == 2 and "nothing to render" in done.stderr
