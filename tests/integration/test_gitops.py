"""What `init` writes for a pipeline. The steps that need a cluster run in tests/lifecycle/test_fleet.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpu_lifecycle.automation.scaffold import init_project
from tests.support.stacks import run
from tests.support.tools import ACTIONLINT, SHELLCHECK, installed
from tests.support.workflows import run_step

VARIABLES = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


@pytest.fixture
def root(tmp_path):
    init_project(tmp_path / "project", "gpus")
    return tmp_path / "project"


def test_the_workflows_pass_actionlint_and_their_scripts_shellcheck(root):
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
    linted = run([installed(ACTIONLINT), "-verbose", f"-shellcheck={installed(SHELLCHECK)}"], root, VARIABLES).ok()
    assert "Found 0 errors in 5 files" in linted.text

    # actionlint does not look into a composite action's steps.
    steps = yaml.safe_load((root / ".github/actions/gpu-setup/action.yaml").read_text())["runs"]["steps"]
    (root / "setup.sh").write_text("\n".join(step.get("run", "") for step in steps))
    run([installed(SHELLCHECK), "--shell=bash", "setup.sh"], root, VARIABLES).ok()


@pytest.mark.parametrize("number", [0, 6, 7])
def test_the_apply_workflow_has_a_job_for_each_wave_or_fails(root, number):
    names = [f"c{index}" for index in range(number)]
    for name in names:
        (root / f"stacks/Pulumi.{name}.yaml").touch()
    if names:
        fleet = {"stacks": dict.fromkeys(names), "waves": [{"name": name, "stacks": name} for name in names]}
        (root / "stacks/fleet.yaml").write_text(json.dumps(fleet))
    jobs = yaml.safe_load((root / ".github/workflows/gpu-apply.yaml").read_text())["jobs"]

    listed = run_step(root, "gpu-apply", "List the waves", VARIABLES)

    if number > len(jobs) - 1:
        listed.fails("The fleet has 7 waves")
    else:
        listed.ok()
        waves = json.loads((root.parent / "runner/output").read_text().removeprefix("waves="))
        assert [wave["stacks"] for wave in waves] == [[name] for name in names]
        for index in range(1, number):
            assert f"wave-{index}" in jobs[f"wave-{index + 1}"]["needs"]
            assert f"[{index}]" in jobs[f"wave-{index + 1}"]["with"]["wave"]


def test_init_keeps_the_project_portable_and_the_folders_own_files(tmp_path):
    (tmp_path / ".gitignore").write_text("notes")
    (tmp_path / "requirements.txt").write_text("mine\n")

    init_project(tmp_path, "gpus")

    assert yaml.safe_load((tmp_path / "Pulumi.yaml").read_text())["runtime"]["options"]["virtualenv"] == ".venv"
    assert (tmp_path / ".venv").resolve() == Path(sys.prefix).resolve()
    assert (tmp_path / ".gitignore").read_text().split() == ["notes", "__pycache__/", "backups/", ".venv"]
    assert (tmp_path / "requirements.txt").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("earlier", "request_made"),
    [("", "repos/team/gpus/issues/7/comments"), ("11\\n12", "--method PATCH repos/team/gpus/issues/comments/12")],
)
def test_the_plan_workflow_keeps_one_comment(root, earlier, request_made):
    """A script stands in for `gh`: it lists the ids of earlier comments, or prints its request."""
    stand_in, runner = root.parent / "gh", root.parent / "runner"
    stand_in.write_text(f'#!/bin/sh\nif [ "$2" = --paginate ]; then printf "{earlier}"; else echo "$@"; fi\n')
    stand_in.chmod(0o755)
    variables = {**VARIABLES, "PATH": f"{root.parent}:{VARIABLES['PATH']}", "GITHUB_REPOSITORY": "team/gpus"}
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)

    run_step(root, "gpu-plan", "Plan", variables).fails(code=2)
    sent = run_step(root, "gpu-plan", "Comment", variables, GH_TOKEN="", NUMBER="7").ok().stdout

    assert sent == f"api --silent {request_made} --field body=@{runner}/comment.md\n"
    comment = (runner / "comment.md").read_text()
    assert comment.startswith("<!-- gpu-lifecycle plan -->\n\n## Plan for the fleet: failed")
    assert "no revision 'HEAD^1'" in comment


def test_just_the_jobs_that_reach_a_cluster_may_sign_in_to_a_cloud(root):
    may_sign_in = {}
    for file in (root / ".github/workflows").iterdir():
        workflow = yaml.safe_load(file.read_text())
        for name, job in workflow["jobs"].items():
            may_sign_in[name] = job.get("permissions", workflow["permissions"]).get("id-token") == "write"
            for given in (step["with"] for step in job.get("steps", []) if "kubeconfig" in step.get("with", {})):
                assert given["role"] == ("apply" if job.get("environment") else "read")
                assert given["kubeconfig-key"] == f"${{{{ secrets.KUBECONFIG_{given['role'].upper()}_KEY }}}}"

    assert [name for name, may in may_sign_in.items() if not may] == ["fleet"]


def test_a_kubeconfig_comes_from_its_secret_or_from_an_encrypted_file(root, tmp_path):
    large, written = "# a cluster\n" * 20_000, tmp_path / "runner/kubeconfig"
    (tmp_path / "gnupg").mkdir(mode=0o700)
    variables = {**VARIABLES, "GNUPGHOME": str(tmp_path / "gnupg")}
    (root / "kubeconfigs").mkdir()
    # With a count of its own, gpg needs no agent.
    encrypt = ["gpg", "--batch", "--no-autostart", "--s2k-count=65536", "--passphrase=right", "--symmetric"]
    subprocess.run([*encrypt, "--output=kubeconfigs/apply.gpg"], input=large.encode(), cwd=root, env=variables)

    def log_in(key):
        others = dict.fromkeys(("BACKEND", "PASSPHRASE", "TOKEN"), "")
        given = {"ROLE": "apply", "KUBECONFIG_TEXT": "small", "KUBECONFIG_KEY": key, **others}
        return run_step(root, "gpu-setup", "Log in", variables, **given)

    log_in("").ok()
    assert written.read_text() == "small"
    assert "a cluster" not in log_in("right").ok().text
    assert (written.read_text(), written.stat().st_mode & 0o777) == (large, 0o600)
    exported = (tmp_path / "runner/env").read_text().splitlines()
    assert {f"KUBECONFIG={written}", f"GPU_LIFECYCLE_KUBECONFIG={written}"} <= set(exported)
    log_in("wrong").fails("decryption failed")
