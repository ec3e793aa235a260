"""An installed package works from an empty folder, with no checkout in reach."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from gpu_lifecycle.model import kinds
from tests.support.sources import CHECKOUT, samples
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
def test_an_installed_package_runs_demo_init_and_pulumi(package, new_box, tmp_path):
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

    box = new_box()
    before = box.inventory()
    run([programs / "gpu-lifecycle", "init", "."], empty, variables).ok()
    config = {"gpu-lifecycle:cluster": {"context": "sandbox", "kubeconfig": str(box.kubeconfig)}}
    config["gpu-lifecycle:addons"] = samples("csi-nfs")
    (empty / "stacks/Pulumi.first.yaml").write_text(repr({"config": config}))

    def shell(commands):
        return run(["sh", "-ec", f'eval "$("$0" tools env)"; {commands}', programs / "gpu-lifecycle"], empty, variables)

    shell("pulumi stack init first; pulumi up --yes").ok()
    assert box.cluster.get(kinds.CSI_DRIVER.named("nfs.csi.k8s.io"))
    shell("pulumi destroy --yes").ok()
    box.assert_as_before(before)
