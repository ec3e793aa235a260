"""A test holds a fake cluster by this handle. `fake_cluster` routes the product to it for the length of a block."""

import json
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from gpu_lifecycle.cli.main import main
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, annotations_of, dig, is_terminating, labels_of, namespace_of, uid_of
from gpu_lifecycle.sandbox.nodes import INSTANCE_TYPE
from tests.fake import addons
from tests.fake.api import SERVER, Api, FakeTransport
from tests.fake.clock import Clock, take_over
from tests.fake.faults import FAILURES, Fault, Killed
from tests.fake.fields import merged
from tests.fake.process import new_process
from tests.fake.programs import GPU_NODE
from tests.fake.store import PRODUCT, PULUMI, TEST, Store
from tests.fake.world import settle
from tests.support.stacks import Result

CONTEXT = "fake"
KILLED = 137
_KUBECONFIG = {
    "clusters": [{"name": CONTEXT, "cluster": {"server": SERVER}}],
    "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT}}],
}


@contextmanager
def fake_cluster(folder, seed=0):
    """Clusters with different seeds have different UIDs."""
    fake = FakeCluster(folder, seed)
    with pytest.MonkeyPatch.context() as patches:
        take_over(patches, fake.clock)
        patches.setattr(Cluster, "connect", classmethod(lambda cls, *_, **__: cls(FakeTransport(fake.api))))
        patches.setenv("GPU_LIFECYCLE_BACKUP_DIR", str(fake.backups))
        yield fake


class FakeCluster:
    """The test's own writes here pass no webhook and may set a status. Those through `cluster` are real requests."""

    def __init__(self, folder, seed=0):
        self.folder, self.backups, self.kubeconfig = folder, folder / "backups", folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(_KUBECONFIG))
        self.clock = Clock()
        self.store = Store(self.clock, seed)
        self.api = Api(self.store, lambda: settle(self.store))
        self.cluster = Cluster(FakeTransport(self.api, TEST))
        self.stacks = 0
        self.create(*map(kinds.NAMESPACE.new, ("kube-system", "default")))
        self.create(_node("cpu-0", "cpu"), _node(GPU_NODE, "nvidia"), manager="kubelet")

    def add_node(self, name, hardware):
        """`hardware` is `cpu`, `nvidia` or `amd`."""
        return Ref.of(self.create(_node(name, hardware), manager="kubelet"))

    def snapshot(self):
        return self.api.snapshot(), self.clock.elapsed

    def restore(self, snapshot):
        """The logs, the running numbers and the clock go back too, and all faults end."""
        self.api.restore(snapshot[0])
        self.clock.elapsed = snapshot[1]

    def get(self, ref):
        return self.store.get(ref)

    def all(self, kind, namespace=""):
        return self.store.all(kind, namespace)

    def create(self, *objects, manager="someone"):
        """Returns the last one, as it is once the controllers have seen it."""
        for obj in objects:
            self.store.create(obj, manager)
            settle(self.store)
        return self.get(Ref.of(objects[-1]))

    def patch(self, ref, changes, manager="someone"):
        self.store.patch(ref, changes, manager)
        settle(self.store)
        return self.get(ref)

    def delete(self, *refs):
        for ref in refs:
            self.store.delete(ref)
            settle(self.store)

    def break_pods(self, workload, reason="CrashLoopBackOff"):
        """The pods of that Ref, which need not exist yet, wait for `reason`.

        With "ContainerCreating" they look as if merely restarting. With "Error" a Job's pod fails, and so does the Job.
        """
        self.store.broken[workload] = reason
        self.store.dirty.add(kinds.POD)
        settle(self.store)

    def mend_pods(self, workload):
        self.break_pods(workload, "")

    def set_log(self, ref, text):
        """The Ref is a pod's or its workload's, and need not exist yet."""
        self.store.logs = {**self.store.logs, ref: text}
        self.store.answers = {}

    def kubectl_apply(self, objects, manager="kubectl-client-side-apply"):
        self._ensure_namespaces(map(namespace_of, objects))
        self.create(*objects, manager=manager)

    def helm_install(
        self, objects, name, namespace, *, chart="", version="1.0.0", status="deployed", hooks=(), revision=1
    ):
        """With `status=None` the release has no record. Hooks are recorded, and not run."""
        annotations = {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace}
        marks = {"metadata": {"annotations": annotations, "labels": {"app.kubernetes.io/managed-by": "Helm"}}}
        self._ensure_namespaces([namespace])
        self.kubectl_apply([merged(obj, marks) for obj in objects], "helm")
        if status:
            about = {"chart": chart or name, "version": version, "status": status, "hooks": hooks, "revision": revision}
            self.create(addons.release_record(objects, name, namespace, self.clock, **about), manager="helm")

    def _ensure_namespaces(self, names):
        for name in sorted(set(names) - {""}):
            if not self.get(kinds.NAMESPACE.named(name)):
                self.create(kinds.NAMESPACE.new(name))

    def fail(self, failure, *, read=0, when=None, for_good=False):
        """Fails the product's read of that running number, or the requests that `when` chooses."""
        assert failure in FAILURES and bool(read) != bool(when)
        self.api.faults.append(Fault(failure, when or (lambda request: request.read == read), for_good))
        return self.api.faults[-1]

    def kill(self, write, *, lands=False):
        """Kills the run at the Nth write from now: before it takes effect, or with `lands` just after."""
        number = self.api.writes + write
        self.api.faults.append(Fault("kill-after" if lands else "kill", lambda request: request.write == number))
        return self.api.faults[-1]

    def heal(self):
        self.api.faults.clear()

    def writes(self, who=(PRODUCT, PULUMI)):
        return [write for write in self.store.writes if write.who in who]

    def inventory(self):
        """What must be the same after an `up` and a destroy, by Ref."""
        return {
            Ref.of(obj): (
                uid_of(obj),
                is_terminating(obj),
                labels_of(obj),
                annotations_of(obj),
                dig(obj, "spec", "taints"),
                bool(dig(obj, "spec", "unschedulable")),
            )
            for obj in self.store.everything()
        }

    def cli(self, *arguments, **variables):
        """Runs doctor, repair, reset or another command that takes a kubeconfig, in this process."""
        new_process([])
        line = [*map(str, arguments), "--kubeconfig", str(self.kubeconfig), "--context", CONTEXT]
        try:
            done = CliRunner().invoke(main, line, env=variables, catch_exceptions=False)
        except Killed:
            return Result(KILLED, "", "killed\n")
        finally:
            self.api.is_killed = False
        return Result(done.exit_code, done.stdout, done.stderr)


def _node(name, hardware):
    labels, capacity = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}, {"cpu": "64", "pods": "250"}
    status = {"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    return kinds.NODE.new(name, metadata={"labels": {**labels, INSTANCE_TYPE: hardware}}, spec={}, status=status)
