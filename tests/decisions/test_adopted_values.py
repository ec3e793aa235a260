"""The values that `adopt` writes are the release's when the stack is loaded again."""

import base64
import json
import random
import subprocess

import pytest
from click.testing import CliRunner

from gpu_lifecycle.charts.render import user_values
from gpu_lifecycle.cli.main import main
from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import read_settings
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM
from tests.decisions.charts import plain
from tests.fake.cluster import CONTEXT
from tests.support.sources import write_chart
from tests.support.texts import AWKWARD, PIECES

STACK_FILE = f"""\
config:
  gpu-lifecycle:cluster: {{context: {CONTEXT}, kubeconfig: ../kubeconfig}}
  gpu-lifecycle:addons:
    # Why we run it.
    kueue:
      version: 0.17.0
      values:
        folded: >
          one
          two

            three
"""


@pytest.fixture
def adopt(fake, fake_stack):
    def run(values, stack_file=STACK_FILE):
        fake.helm_install(plain("shop"), "shop", "shop")
        record = fake.get(kinds.SECRET.named("sh.helm.release.v1.shop.v1", "shop"))
        content = releases.decode(record) | {"config": values}
        fake.patch(Ref.of(record), {"data": {"release": releases.encode(record, content)}})
        (fake_stack.root / "Pulumi.test.yaml").write_bytes(stack_file.encode())
        arguments = ["shop", "-n", "shop", "--chart", "shop", "-s", "test", "-C", str(fake_stack.root), "--yes"]
        done = CliRunner().invoke(main, ["adopt", *arguments], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return read_settings(Project.around(fake_stack.root), "test").addons["shop"]

    return run


def test_every_value_reads_back_and_the_stack_files_own_lines_stay(adopt, fake_stack):
    seeded = random.Random(17)
    texts = [*AWKWARD, *("".join(seeded.choices(PIECES, k=seeded.randint(1, 8))) for _ in range(300))]
    values = {"texts": texts, "keys": dict.fromkeys(texts, 1), "tag": 1.25, "empty": [{}, [], None]}

    assert user_values(adopt(values), fake_stack.root) == values
    assert (fake_stack.root / "Pulumi.test.yaml").read_text().startswith(STACK_FILE)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_stack_file_keeps_its_line_endings_and_comments(adopt, fake_stack, ending):
    before = f'{STACK_FILE}        odd: "a\x85b"  # Stays.\n'.replace("\n", ending)
    after = "  # The end.\n  gpu-lifecycle:backupDir: saved\n".replace("\n", ending)

    adopt({"text": "a\r\nb\x85c"}, before + after)

    written = (fake_stack.root / "Pulumi.test.yaml").read_bytes().decode()
    assert written.startswith(f"{before}    shop:{ending}") and written.endswith(ending + after)
    assert written.count("\n") == written.count(ending)


def test_helm_reads_the_values_file_alike(adopt, fake_stack, tmp_path):
    values = {"texts": AWKWARD, "keys": {"y": 1, "1e3": 2}, "tag": 1.25}
    [file] = adopt(values).values_files
    chart = write_chart(tmp_path / "echo", "echo: {{ toJson .Values | b64enc }}")["chart"]

    command = [program(HELM), "template", chart, "--values", fake_stack.root / file]
    echoed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()[-1]

    assert json.loads(base64.b64decode(echoed)) == values
