"""Pulumi must run our Python projects the same way wherever they lie, and whatever made the virtualenv."""

import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.model.yamlfile import read_mapping
from gpu_lifecycle.toolchain.tools import PROVIDER
from tests.support.sources import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
NEEDED = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize("in_virtualenv", [True, False])
def test_no_project_leaves_its_toolchain_to_a_lock_file_above_it(tmp_path, monkeypatch, in_virtualenv):
    monkeypatch.setattr(sys, "base_prefix", "/elsewhere" if in_virtualenv else sys.prefix)
    init_project(tmp_path, "gpus")

    for file in (tmp_path / "Pulumi.yaml", CHECKOUT / "Pulumi.yaml", CHECKOUT / "policies/PulumiPolicy.yaml"):
        assert read_mapping(file)["runtime"]["options"]["toolchain"] == "pip"


def test_the_package_brings_the_pip_that_this_toolchain_runs():
    assert "pip" in NEEDED


def test_users_choose_their_own_kubernetes_sdk():
    assert all(version in NEEDED["pulumi-kubernetes"] for version in (PROVIDER.version, "4.29.0", "4.34.2"))
