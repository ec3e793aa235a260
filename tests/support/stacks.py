"""A Pulumi project in a temporary folder, driven with the real `pulumi` as a user would."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.toolchain.locate import link_plugin, pulumi_environment
from tests.support.sources import CHECKOUT

RUN_SECONDS = 600
SHORTCUTS = {
    "GOGC": "400",  # Pulumi spends much of its time collecting old checkpoints.
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).with_name("quick")), os.environ.get("PYTHONPATH")])),
}
# Pulumi's launcher prints this when another resource's failure cancels a registration. No program can catch it.
_CANCELLED_CALL = re.compile(
    r"error: Program failed with an unhandled exception:\n(?:(?!\s*error: ).*\n)*?\s*Exception: context canceled$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def ok(self):
        assert self.code == 0, self.text
        assert "Traceback" not in self.text, self.text
        return self

    def fails(self, *phrases, code=None):
        assert self.code == code if code else self.code, self.text
        assert "Traceback" not in _CANCELLED_CALL.sub("", self.text), self.text
        for phrase in phrases:
            assert phrase in self.text, self.text
        return self

    def refused(self, finding_id, *phrases):
        return self.fails(f"blocker [{finding_id}]", *phrases)

    def logged(self, action):
        """The objects of each `strip`, `reap`, ... line."""
        return re.findall(rf"^\s*{action} ([A-Z]\w+ \S+): ", self.text, re.MULTILINE)


def heed_interrupts():
    """A background job ignores Ctrl-C, and so would every command that it starts. Pulumi ends its language host with
    that signal, and would wait 5 s for it in each run.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


def run(command, cwd, variables):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=RUN_SECONDS,
    )
    return Result(done.returncode, done.stdout, done.stderr)


@dataclass(frozen=True)
class Started:
    process: subprocess.Popen
    stdout: Path
    stderr: Path

    def said(self):
        return self.stderr.read_text()

    def result(self):
        return Result(self.process.wait(RUN_SECONDS), self.stdout.read_text(), self.said())


def isolated_variables(home: Path):
    """No kubeconfig, backend or waiver of whoever runs the tests."""
    home.mkdir(parents=True, exist_ok=True)
    link_plugin(home)
    inherited = {
        key: value
        for key, value in os.environ.items()
        if key in ("GPU_LIFECYCLE_CACHE", "GPU_LIFECYCLE_NO_RELEASES")
        or not (key.startswith(("PULUMI_", "GPU_LIFECYCLE_", "KUBE")) or key in ("CI", "PYTHONDONTWRITEBYTECODE"))
    }
    return {
        **inherited,
        **pulumi_environment(),
        "KUBECONFIG": os.devnull,
        **SHORTCUTS,
        "PULUMI_HOME": str(home),
        "PULUMI_BACKEND_URL": f"file://{home}",
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


class Stack:
    def __init__(self, folder: Path, kubeconfig: Path, name="test", backend_options=""):
        self.name, self.root, self.kubeconfig = name, folder / "project", kubeconfig
        self.file = self.root / "stacks" / f"Pulumi.{name}.yaml"
        self.variables = isolated_variables(folder / "pulumi")
        self.variables["PULUMI_BACKEND_URL"] += backend_options
        if not self.root.exists():
            init_project(self.root, "gpu-lifecycle")
        self.pulumi("stack", "init").ok()

    def configure(self, addons, **settings):
        cluster = {"context": "sandbox", "kubeconfig": str(self.kubeconfig)}
        config = {"cluster": cluster, "addons": addons, **settings}
        document = yaml.safe_load(self.file.read_text())
        document["config"] = {f"gpu-lifecycle:{key}": value for key, value in config.items()}
        self.file.write_text(yaml.safe_dump(json.loads(json.dumps(document))))
        if any("manifests" in addon for addon in addons.values()):
            # Rewriting a large state at every step takes a third of the time, and matters only to a run that is killed.
            self.variables["PULUMI_SKIP_CHECKPOINTS"] = "true"
        return self

    def objects_file(self, objects, name="objects.yaml"):
        (self.root / name).write_text(yaml.safe_dump_all(objects))
        return name

    def command(self, *arguments):
        return ["pulumi", *arguments, "--stack", self.name, "--non-interactive", "--color=never"]

    def pulumi(self, *arguments, allow="", **variables):
        return run(self.command(*arguments), self.root, {**self.variables, "GPU_LIFECYCLE_ALLOW": allow, **variables})

    def up(self, *arguments, **options):
        return self.pulumi("up", "--yes", "--skip-preview", *arguments, **options)

    def destroy(self, *arguments, **options):
        return self.pulumi("destroy", "--yes", "--skip-preview", *arguments, **options)

    def preview(self, **options):
        return self.pulumi("preview", **options)

    def assert_no_changes(self):
        self.pulumi("preview", "--expect-no-changes", "--diff").ok()

    def cli(self, *arguments, **variables):
        return run([sys.executable, "-m", "gpu_lifecycle", *arguments], self.root, {**self.variables, **variables})

    def on_cluster(self, *arguments, **variables):
        """A command that takes a kubeconfig in place of a stack."""
        return self.cli(*arguments, "--kubeconfig", self.kubeconfig, "--context", "sandbox", **variables)

    @contextmanager
    def started(self, *arguments):
        """`cli`, left running."""
        files = [self.root.parent / f"{uuid.uuid4()}.{name}" for name in ("stdout", "stderr")]
        with files[0].open("w") as stdout, files[1].open("w") as stderr:
            command, streams = [sys.executable, "-m", "gpu_lifecycle", *arguments], {"stdout": stdout, "stderr": stderr}
            with subprocess.Popen(command, cwd=self.root, env=self.variables, **streams) as process:
                try:
                    yield Started(process, *files)
                finally:
                    process.kill()

    def state(self):
        """The checkpoint as it is stored."""
        return next(Path(self.variables["PULUMI_HOME"]).glob(f".pulumi/stacks/*/{self.name}.json")).read_text()

    def urns(self):
        return [each["urn"] for each in json.loads(self.state())["checkpoint"]["latest"].get("resources", [])]

    def outputs(self):
        return self.pulumi("stack", "output", "--json").ok().json

    def program(self, body, **constants):
        """Replaces the shipped program by a user's own, which finds the components and `constants` in scope."""
        imports = "import pulumi\nimport pulumi_kubernetes as k8s\nfrom pulumi import ResourceOptions as Opts\n"
        known = "".join(
            f"{name} = {json.loads(json.dumps(value, default=str))!r}\n" for name, value in constants.items()
        )
        text = f"{imports}from gpu_components import *\n{known}{textwrap.dedent(body)}"
        (self.root / "__main__.py").write_text(text)
        return self


def example(name, folder, **config):
    """A stack of one of the programs in examples/, laid out as in a checkout."""
    shutil.copytree(CHECKOUT / "examples" / name, folder / "examples/project")
    (folder / ".venv").symlink_to(sys.prefix)
    stack = Stack(folder / "examples", Path(os.devnull))
    for key, value in config.items():
        stack.pulumi("config", "set", key, value if isinstance(value, str) else json.dumps(value)).ok()
    return stack
