"""The sample stack behind the faulty proxy, moved between its states by plain Pulumi."""

import json
import subprocess
import sys
from contextlib import contextmanager, nullcontext

import yaml

from gpu_lifecycle.automation.supervisor import KILL
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, is_terminating, refs, uid_of
from tests.support import objects
from tests.support.installed import installed
from tests.support.sources import sample, variant
from tests.support.stacks import RUN_SECONDS, Result, Stack
from tests.sweep.cases import OPERATIONS

HANG_SECONDS = 300
NEW_SELECTOR = {"role: {{ $role }}": 'role: {{ eq $role "worker" | ternary "agent" $role }}'}


def nfd_extras(version):
    manifests = [
        kinds.NAMESPACE.new("node-feature-discovery", metadata={"labels": {version: "true"}}),
        kinds.SECRET.new("login", "node-feature-discovery", stringData={"password": version}),
        kinds.RUNTIME_CLASS.new("immutable", handler=version),
    ]
    if version == "new":
        manifests.append(kinds.CONFIG_MAP.new("added", "node-feature-discovery", data={"only": "in the new version"}))
    return {"templates/extras.yaml": yaml.safe_dump_all(manifests)}


def _versions(stack, folder):
    """The upgrade has one change of each sort that is applied in a way of its own."""
    queues = [stack.objects_file(objects.queue_chain())]
    schema = {"{type: object, x-kub": "{description: next, type: object, x-kub"}
    return {
        "old": {
            "kueue": sample("kueue", objects=queues),
            "nfd": variant("nfd", folder / "old-nfd", files=nfd_extras("old")),
            "nvidia": sample("nvidia"),
        },
        "new": {
            "kueue": variant("kueue", folder / "kueue", "0.17.1", schema, objects=queues),
            "nfd": variant("nfd", folder / "nfd", changes=NEW_SELECTOR, files=nfd_extras("new")),
            "nvidia": variant("nvidia", folder / "nvidia", "v26.3.4", {"580.126.20": "590.48.01"}),
        },
    }


class Trial:
    def __init__(self, box, proxy, folder):
        self.box, self.proxy, self.empty = box, proxy, box.inventory()
        # Otherwise a kill can leave the file backend an empty sidecar file, which must be deleted by hand.
        self.stack = Stack(folder, folder / "proxied", backend_options="?metadata=skip")
        self.versions = _versions(self.stack, folder)
        self.now, self.clean, self.log = None, {}, folder / "last-run.txt"

    def reach(self, state):
        if self.now != state:
            self._run(state)

    def run_cleanly(self, operation):
        """Returns how many writes it takes."""
        start, goal = OPERATIONS[operation]
        self.reach(start)
        self._run(goal)
        return self.proxy.writes

    def run_faulted(self, case):
        """Returns what became of the faulted run. The run after it must end right.

        A run that absorbs its fault must itself end right. That leaves nothing to do onward, so the next one goes back.
        """
        self.reach(case.start)
        with self._tenants_unharmed() if case.start and case.goal else nullcontext():
            return self._inject_and_recover(case)

    @contextmanager
    def _tenants_unharmed(self):
        """A recovery that made a CRD or a namespace anew would look right, but have wiped what was in it."""
        theirs = [objects.flavor("tenant"), kinds.CONFIG_MAP.new("tenant", "node-feature-discovery")]
        theirs = [self.box.create(obj) for obj in theirs]
        containers = [obj for kind in (kinds.CRD, kinds.NAMESPACE) for obj in self.box.cluster.each(kind)]
        yield
        live = self.box.cluster.lookup(refs([*theirs, *containers]))
        kept = {uid_of(obj) for obj in live.values() if not is_terminating(obj)}
        assert [Ref.of(obj) for obj in (*theirs, *containers) if uid_of(obj) not in kept] == []
        self.box.remove(*refs(theirs))

    def _inject_and_recover(self, case):
        result = self._pulumi(case.goal, case.fault, case.write)
        # The number of writes varies a little, as controllers race the run.
        outcome = "missed" if not self.proxy.has_struck else "stopped" if result.code else "absorbed"
        if outcome == "stopped":
            result.fails()
            if case.fault == "kill":
                self.stack.pulumi("cancel", "--yes").ok()
        else:
            result.ok()
            self._assert_at(case.goal)
        self._run(case.goal if case.onward and outcome == "stopped" else case.start)
        return outcome

    def _run(self, state):
        self._pulumi(state).ok()
        self._assert_at(state)

    def _pulumi(self, state, fault=None, write=0):
        """Under the supervisor, which kills Pulumi and all its plugins at once: as a fault, or when the run hangs."""
        self.stack.configure(self.versions[state or "old"])
        pulumi = self.stack.command("up" if state else "destroy", "--yes", "--skip-preview")
        supervisor = [sys.executable, "-m", "gpu_lifecycle.automation.supervisor", *pulumi]
        options = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True, "bufsize": 0}

        def kill():
            run.stdin.write(KILL)
            run.wait(RUN_SECONDS)

        self.proxy.arm(fault, write, kill)
        with (
            self.log.open("wb") as log,
            subprocess.Popen(supervisor, cwd=self.stack.root, env=self.stack.variables, stdout=log, **options) as run,
        ):
            try:
                run.wait(HANG_SECONDS)
            except subprocess.TimeoutExpired:
                kill()
                raise AssertionError(f"The run hung.\n{self.log.read_text()}") from None
        return Result(run.returncode, self.log.read_text(), "")

    def _assert_at(self, state):
        """The first run to reach a state is the clean one."""
        self.now = state
        resources = json.loads(self.stack.state())["checkpoint"]["latest"].get("resources") or []
        recorded = {(each["urn"], "delete" in each, "pendingReplacement" in each) for each in resources}
        if state is None:
            self.box.assert_as_before(self.empty)
            assert not recorded, recorded
        else:
            found = installed(self.box) | recorded
            differences = sorted(map(str, found ^ self.clean.setdefault(state, found)))
            assert not differences, "\n".join(differences)
