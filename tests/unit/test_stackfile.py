import json
from pathlib import Path

import pytest
import yaml

from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import StackConfig, load_settings, read_settings
from tests.support.sources import CHECKOUT

CLUSTER = "  gpu-lifecycle:cluster: {context: prod}\n"


@pytest.fixture
def project(tmp_path):
    init_project(tmp_path, "fleet")
    return Project.around(tmp_path / "stacks")


def settings_from(project, text, **files):
    for name, content in {"Pulumi.prod": text, **files}.items():
        (project.stack_folder / f"{name}.yaml").write_text(content)
    return read_settings(project, "prod")


def addons(text):
    return f"config:\n{CLUSTER}  gpu-lifecycle:addons: {text}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (addons("{kueue: {verison: 0.17.0}}"), "addons.kueue: unknown key 'verison'. Did you mean 'version'?"),
        (addons("{keue: {version: 0.17.0}}"), "unknown add-on 'keue'. Did you mean 'kueue'?"),
        (addons("{kueue: }"), "addons.kueue: set `version`"),
        (addons("{kueue: {version: latest}}"), "'latest' is not an exact version"),
        (addons("{nvidia: {version: v26.3.3, values: {driver: {version: 550.90}}}}"), "line 3: YAML reads"),
        (addons("{kueue: {external: true, version: 0.17.0}}"), "cannot be combined with `version`"),
        (addons("{kueue: {manifests: k.yaml, values: {a: 1}}}"), "cannot be combined with `values`"),
        (addons("{kueue: {version: 0.17.0, timeout: soon}}"), "'soon' is not a duration"),
        (addons("{kueue: {version: 0.17.0, namespace: Kueue}}"), "'Kueue' is not a name"),
        (addons("[kueue]"), "addons: this must be a mapping"),
        (addons("{nfd: {version: 0.19.0}, nfd: {version: 0.17.4}}"), "line 3: the key 'nfd' appears twice"),
        ("config:\n  gpu-lifecycle:addons: {}\n", "cluster: this is required"),
        ("config:\n  gpu-lifecycle:cluster: {kubeconfig: k}\n", "The current context is never assumed"),
        # Each of these would otherwise read as "no add-ons", and remove the whole stack.
        (f"config:\n{CLUSTER}  gpu-lifecycle:adons: {{}}\n", "Did you mean 'addons'?"),
        (f"config:\n{CLUSTER}  gpu_lifecycle:addons: {{}}\n", "would be ignored"),
        (f"config:\n{CLUSTER}  addons: {{}}\n", "'fleet:addons' would be ignored"),
        (f"config:\n{CLUSTER}gpu-lifecycle:addons: {{}}\n", "is outside `config:`"),
        (f"config:\n{CLUSTER}  gpu-lifecycle:extends: [absent.yaml]\n", "Cannot read"),
        (
            addons("{}") + "  gpu-lifecycle:allow: [{id: wrong-cluster, addon: nfd, version: removed, reason: x}]\n",
            "'wrong-cluster' is not a finding that can be waived",
        ),
    ],
)
def test_mistakes_are_named(project, text, message):
    with pytest.raises(ConfigError) as error:
        settings_from(project, text)
    assert message in str(error.value)


def test_profiles_merge_as_helm_merges_values(project):
    settings = settings_from(
        project,
        addons("{nvidia: {values: {mig: {strategy: mixed}, list: [3]}}, kueue: null}")
        + "  gpu-lifecycle:extends: [stacks/h100.yaml]\n",
        h100="extends: [stacks/base.yaml]\naddons: {nvidia: {version: v26.3.3, timeout: 1h30m}}\n",
        base=addons("{nvidia: {version: v25.10.1, values: {mig: {a: 1}, list: [1, 2]}}, kueue: {version: 0.17.0}}"),
    )

    assert list(settings.addons) == ["nvidia"]
    nvidia = settings.addons["nvidia"]
    assert (nvidia.version, nvidia.timeout) == ("v26.3.3", 5400)
    assert nvidia.values == {"mig": {"a": 1, "strategy": "mixed"}, "list": [3]}


@pytest.mark.parametrize(
    ("profile", "message"),
    [("extends: [stacks/base.yaml]", "leads back to"), ("backupDir: {secure: abc}", "only in a stack file")],
)
def test_bad_profiles(project, profile, message):
    with pytest.raises(ConfigError, match=message):
        settings_from(project, f"config:\n{CLUSTER}  gpu-lifecycle:extends: [stacks/base.yaml]\n", base=profile)


def test_a_value_is_secret_unless_the_file_shows_it(project):
    settings_from(project, addons("{nfd: {version: 0.19.0, values: {a: {secure: xyz}, b: public}}}"))
    decrypted = {"nfd": {"version": "0.19.0", "values": {"a": "marked", "b": "public", "c": "from elsewhere"}}}
    values = {"gpu-lifecycle:cluster": '{"context": "prod"}', "gpu-lifecycle:addons": json.dumps(decrypted)}

    assert load_settings(project, "prod", StackConfig(values))[1] == []
    assert load_settings(project, "prod", StackConfig(values, ["gpu-lifecycle:addons"]))[1] == [
        "marked",
        "from elsewhere",
    ]


def test_every_example_is_valid(project):
    checkout = Project.around(CHECKOUT)
    assert read_settings(project, "example").addons["nvidia"].version == "v26.3.3"
    assert len(checkout.stack_files) >= 2
    for stack in checkout.stack_files:
        for addon in read_settings(checkout, stack).addons.values():
            for name in (*addon.objects, *addon.values_files):
                assert all(yaml.safe_load_all(Path(CHECKOUT, name).read_text()))
