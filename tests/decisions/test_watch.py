"""Neither the metrics nor a fleet's table take a cluster that could not be read for a healthy one."""

import json
import re
import shlex
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner

from gpu_lifecycle.automation import engine
from gpu_lifecycle.automation.fleet.workers import Workers
from gpu_lifecycle.automation.roles import role_objects
from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.cli.main import main
from gpu_lifecycle.cli.metrics import exposition
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreachable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.target import Connection
from tests.decisions.scenes import AN_HOUR, KUEUE, lists, no_writes
from tests.fake import addons
from tests.fake.api import FakeTransport
from tests.fake.cluster import FakeCluster
from tests.support.sources import CHECKOUT
from tests.support.stacks import Result
from tests.support.workflows import step_of

PREFIX = "gpu_lifecycle_doctor_"
LABEL = r'(\w+)="((?:[^"\\\n]|\\["\\n])*)"'


def parsed(text):
    """Return the samples by name and label values. Any line that is not of the text format fails."""
    samples, family = {}, ""
    assert text.endswith("\n")
    for line in text[:-1].split("\n"):
        if comment := re.fullmatch(rf"# (?:HELP {PREFIX}\w+ .+|TYPE {PREFIX}(\w+) gauge)", line):
            family = comment[1]
            continue
        assert re.fullmatch(rf"{PREFIX}{family}\{{{LABEL}(,{LABEL})*\}} \d+", line), line
        key = (family, *(json.loads(f'"{value}"', strict=False) for _, value in re.findall(LABEL, line)))
        assert key not in samples
        samples[key] = int(line.rpartition(" ")[2])
    return samples


def metrics(fake):
    with no_writes(fake):
        return parsed(fake.cli("doctor", "--output", "prometheus").ok().stdout)


def verdict(samples, cluster="fake"):
    return [samples[name, cluster] for name in ("up", "complete", "healthy")]


def totals(samples):
    return {key[2]: value for key, value in samples.items() if key[0] == "findings"}


def cli(*arguments, **variables):
    done = CliRunner().invoke(main, list(map(str, arguments)), env=variables, catch_exceptions=False)
    return Result(done.exit_code, done.stdout, done.stderr)


def crash_kueue(fake):
    fake.kubectl_apply(addons.kueue())
    fake.break_pods(KUEUE)
    fake.clock.elapsed += AN_HOUR


def test_metrics_follow_a_cluster_from_healthy_to_broken(fake):
    healthy = metrics(fake)
    assert (verdict(healthy), totals(healthy)) == ([1, 1, 1], {"blocker": 0, "warning": 0, "info": 0})

    crash_kueue(fake)
    broken = metrics(fake)

    found = fake.cli("doctor", "-o", "json").fails(code=3).json["findings"]
    assert verdict(broken) == [1, 1, 0]
    assert totals(broken)["blocker"] == sum(each["severity"] == "blocker" for each in found)
    assert {key[2:] for key in broken if key[0] == "finding"} == {(f["id"], f["severity"], f["addon"]) for f in found}
    assert broken["timestamp_seconds", "fake"] - healthy["timestamp_seconds", "fake"] >= AN_HOUR


@pytest.mark.parametrize("failure", ["403", "503"])
def test_a_cluster_that_is_read_in_part_or_not_at_all_has_no_all_clear(fake, failure):
    fake.fail(failure, when=lists("nodes"), for_good=True)
    partial = metrics(fake)
    assert (verdict(partial), totals(partial)) == ([1, 0, 0], {"warning": 1})
    assert partial["finding", "fake", "unchecked", "warning", ""] == 1

    fake.fail(failure, when=lambda request: True, for_good=True)
    unread = metrics(fake)
    assert (verdict(unread), totals(unread)) == ([0, 0, 0], {})


def test_a_failed_login_keeps_the_current_context_as_its_label(tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(json.dumps({"current-context": "prod", "contexts": [{"name": "prod", "context": {}}]}))

    done = cli("doctor", "-o", "prometheus", "--kubeconfig", kubeconfig).ok()

    assert verdict(parsed(done.stdout), "prod") == [0, 0, 0]
    assert done.stderr.startswith("error: ")


@pytest.mark.parametrize("more", [["--namespace", "a"], ["--stack", "a"], ["--stack", ""]])
def test_wrong_usage_prints_no_metrics(fake, more):
    assert fake.cli("doctor", "-o", "prometheus", *more).fails(more[0], code=2).stdout == ""


def test_a_bundle_is_diagnosed_but_gives_no_metrics(fake):
    crash_kueue(fake)
    path = fake.folder / "bundle.zip"
    fake.cli("bundle", "--to", path).ok()

    cli("doctor", "--bundle", path).fails(KUEUE.name, "fake as of", code=3)
    assert cli("doctor", "--bundle", path, "-o", "prometheus").fails("--bundle", code=2).stdout == ""


def test_labels_hold_any_text_and_name_no_node():
    name = 'é"} 1\ngpu_lifecycle_doctor_healthy{a="\\'
    nodes = [kinds.NODE.named(f"node-{number}") for number in range(1000)]
    findings = [Finding("broken", f"On {node}", "", "", (node, nodes[0]), addon=name) for node in nodes]

    text = exposition(f"{name}\x1b\udcff", datetime.now(UTC), findings).decode()

    labels = (f"{name}\\x1b?", "broken", "blocker", name)
    assert (parsed(text)["finding", *labels], parsed(text)["finding_objects", *labels]) == (1000, 1000)
    assert "node-" not in text


def test_the_manual_lists_every_metric_and_its_alerts_use_no_other():
    table, _, rules = (CHECKOUT / "docs/how-to/monitoring.md").read_text().partition("## Alert rules")
    printed = {key[0] for key in parsed(exposition("a", datetime.now(UTC), [Finding("a", "", "", "")]).decode())}
    (group,) = yaml.safe_load(rules.split("```")[1].removeprefix("yaml"))["groups"]

    assert set(re.findall(rf"{PREFIX}(\w+)", table)) == printed
    assert {re.search(rf"{PREFIX}(\w+)", rule["expr"])[1] for rule in group["rules"]} <= printed


def test_the_read_role_is_enough_for_a_whole_diagnosis(fake):
    rules = role_objects("read")[1]["rules"]

    def is_denied(request):
        path = re.fullmatch(r"/(?:api|apis/([^/]+))/[^/]+/(?:namespaces/[^/]+/)?([^/]+)(/[^/]+)?(/.+)?", request.path)
        if not path or "selfsubjectaccessreviews" in request.path:
            return False  # Discovery and reviews are open to every account.
        verb = "write" if request.method != "GET" else "get" if path[3] else "list"
        asked = {"apiGroups": path[1] or "", "resources": path[2] + (path[4] or ""), "verbs": verb}
        return not any(all({value, "*"} & set(rule[key]) for key, value in asked.items()) for rule in rules)

    fake.kubectl_apply([*addons.nfd(), *addons.nvidia(), *addons.kueue()])
    fake.fail("403", when=is_denied, for_good=True)
    assert verdict(metrics(fake)) == [1, 1, 1]

    fake.break_pods(KUEUE)
    fake.clock.elapsed += AN_HOUR
    assert verdict(metrics(fake)) == [1, 1, 0]


@pytest.fixture
def project(fake, monkeypatch):
    """A project whose stacks are each on a fake of their own. Its workers run in this process, which has the fakes."""
    root, clusters = fake.folder / "project", {}
    init_project(root, "gpus")
    for seed, name in enumerate(("fine", "broken", "partial", "swapped"), 1):
        clusters[name] = FakeCluster(fake.folder, seed)
    for name in (*clusters, "down"):
        cluster = {"context": name, **({"uid": fake.cluster.uid()} if name == "swapped" else {})}
        (root / f"stacks/Pulumi.{name}.yaml").write_text(json.dumps({"config": {"gpu-lifecycle:cluster": cluster}}))
    (root / "stacks/fleet.yaml").write_text(
        json.dumps({"stacks": dict.fromkeys([*clusters, "down"]), "concurrency": 1})
    )
    crash_kueue(clusters["broken"])
    clusters["partial"].fail("403", when=lists("nodes"), for_good=True)

    def connect(connection):
        if connection.context not in clusters:
            raise Unreachable("No route to it.")
        return Cluster(FakeTransport(clusters[connection.context].api))

    def command(self, arguments, hear, judge):
        done = cli(*arguments)
        return judge(done.code, done.json)

    monkeypatch.setattr(Cluster, "connect", connect)
    monkeypatch.setattr(Workers, "_command", command)
    monkeypatch.chdir(root)
    return root


def test_fleet_doctor_tells_the_unknown_from_the_fine_and_the_broken(project):
    result = cli("fleet", "doctor", "-o", "json").fails(code=1).json

    stacks = {each["stack"]: (each["state"], each["detail"]) for each in result["stacks"]}
    assert stacks.pop("broken")[0] == "blocked"
    assert stacks == {
        "fine": ("healthy", ""),
        "partial": ("unknown", "only partly checked; 1 warning: unchecked"),
        "swapped": ("unknown", "'swapped' is not the cluster that this stack is bound to"),
        "down": ("unknown", "No route to it."),
    }
    assert {each["stack"] for each in result["findings"]} == {"broken", "partial", "swapped"}


@pytest.mark.parametrize(("other", "code"), [("fine", 0), ("broken", 3), ("partial", 1), ("down", 1)])
def test_fleet_doctor_exits_with_0_only_if_every_cluster_is_fine(project, other, code):
    assert cli("fleet", "doctor", "--stack", "fine", "--stack", other).code == code


def test_the_scheduled_workflow_needs_only_the_read_role_and_writes_the_page(project):
    workflow = (project / ".github/workflows/gpu-doctor.yaml").read_text()
    _, *arguments = shlex.split(step_of(project, "gpu-doctor", "Doctor")["run"].partition(">>")[0])

    page = cli(*arguments).fails(code=1).stdout

    assert re.findall(r"secrets\.(\w+)", workflow) == ["KUBECONFIG_READ", "KUBECONFIG_READ_KEY"]
    assert page.startswith("## Diagnosis of 5 stacks: 3 unknown, 1 blocked, 1 healthy")
    assert "On broken: blocker [" in page
    assert KUEUE.name in page
    assert "GPU_LIFECYCLE_ALLOW" not in page


def test_metrics_of_a_stack_carry_its_name_whether_or_not_it_answers(project):
    for stack, expected in (("fine", [1, 1, 1]), ("swapped", [0, 0, 0]), ("down", [0, 0, 0])):
        assert verdict(parsed(cli("doctor", "--stack", stack, "-o", "prometheus").ok().stdout), stack) == expected


@pytest.mark.parametrize(
    ("contexts", "state", "detail"),
    [
        ([], "unknown", "Run `up` first"),
        (["broken"] * 2, "blocked", "blocker"),
        (["fine", "broken"], "unknown", "spans"),
    ],
)
def test_a_program_that_names_its_own_cluster_is_found_by_its_state(project, monkeypatch, contexts, state, detail):
    def platform(context):
        target = SimpleNamespace(connection=Connection(context=context), cluster_uid=context)
        return SimpleNamespace(target=target, connect=lambda: Cluster.connect(target.connection))

    stored = SimpleNamespace(platforms=list(map(platform, contexts)), cluster_names=", ".join(contexts))
    monkeypatch.setattr(engine, "Engine", lambda *_: SimpleNamespace(stored=lambda: stored))
    (project / "stacks/Pulumi.fine.yaml").write_text("config: {}")

    (entry,) = cli("fleet", "doctor", "--stack", "fine", "-o", "json").fails().json["stacks"]

    assert entry["state"] == state
    assert detail in entry["detail"]
