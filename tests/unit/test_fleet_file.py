"""Which stacks a fleet command acts on: waves, selectors and --changed-since."""

import json
import subprocess
import threading

import pytest
import yaml
from click.testing import CliRunner

from gpu_lifecycle.automation.fleet.outcomes import Outcome, State
from gpu_lifecycle.automation.fleet.workers import Workers
from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.cli.main import main

STACKS = {"canary": {"ring": "canary"}, "eu-1": {"region": "eu"}, "eu-2": {"region": "eu"}, "us-1": None}
WAVES = [
    {"name": "first", "labels": {"ring": "canary"}, "soak": "1h"},
    {"name": "europe", "stacks": ["eu-*", "canary"], "concurrency": 1},
    {"name": "rest"},
]


class Repository:
    def __init__(self, root):
        self.root = root
        init_project(root, "gpus")
        self.write("stacks/fleet.yaml", {"stacks": STACKS, "waves": WAVES, "soak": "10m", "concurrency": 3})
        self.write("stacks/profiles/base.yaml", {"addons": {"nfd": {"version": "0.19.0", "valuesFiles": ["nfd.yaml"]}}})
        self.write("stacks/profiles/eu.yaml", {"extends": ["stacks/profiles/base.yaml"]})
        for name in ("nfd.yaml", "charts/kueue/values.yaml", "rendered/real.yaml"):
            self.write(name, {})
        (root / "rendered/link.yaml").symlink_to("real.yaml")
        self.stack("canary", extends=["stacks/profiles/base.yaml"])
        self.stack("eu-1", extends=["stacks/profiles/eu.yaml"])
        self.stack("eu-2", addons={"csi-s3": {"manifests": "rendered/link.yaml"}})
        self.stack("us-1", addons={"kueue": {"chart": "charts/kueue", "objects": ["stacks/values/queues.yaml"]}})

    def write(self, name, document):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(yaml.safe_dump(document))

    def stack(self, name, **settings):
        config = {f"gpu-lifecycle:{key}": value for key, value in {"cluster": {"context": name}, **settings}.items()}
        self.write(f"stacks/Pulumi.{name}.yaml", {"config": config})

    def commit(self):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            subprocess.run(["git", *arguments], cwd=self.root.parent, check=True, capture_output=True)

    def fleet(self, *arguments, command="list", code=0):
        result = CliRunner().invoke(main, ["fleet", command, "-C", str(self.root), "-o", "json", *arguments])
        assert result.exit_code == code, result.output
        return json.loads(result.stdout)

    def selected(self, *arguments):
        return [entry["stack"] for entry in self.fleet(*arguments)["matrix"]["include"]]


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


def test_a_stack_is_in_the_first_wave_that_selects_it(repository):
    listed = repository.fleet()
    assert listed["waves"] == [
        {"name": "first", "stacks": ["canary"], "soak": 3600, "concurrency": 3},
        {"name": "europe", "stacks": ["eu-1", "eu-2"], "soak": 600, "concurrency": 1},
        {"name": "rest", "stacks": ["us-1"], "soak": 0, "concurrency": 3},
    ]
    assert listed["matrix"]["include"][1] == {"stack": "eu-1", "wave": "europe", "state": "listed"}
    assert [wave["concurrency"] for wave in repository.fleet("--concurrency", "2")["waves"]] == [2, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--label region=eu", ["eu-1", "eu-2"]),
        ("--stack *-1", ["eu-1", "us-1"]),
        ("--stack *-1 --label region=eu", ["eu-1"]),
        ("--wave rest --wave first", ["canary", "us-1"]),
    ],
)
def test_selectors(repository, arguments, expected):
    assert repository.selected(*arguments.split()) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--label region=ue", "Did you mean 'region=eu'?"),
        ("--stack canry", "Did you mean 'canary'?"),
        ("--wave frist", "Did you mean 'first'?"),
        ("--wave first --label region=eu", "No stack matches all"),
    ],
)
def test_a_selection_of_nothing_is_an_error(repository, arguments, message):
    assert message in repository.fleet(*arguments.split(), code=2)["error"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"waves": WAVES[:2]}, "no wave selects us-1"),
        ({"waves": [{"name": "a", "stacks": "canry"}, {"name": "b"}]}, "Did you mean 'canary'?"),
        ({"waves": [{"name": "a", "labels": {"ring": "canry"}}, {"name": "b"}]}, "Did you mean 'ring=canary'?"),
        ({"waves": [{"name": "a", "stacks": []}, {"name": "b"}]}, "waves.0.stacks"),
        ({"waves": [WAVES[1], WAVES[0], WAVES[2]]}, "wave first: this wave selects no stack"),
        ({"waves": [{"name": "a", "stacks": None}, {"name": "b"}]}, "wave a: only the last wave"),
        ({"waves": [WAVES[0], {"name": "first"}]}, "the wave 'first' is listed twice"),
        ({"stacks": {"absent": {}}}, "Pulumi.absent.yaml"),
        ({"stacks": ["canary"]}, "stacks: this must be a mapping"),
        ({"soak": "soon"}, "'soon' is not a duration"),
        ({"concurrency": 0}, "concurrency"),
        ({"wave": []}, "fleet.yaml: unknown key 'wave'. Did you mean 'waves'?"),
    ],
)
def test_a_fleet_file_that_does_not_add_up(repository, settings, message):
    repository.write("stacks/fleet.yaml", {"stacks": STACKS, **settings})
    assert message in repository.fleet(code=2)["error"]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("README.md", []),
        ("stacks/Pulumi.example.yaml", []),
        ("stacks/Pulumi.eu-2.yaml", ["eu-2"]),
        ("stacks/profiles/eu.yaml", ["eu-1"]),
        ("stacks/profiles/base.yaml", ["canary", "eu-1"]),
        ("nfd.yaml", ["canary", "eu-1"]),
        ("rendered/real.yaml", ["eu-2"]),
        ("stacks/values/queues.yaml", ["us-1"]),
        ("charts/kueue/new file é.yaml", ["us-1"]),
        ("../elsewhere.py", []),
        *((name, list(STACKS)) for name in ("__main__.py", "requirements.txt", "Pulumi.yaml", "stacks/fleet.yaml")),
    ],
)
def test_changed_since_follows_what_each_stack_reads(repository, changed, expected):
    repository.commit()
    with (repository.root / changed).open("a") as file:
        file.write("# changed\n")
    assert repository.selected("--changed-since", "HEAD") == expected
    repository.commit()
    assert repository.selected("--changed-since", "HEAD^1") == expected


def test_a_deleted_profile_and_a_moved_link_are_changes(repository):
    repository.write("rendered/other.yaml", {})
    repository.commit()
    (repository.root / "stacks/profiles/eu.yaml").unlink()
    (repository.root / "rendered/link.yaml").unlink()
    (repository.root / "rendered/link.yaml").symlink_to("other.yaml")
    assert repository.selected("--changed-since", "HEAD") == ["eu-1", "eu-2"]


@pytest.mark.parametrize("revision", ["absent", "--all", ""])
def test_an_unknown_revision_is_an_error(repository, revision):
    repository.commit()
    assert "no revision" in repository.fleet(f"--changed-since={revision}", code=2)["error"]


def test_a_stack_without_credentials_is_unknown_and_halts_the_rest(repository):
    planned = repository.fleet("--wave", "europe", command="plan", code=1)
    assert [(each["state"], "no kubeconfig" in each["detail"]) for each in planned["stacks"]] == [("unknown", True)] * 2

    result = repository.fleet("--wave", "europe", "--wave", "rest", "--yes", command="up", code=1)
    assert [each["state"] for each in result["stacks"]] == ["unknown", "skipped", "skipped"]
    assert result["haltedAt"] == "europe"


def test_stacks_run_side_by_side_up_to_the_limit(repository, monkeypatch):
    pair, running, most = threading.Barrier(2, timeout=60), set(), []

    def run(self, stack, arguments, hear, judge):
        running.add(stack)
        pair.wait()
        most.append(len(running))
        pair.wait()
        running.remove(stack)
        return Outcome(State.CHANGES)

    monkeypatch.setattr(Workers, "run", run)
    repository.fleet("--concurrency", "2", "--detailed-exitcode", command="plan", code=4)
    assert most == [2] * 4
