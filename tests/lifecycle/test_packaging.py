"""An installed package works from an empty folder, with no checkout in reach."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from gpu_lifecycle.toolchain.locate import CACHE_VARIABLE, cache_root
from tests.support import manual
from tests.support.admin import KUBECTL, installed
from tests.support.sources import CHECKOUT
from tests.support.stacks import isolated_variables, run


def must(command, cwd):
    return run(command, cwd, {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}).ok()


def repository(folder):
    """The working tree as git would have it, so that a file which git ignores is missed here too."""
    listed = subprocess.run(
        ["git", "ls-files", "-coz", "--exclude-standard"], cwd=CHECKOUT, capture_output=True, check=True
    )
    for name in filter(lambda name: (CHECKOUT / name).is_file(), listed.stdout.decode().split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        must(["git", *arguments], folder)
    return folder


def wheel(source):
    must([sys.executable, "-m", "build", "--wheel", "--outdir", source.parent / "dist"], source)
    return next((source.parent / "dist").glob("*.whl"))


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.exhaustive)])
@pytest.mark.long
def test_an_installed_package_runs_the_demo_and_the_tutorial(package, tmp_path):
    source, programs, empty = repository(tmp_path / "source"), tmp_path / "venv/bin", tmp_path / "empty folder"
    must([sys.executable, "-m", "venv", programs.parent], tmp_path)
    must([programs / "pip", "install", "--no-compile", "-c", source / "requirements.txt", package(source)], tmp_path)
    shutil.rmtree(source)
    empty.mkdir()
    variables = isolated_variables(tmp_path / "pulumi")
    for name in ("PYTHONPATH", "PULUMI_PYTHON_CMD", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV"):
        variables.pop(name, None)
    outside = [folder for folder in os.environ["PATH"].split(os.pathsep) if not folder.startswith(sys.prefix)]
    variables["PATH"] = os.pathsep.join(outside)

    demo = run([programs / "gpu-lifecycle", "demo"], empty, variables).ok()
    (shown,) = re.findall(r"(?s)```text\n(1\. Start a sandbox.*?)```", (CHECKOUT / "README.md").read_text())
    assert (demo.stdout, demo.stderr) == (shown, ""), "The README must show all that the demo prints."
    assert "blocker [user-objects-at-risk]" in shown and "Objects deleted: 0." in shown and "Differences: 0." in shown
    assert list(empty.iterdir()) == []

    follow_the_tutorial(programs, empty, variables)


def follow_the_tutorial(programs, home, variables):
    """From the point at which the package is installed, to the one at which a real cluster is needed."""
    tutorial = manual.page("tutorial").partition("## 2.")[2].partition("## Go on to a real cluster")[0]
    (home / ".cache/gpu-lifecycle").mkdir(parents=True)
    (home / ".cache/gpu-lifecycle/tools").symlink_to(cache_root() / "tools")
    own = {name: value for name, value in variables.items() if name not in (CACHE_VARIABLE, "XDG_CACHE_HOME")}
    path = os.pathsep.join([str(programs), str(installed(KUBECTL).parent), variables["PATH"]])
    own |= {"HOME": str(home), "PATH": path}

    try:
        result = manual.shell("".join(manual.blocks(tutorial, "sh")), home, own)
    finally:
        run([programs / "gpu-lifecycle", "sandbox", "down"], home, own)

    assert manual.failed_commands(result) == ["pulumi destroy --stack sandbox"], result.text
    for line in "".join(manual.blocks(tutorial, "text")).splitlines():
        assert line.strip() in result.text
    assert "No resources found" in result.stderr
    assert any("tenant-a" in file.read_text() for file in home.glob("my-clusters/backups/*/*.json"))
