"""A stage is a cluster on which a recording is played: the fake, or a real control plane."""

import threading

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError, DeadlineError
from gpu_lifecycle.model.objects import Kind, Ref, dig
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.sandbox.nodes import simulated_node
from gpu_lifecycle.sandbox.processes import last_lines
from tests.fake import addons
from tests.support.clusters import PATIENCE, eventually

_CUSTOM = ("ClusterPolicy", "NVIDIADriver", "DeviceConfig", "Module", "NodeModulesConfig")
_BUILT_IN = (
    *(kinds.NODE, kinds.NAMESPACE, kinds.POD, kinds.DAEMON_SET, kinds.SERVICE, kinds.CONFIG_MAP),
    *(kinds.RUNTIME_CLASS, kinds.LEASE, *kinds.RBAC),
)


class FakeStage:
    """Here the controllers have finished whenever a write returns."""

    def __init__(self, fake):
        self._fake, self._start = fake, 0
        self.get, self.all, self.create, self.patch, self.delete = (
            fake.get,
            fake.all,
            fake.create,
            fake.patch,
            fake.delete,
        )
        fake.delete(*map(Ref.of, fake.all(kinds.NODE)))

    def chart(self, vendor, render):
        """The smallest objects that run the vendor's controllers."""
        if vendor == "amd":
            return addons.amd()[:-1]
        return [addons.crd(addons.NVIDIA_DRIVER), *addons.nvidia()[:-1]]

    def define(self, crds):
        self.create(*crds)

    def add_node(self, node):
        self.create(node, manager="kubelet")

    def everything(self):
        return self._fake.store.everything()

    def start_recording(self):
        self._start = len(self._fake.store.writes)
        return self.everything()

    def events(self):
        return [(write.after or write.before, not write.after) for write in self._fake.store.writes[self._start :]]

    def wait(self, goal, obstacle):
        if problem := obstacle():
            raise AssertionError(f"Expected {goal}, but {problem}")


class SandboxStage:
    """Here watches gather the events, and the chart's own CRDs validate what the stand-ins write."""

    def __init__(self, box):
        self._box, self._kinds = box, list(_BUILT_IN)
        self._events = []
        self.get, self.patch = box.cluster.get, box.patch

    def all(self, kind, namespace=""):
        return list(self._box.cluster.each(kind, namespace))

    def chart(self, vendor, render):
        """The chart's controllers, and the CRDs that they write to."""
        wanted = (kinds.DEPLOYMENT, kinds.CONFIG_MAP, kinds.SERVICE_ACCOUNT)
        return [obj for obj in render if Kind.of(obj) in wanted or dig(obj, "spec", "names", "kind") in _CUSTOM]

    def define(self, crds):
        self.create(*crds)
        self._kinds += [Kind(crd["spec"]["group"], crd["spec"]["names"]["kind"], "") for crd in crds]
        eventually("the new kinds", lambda: len(self._box.cluster.served(self._kinds)) == len(self._kinds))

    def add_node(self, node):
        self._box.cluster.create(node, manager="kubelet")

    def create(self, *objects):
        for obj in objects:
            self._box.create(obj)

    def delete(self, *refs):
        for ref in refs:
            self._box.cluster.delete(self.get(ref))

    def everything(self):
        return [obj for kind in self._kinds for obj in self.all(kind)]

    def start_recording(self):
        events = self._events = []
        before = []
        for kind in self._kinds:
            changes = self._box.cluster.watch(kind)
            before += [obj for _, obj in next(changes)]
            threading.Thread(target=_gather, args=(changes, events), daemon=True).start()
        return before

    def events(self):
        return self._events[:]

    def wait(self, goal, obstacle):
        try:
            wait_until(goal, obstacle, PATIENCE)
        except DeadlineError as error:
            raise AssertionError(f"{error}\n{last_lines(self._box.folder / 'supervisor.log')}") from None


def _gather(changes, events):
    try:
        for batch in changes:
            events.extend((obj, change == "DELETED") for change, obj in batch)
    except ClusterError:
        return  # The sandbox has ended.


def recorded_node(name, vendor, nodes):
    node = simulated_node(name, vendor)
    node["metadata"]["labels"] |= nodes["labels"]
    node["status"]["nodeInfo"] = {"kernelVersion": nodes["labels"]["feature.node.kubernetes.io/kernel-version.full"]}
    node["status"]["allocatable"] = node["status"]["capacity"] = node["status"]["capacity"] | nodes["allocatable"]
    return node
