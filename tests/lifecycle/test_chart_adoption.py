"""A chart that is not built in, with hooks and generated values, from the real Helm into a stack and back."""

import pytest
import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of, uid_of
from gpu_lifecycle.toolchain.tools import HELM
from tests.decisions.charts import CONTROLLER, HOME, WIDGET, annotated, hook_job, job, widgets
from tests.fake.addons import manifest_text
from tests.lifecycle.test_adoption import helm
from tests.support.sources import write_chart

pytestmark = pytest.mark.long
KEYS = kinds.SECRET.named("keys", HOME)
_KEYS = """---
{{- $found := lookup "v1" "Secret" .Release.Namespace "keys" }}
apiVersion: v1
kind: Secret
metadata: {name: keys}
data: {password: {{ if $found }}{{ $found.data.password }}{{ else }}{{ randAlphaNum 24 | b64enc }}{{ end }}}
"""


def test_it_is_adopted_upgraded_and_handed_back_with_its_first_password(box, stack, tmp_path):
    config = annotated(WIDGET.new("config", HOME), hook="post-install")
    hooks = [hook_job("migrate", "pre-upgrade", "word={{ .Values.token }}"), config]
    template = manifest_text([*widgets("{{ .Values.tag }}")[:-1], *hooks]) + _KEYS
    chart = write_chart(tmp_path / "toys", template, "{tag: one, token: ''}")["chart"]
    helm(HELM, stack, "install", "--create-namespace", "-n", HOME, "mine", chart, "--set=token=hunter2-marker").ok()
    password, uid = box.cluster.get(KEYS)["data"]["password"], uid_of(box.cluster.get(CONTROLLER))
    own = ("--stack", stack.name, "--yes")

    stack.configure({}).cli("adopt", "mine", "-n", HOME, *own).fails("Pass its repository with --repo")
    stack.cli("adopt", "mine", "-n", HOME, "--chart", chart, "--name", "widgets", *own).ok()
    stack.up().ok()
    assert not box.cluster.get(job("migrate"))

    stack.pulumi("config", "set", "--path", "gpu-lifecycle:addons.widgets.values.tag", "two").ok()
    plan = stack.cli("plan", "--stack", stack.name, "--output", "json").json
    assert [each["objects"] for each in plan["findings"] if each["id"] == "hooks-run"] == [[job("migrate").to_json()]]
    assert [each["subject"] for each in plan["changes"]] == [str(CONTROLLER)]
    stack.up().ok()
    assert box.cluster.get(job("migrate"))
    assert not any(secret in stack.state() for secret in (password, "hunter2-marker"))

    notes = b"gpu-notes: >\r\n  one\r\n\r\n    two\r\n"  # `pulumi config set` would change these lines.
    stack.file.write_bytes(stack.file.read_bytes().replace(b"\n", b"\r\n") + notes)
    stack.cli("handback", "widgets", *own).ok()
    assert stack.file.read_bytes().endswith(notes)
    assert yaml.safe_load(stack.file.read_text())["config"]["gpu-lifecycle:addons"] == {"widgets": {"external": True}}
    stack.destroy().ok()
    assert "gpu-lifecycle/stack" not in labels_of(box.cluster.get(Ref.of(config)))
    helm(HELM, stack, "upgrade", "-n", HOME, "mine", chart, "--reuse-values").ok()
    assert (box.cluster.get(KEYS)["data"]["password"], uid_of(box.cluster.get(CONTROLLER))) == (password, uid)
