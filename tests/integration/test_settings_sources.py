"""The commands take a stack's settings from wherever Pulumi does."""

import json
import os
from pathlib import Path

import pytest
import yaml

from gpu_lifecycle.automation import pulumi_cli
from gpu_lifecycle.automation.stack_edits import with_entry, write_files
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.program.project import Project
from tests.support.stacks import Stack
from tests.support.texts import AWKWARD


@pytest.fixture
def stack(tmp_path):
    return Stack(tmp_path, Path(os.devnull))


def add_to(path, **keys):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))


def test_project_level_config_counts_and_the_stack_file_wins(stack):
    shared = {"addons": {"kueue": {"version": "0.17.0"}}, "cluster": {"context": "everywhere"}}
    add_to(stack.root / "Pulumi.yaml", config={f"gpu-lifecycle:{key}": {"value": each} for key, each in shared.items()})
    add_to(stack.file, config={"gpu-lifecycle:cluster": {"context": "prod"}})

    shown = stack.cli("config", "show", "--stack", stack.name, "--output", "json").ok().json

    assert shown["settings"] == {"addons": {"kueue": {"version": "0.17.0"}}, "cluster": {"context": "prod"}}


def test_no_entry_is_written_that_would_hide_the_projects_add_ons(stack):
    add_to(stack.root / "Pulumi.yaml", config={"gpu-lifecycle:addons": {"value": {"kueue": {"version": "0.17.0"}}}})
    add_to(stack.file, config={"gpu-lifecycle:cluster": {"context": "prod"}})

    with pytest.raises(ConfigError, match="Copy the list into the stack file"):
        with_entry(Project.around(stack.root), stack.name, "nfd", {"external": True})


def test_pulumi_reads_a_written_entry_as_it_was_given(stack, monkeypatch):
    for name, value in stack.variables.items():
        monkeypatch.setenv(name, value)
    values = {"plain": [*AWKWARD, "\u2028a\nb"], "secret": "a\r\nb\x85c\r"}
    project, entry = Project.around(stack.root), {"version": "0.17.0", "values": values}

    write_files({stack.file: with_entry(project, stack.name, "kueue", entry, [("values", "secret")])})

    read = json.loads(stack.pulumi("config", "--json", "--show-secrets").ok().stdout)["gpu-lifecycle:addons"]
    assert json.loads(read["value"])["kueue"] == entry


def test_an_environment_is_opened_by_pulumi_and_its_secrets_are_masked(stack, monkeypatch):
    """Only Pulumi Cloud has environments, so its answer is stood in for."""
    add_to(stack.file, environment=["gpu/prod"])
    addons = {"kueue": {"version": "0.17.0", "values": {"token": "swordfish"}}}
    config = {
        "gpu-lifecycle:cluster": {"value": json.dumps({"context": "prod"}), "secret": False},
        "gpu-lifecycle:addons": {"value": json.dumps(addons), "secret": True},
    }
    monkeypatch.setattr(pulumi_cli, "pulumi", lambda *_: json.dumps(config))

    settings = pulumi_cli.masked_settings(Project.around(stack.root), stack.name)

    assert settings.cluster.context == "prod"
    assert (settings.addons["kueue"].version, settings.addons["kueue"].values) == ("0.17.0", {"token": "[secret]"})
