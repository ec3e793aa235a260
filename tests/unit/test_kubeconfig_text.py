"""A kubeconfig's text, given where its path belongs, is refused without being shown."""

import base64
import gzip
import json

import pytest
import yaml
from click.testing import CliRunner

from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.cli.main import main
from gpu_lifecycle.cluster.credentials import KUBECONFIG_VARIABLE, load_credentials
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.settings import NOT_A_PATH
from gpu_lifecycle.model.target import Connection
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import StackConfig, load_settings, read_settings


def kubeconfig(**user):
    return {
        "apiVersion": "v1",
        "clusters": [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "users": [{"name": "u", "user": user}],
    }


CONFIG = kubeconfig(token="hunter2")
YAML = yaml.safe_dump(CONFIG)
TEXTS = {
    "yaml": YAML,
    "yaml on one line": " ".join(YAML.split()),
    "json": json.dumps(CONFIG, separators=(",", ":")),
    "base64": base64.b64encode(YAML.encode()).decode(),
    "wrapped base64": base64.encodebytes(YAML.encode()).decode(),
    "wrapped base64 on one line": base64.encodebytes(YAML.encode()).decode().replace("\n", " "),
    "base64 of utf-16": base64.b64encode(YAML.encode("utf-16")).decode(),
    "base64 of gzip": base64.b64encode(gzip.compress(YAML.encode(), mtime=0)).decode(),
    "short": "token: hunter2",
    "short base64": base64.b64encode(b"token: hunter2").decode(),
    "after a tilde": "~token: hunter2",
    "after a real path": f"{__file__}:token: hunter2",
    "too long for a name": "hunter2-" * 40,
}
each_text = pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)


@pytest.fixture(autouse=True)
def no_ambient_kubeconfig(monkeypatch, tmp_path):
    monkeypatch.delenv(KUBECONFIG_VARIABLE, raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))


def refusal(path=""):
    with pytest.raises(ConfigError) as error:
        load_credentials(Connection(context="c", kubeconfig=path))
    return str(error.value)


@each_text
@pytest.mark.parametrize("variable", ["KUBECONFIG", KUBECONFIG_VARIABLE])
def test_text_in_a_variable_is_refused_unseen(monkeypatch, variable, text):
    monkeypatch.setenv(variable, text)
    assert refusal() == f"{variable} {NOT_A_PATH}."


@pytest.mark.parametrize("text", [YAML, "~hunter2\0", "hunter2\0"])
def test_text_in_stored_state_is_refused_unseen(text):
    assert refusal(text) == f"`cluster.kubeconfig` {NOT_A_PATH}."


@each_text
def test_text_in_the_flag_is_refused_unseen(text):
    result = CliRunner().invoke(main, ["doctor", "--kubeconfig", text])
    assert (result.exit_code, result.output.splitlines()[-1]) == (2, f"Error: --kubeconfig {NOT_A_PATH}.")


def test_text_that_the_shell_split_into_words_is_refused_unseen():
    result = CliRunner().invoke(main, ["doctor", "--kubeconfig", *YAML.split()])
    assert (result.exit_code, result.output.splitlines()[-1]) == (2, f"Error: --kubeconfig {NOT_A_PATH}.")


@pytest.mark.parametrize("text", [*TEXTS.values(), CONFIG], ids=[*TEXTS, "mapping"])
def test_text_in_the_stack_file_never_becomes_a_setting(tmp_path, text):
    init_project(tmp_path, "fleet")
    project, cluster = Project.around(tmp_path), {"context": "c", "kubeconfig": text}
    file = project.stack_folder / "Pulumi.prod.yaml"
    file.write_text(yaml.safe_dump({"config": {"gpu-lifecycle:cluster": cluster}}))

    with pytest.raises(ConfigError) as from_file:
        read_settings(project, "prod")
    with pytest.raises(ConfigError) as from_pulumi:
        load_settings(project, "prod", StackConfig({"gpu-lifecycle:cluster": json.dumps(cluster)}))

    expected = f"{file}: gpu-lifecycle:cluster.kubeconfig: this {NOT_A_PATH}"
    assert str(from_file.value) == str(from_pulumi.value) == expected


@pytest.mark.parametrize("key", ["client-key", "tokenFile"])
def test_a_secret_in_place_of_a_path_within_a_kubeconfig_is_refused_unseen(tmp_path, key):
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig(**{key: TEXTS["base64"]})))
    assert refusal(str(tmp_path / "config")) == f"The kubeconfig's `{key}` {NOT_A_PATH}."


@pytest.mark.parametrize(
    "paths",
    ["kubeconfig", "/home/runner/work/fleet/clusters/production/kubeconfig", "~no-such-user/config", "a b/ü:c.yaml"],
)
def test_a_missing_path_is_named(paths):
    assert refusal(paths).startswith(f"There is no kubeconfig at {paths.replace(':', ', ')}.")


def test_a_file_with_an_odd_name_is_read(tmp_path):
    (tmp_path / '{"prod"}').write_text(YAML)
    connection = Connection(context="c", kubeconfig=f"{tmp_path}/absent:{tmp_path}/" + '{"prod"}')
    assert load_credentials(connection).authorization == "Bearer hunter2"
