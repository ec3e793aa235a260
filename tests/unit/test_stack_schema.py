"""The JSON Schema of the stack file, judged by a real validator, agrees with the product's own validation."""

import json
import re
import textwrap

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft7Validator

from gpu_lifecycle.automation.scaffold import init_project, stack_schema
from gpu_lifecycle.cli.main import main
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import read_settings
from tests.support.sources import CHECKOUT

SCHEMA = json.loads(stack_schema())


def mistakes(text):
    """Return where the validator finds fault, as dotted paths."""
    errors = Draft7Validator(SCHEMA).iter_errors(yaml.safe_load(text))
    return {".".join(map(str, error.absolute_path)).removeprefix("config.gpu-lifecycle:") for error in errors}


def stack(**keys):
    lines = (f"  gpu-lifecycle:{key}: {value}\n" for key, value in {"cluster": "{context: prod}", **keys}.items())
    return "config:\n" + "".join(lines)


def kueue(keys):
    return stack(addons=f"{{kueue: {{version: 0.17.0, {keys}}}}}")


@pytest.fixture
def read(tmp_path):
    """Read a stack file's text as the product does."""
    (tmp_path / "Pulumi.yaml").write_text("name: gpus\n")
    (tmp_path / "base.yaml").write_text("cluster: {context: prod}\naddons: {nfd: {version: 0.19.0}}\n")

    def read(text):
        (tmp_path / "Pulumi.prod.yaml").write_text(text)
        return read_settings(Project.around(tmp_path), "prod")

    return read


def test_the_command_prints_a_valid_schema():
    printed = json.loads(CliRunner().invoke(main, ["config", "schema"]).stdout)

    Draft7Validator.check_schema(printed)
    assert printed == SCHEMA


def test_every_example_names_the_schema_and_fits_it(tmp_path):
    assert CliRunner().invoke(main, ["init", str(tmp_path / "new"), "--sandbox"]).exit_code == 0
    files = [*tmp_path.glob("new/stacks/Pulumi.*.yaml"), *CHECKOUT.glob("stacks/Pulumi.example*.yaml")]

    assert len(files) == 4
    for file in files:
        named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", file.read_text())[1]
        assert json.loads((file.parent / named).read_text()) == SCHEMA
        assert mistakes(file.read_text()) == set(), file


def test_init_overwrites_no_schema(tmp_path):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/stack.schema.json").write_text("{}")

    with pytest.raises(ConfigError, match=r"already has stacks/stack\.schema\.json"):
        init_project(tmp_path, "gpus")


def test_every_stack_file_in_the_manual_fits():
    pages = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]
    blocks = (each for page in pages for each in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text()))
    texts = [textwrap.dedent(block) for block in blocks if re.search(r"(?m)^ *gpu-lifecycle:\w+:", block)]

    assert len(texts) > 5
    for text in texts:
        whole = text if re.search(r"(?m)^config:", text) else "config:\n" + textwrap.indent(text, "  ")
        assert mistakes(whole) == set(), text


@pytest.mark.parametrize(
    "text",
    [
        "encryptionsalt: v1:abc\nenvironment: [shared]\n" + stack() + "  kubernetes:context: other\n  size: 3\n",
        stack(extends="base.yaml", cluster="{kubeconfig: k}", addons="{nfd: {values: {a: 1}}}"),
        stack(extends="[base.yaml]", cluster="null", addons="{nfd: null}", backupDir="null"),
        stack(addons="{ray: {chart: kuberay, repo: 'oci://r.example/c', version: v1.2.3-rc.1, after: [kueue]}}"),
        stack(imageRegistry="mirror.example:5000/gpu/"),
        stack(imagePullSecrets="[one, {name: two, registry: r.example, username: u, password: {secure: abc}}]"),
        stack(repositories="[{url: 'https://charts.example', caFile: ca.pem}]"),
        stack(allow="[{id: live-edits, addon: kueue, change: kdpbaomhcfel, reason: agreed}]"),
        kueue("timeout: 90, namespace: null, keepCrds: true, hooks: {'*': skip}, finalizers: [example.org/cleanup]"),
        kueue("timeout: 1h30m, values: {token: {secure: abc}}, objects: [queues.yaml, {kind: ResourceFlavor}]"),
        kueue("ignoreChanges: [{kind: Deployment, fields: [spec.replicas]}]"),
    ],
)
def test_what_the_product_accepts_fits(read, text):
    assert read(text).cluster.context == "prod"
    assert mistakes(text) == set()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (stack(adons="{}"), "adons"),
        (stack() + "gpu-lifecycle:addons: {}\n", "gpu-lifecycle:addons"),
        (stack() + "addons: {}\n", "addons"),
        (stack(cluster="{contxt: prod}"), "cluster"),
        (stack(extends="{a: b}"), "extends"),
        (stack(addons="[kueue]"), "addons"),
        (stack(addons="{My_Chart: {chart: c.tgz}}"), "addons"),
        (stack(addons="{kueue: {version: latest}}"), "addons.kueue.version"),
        (stack(addons="{ray: {chart: c.tgz, version: 1.2}}"), "addons.ray.version"),
        (kueue("keepCRDs: true"), "addons.kueue"),
        (kueue("protect: always"), "addons.kueue.protect"),
        (kueue("timeout: soon"), "addons.kueue.timeout"),
        (kueue("timeout: 0"), "addons.kueue.timeout"),
        (kueue("namespace: Kueue"), "addons.kueue.namespace"),
        (kueue("digest: abc"), "addons.kueue.digest"),
        (kueue("valuesFiles: one.yaml"), "addons.kueue.valuesFiles"),
        (kueue("objects: [3]"), "addons.kueue.objects.0"),
        (kueue("hooks: {prune: never}"), "addons.kueue.hooks.prune"),
        (kueue("ignoreChanges: [{kind: Deployment}]"), "addons.kueue.ignoreChanges.0"),
        (stack(imageRegistry="https://mirror.example"), "imageRegistry"),
        (stack(imagePullSecrets="[Bad_Name]"), "imagePullSecrets.0"),
        (
            stack(repositories="[{url: 'oci://r.example', username: u, password: {secret: x}}]"),
            "repositories.0.password",
        ),
        (stack(allow="[{id: wrong-cluster, addon: nfd, version: removed, reason: x}]"), "allow.0.id"),
        (stack(allow="[{id: live-edits, addon: nfd, change: abc, reason: x}]"), "allow.0.change"),
        (stack(allow="[{id: live-edits, addon: nfd, version: removed}]"), "allow.0"),
    ],
)
def test_a_mistake_is_marked_where_it_is(read, text, place):
    with pytest.raises(ConfigError):
        read(text)
    assert mistakes(text) == {place}
