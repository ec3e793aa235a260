"""State in PostgreSQL: one writer at a time, and runs that are interrupted or killed."""

import signal

import psutil
import pytest

from gpu_lifecycle.model import kinds
from tests.support.clusters import eventually
from tests.support.sources import sample
from tests.support.stacks import RUN_SECONDS, Stack
from tests.support.tools import DATABASE_PASSWORD, postgresql

pytestmark = pytest.mark.long
MASTER = kinds.DEPLOYMENT.named("node-feature-discovery-master", "node-feature-discovery")


@pytest.fixture
def runners(box, tmp_path):
    """Two machines that share nothing but the backend and the stack file."""
    with postgresql() as address:
        first, second = (Stack(tmp_path / name, box.kubeconfig) for name in ("first", "second"))
        for stack in (first, second):
            stack.variables["PULUMI_BACKEND_URL"] = address
        yield first, second


def assert_ended(processes):
    def is_running(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert any("pulumi-resource" in name for name in processes.values())
    eventually("Pulumi and its plugins to end", lambda: not any(map(is_running, processes)))


def test_a_second_writer_is_refused_and_no_plugin_outlives_a_run(box, runners):
    (first, second), before = runners, box.inventory()
    up = ("up", "--stack", "test", "--yes")

    def propose(registry):
        first.configure({"nfd": sample("nfd", values={"registry": registry})})
        second.file.write_text(first.file.read_text())

    def hanging(run, registry):
        def has_written():
            assert run.process.poll() is None, run.said()
            return registry in str(box.cluster.get(MASTER))

        eventually("the Deployment", has_written, RUN_SECONDS)
        return {child: child.name() for child in psutil.Process(run.process.pid).children(recursive=True)}

    propose("unpullable.invalid")
    with first.started(*up) as run:
        processes = hanging(run, "unpullable.invalid")
        refused = second.cli("destroy", "--stack", "test", "--yes")
        refused.fails("Another run holds the lock of stack test", "That process is still running", code=1)
        assert DATABASE_PASSWORD not in refused.text
        assert box.cluster.get(MASTER)

        run.process.send_signal(signal.SIGINT)
        eventually("the first Ctrl-C to be heard", lambda: "stopping once" in run.said())
        run.process.send_signal(signal.SIGINT)
        run.result().fails("Interrupted. Run `up` or `destroy` again", code=1)
    assert_ended(processes)

    propose("unpullable-too.invalid")
    with second.started(*up) as run:
        processes = hanging(run, "unpullable-too.invalid")
        run.process.kill()
    assert_ended(processes)

    # Pulumi outlived that command for long enough to free its lock. Killed itself, it cannot.
    propose("unpullable-still.invalid")
    with first.started(*up) as run:
        processes = hanging(run, "unpullable-still.invalid")
        next(process for process, name in processes.items() if name == "pulumi").kill()
        run.result().fails("Pulumi was killed by signal 9", code=1)
    assert_ended(processes)

    first.cli("destroy", "--stack", "test", "--yes").fails("stale lock", "pulumi cancel --stack test", code=1)
    first.pulumi("cancel", "--yes").ok()
    first.cli("destroy", "--stack", "test", "--yes").ok()
    box.assert_as_before(before)


def test_a_file_backend_that_a_kill_left_unreadable_is_explained(tmp_path):
    stack = Stack(tmp_path, tmp_path / "no kubeconfig")
    (attributes,) = tmp_path.glob("pulumi/.pulumi/stacks/*/test.json.attrs")
    attributes.write_text("")
    stack.cli("destroy", "--stack", "test").fails("empty `.attrs` file", code=1)
    attributes.unlink()
    assert "has no resources" in stack.cli("destroy", "--stack", "test").ok().stderr
