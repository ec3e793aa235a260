"""These are the runs whose reads are failed, each with the cluster that it meets.

Every cluster runs all four add-ons. Those that a run is not about are another owner's, and serve running work.
A refused run has exactly one obstacle, since a second would hide that a failed read had lost the first.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from tests.decisions import charts
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.properties import neighbours
from tests.properties.neighbours import KUEUE, NAMESPACES, TEAM
from tests.support import objects

_LONG_AGO = 3600
_CHARTS = {"kueue": "kueue", "nfd": "node-feature-discovery", "nvidia": "gpu-operator", "csi-nfs": "csi-driver-nfs"}


class Scene:
    """A scene is a cluster, a stack, and the Refs of all that is somebody else's."""

    def __init__(self, fake, stack, ours):
        self.fake, self.stack, self.theirs = fake, stack, set()
        self.ours = {name: each for name, each in addons.all_four().items() if name in ours}
        with neighbours.noting(fake, self.theirs):
            fake.create(*neighbours.look_alikes())
            for name, manifests in addons.all_four().items():
                if name not in ours:
                    fake.helm_install(manifests, name, NAMESPACES[name], chart=_CHARTS[name])
        if "kueue" not in ours:
            self.add(*objects.queue_chain())
            admitted_work(self)
        if "nvidia" not in ours:
            gpu_pod(self)
            self.theirs.update(map(Ref.of, fake.all(kinds.NODE)))
        if "csi-nfs" not in ours:
            volume(self)

    def add(self, *theirs):
        with neighbours.noting(self.fake, self.theirs):
            return self.fake.create(*theirs)

    def up(self, **changes):
        queues = {"kueue": _kueue()} if "kueue" in self.ours else {}
        self.stack.configure(self.ours | queues | changes).up().ok()
        self._leave_claim()

    def helm_install(self, status="deployed"):
        for name, manifests in self.ours.items():
            self.fake.helm_install(manifests, name, NAMESPACES[name], chart=_CHARTS[name], status=status)
        self._leave_claim()

    def _leave_claim(self):
        self.add(neighbours.claim(next(iter(self.ours))))


def _kueue(version="0.17.0", without="", queues=None):
    manifests = [obj for obj in addons.kueue(version) if obj["metadata"]["name"] != without]
    return {"manifests": manifests, "objects": queues or objects.queue_chain()}


def tenants_queue(scene):
    """It has a living owner, which a failed read must not make it lose."""
    owner = scene.add(kinds.CONFIG_MAP.new("queues", TEAM))
    scene.add(objects.LOCAL_QUEUE.new("mine", TEAM, metadata={"ownerReferences": [owner_reference(owner)]}, spec={}))


def admitted_work(scene):
    scene.add(neighbours.admitted_workload(scene.add(objects.job("batch", TEAM))))


def gpu_pod(scene):
    scene.add(neighbours.gpu_pod())


def volume(scene):
    scene.add(neighbours.volume())


def tenants_queue_and_work(scene):
    tenants_queue(scene)
    admitted_work(scene)


def dead_kueue(scene):
    scene.fake.break_pods(KUEUE)


def nothing(scene):
    pass


def destroy(scene, meanwhile):
    scene.up()
    meanwhile(scene)
    return scene.stack.start_destroy()


def destroy_a_flavor(scene, meanwhile):
    """The stack's flavor bears the finalizer of another owner's Kueue."""
    scene.up(**{"csi-nfs": {"manifests": addons.csi_nfs(), "objects": [objects.flavor("ours")]}})
    meanwhile(scene)
    return scene.stack.start_destroy()


def destroy_a_chart(scene, meanwhile):
    """No entry describes it. Its hook has made one Secret, and found another."""
    scene.add(kinds.NAMESPACE.new(charts.HOME), kinds.SECRET.new("found", charts.HOME))
    own = charts.WIDGET.new("own", charts.HOME)
    scene.up(widgets=[*charts.widgets(), own, *charts.certificate_hook("--secret=found")])
    charts.hold(scene.fake, own, charts.FINALIZER)
    scene.fake.break_pods(charts.CONTROLLER)
    meanwhile(scene)
    return scene.stack.start_destroy()


def tenants_widget(scene):
    scene.add(charts.WIDGET.new("theirs", TEAM))


def stopped_copy(scene):
    copy = charts.deployment("widgets", TEAM)
    scene.add({**copy, "spec": {**copy["spec"], "replicas": 0}})


def drop(scene, meanwhile):
    """The last add-on goes, and any others stay."""
    scene.up()
    meanwhile(scene)
    staying = dict(list(scene.ours.items())[:-1])
    return scene.stack.configure(staying).start_up()


def upgrade(**target):
    def start(scene, meanwhile):
        scene.up(kueue=_kueue("0.15.0"))
        meanwhile(scene)
        return scene.stack.configure({"kueue": _kueue("0.16.0", **target)}).start_up()

    return start


def repair_an_uninstall(scene, meanwhile):
    scene.helm_install("uninstalling")
    meanwhile(scene)
    scene.fake.clock.sleep(_LONG_AGO)
    return "repair", "--yes"


def repair_a_deletion(scene, meanwhile):
    """A flavor is deleted once its controller is down, and so stays Terminating."""
    scene.helm_install()
    scene.fake.create(objects.flavor("stuck"))
    scene.add(objects.flavor("wanted"))
    meanwhile(scene)
    scene.fake.delete(objects.FLAVOR.named("stuck"))
    scene.fake.clock.sleep(_LONG_AGO)
    return "repair", "--yes"


def deleted_kueue(scene):
    scene.fake.delete(KUEUE)


def reset(scene, meanwhile):
    scene.helm_install()
    meanwhile(scene)
    [name] = scene.ours
    return "reset", "--yes", "--namespace", NAMESPACES[name], *(["--release", name] if name == "csi-nfs" else [])


@dataclass(frozen=True)
class Scenario:
    """`start` sets the scene, and returns a run of the engine or the arguments of a command."""

    start: Callable
    ours: str
    meanwhile: Callable = nothing
    refusal: str = ""  # The finding that stops the run when no read fails.
    stride: int = 1  # Unless the whole product is asked for, each read meets one in so many of the faults.

    def stage(self, fake, stack):
        scene = Scene(fake, stack, self.ours.split())
        return self.start(scene, self.meanwhile), scene.theirs


_AT_RISK, _RUNNING, _MOUNTED = "user-objects-at-risk", "workloads-running", "volumes-in-use"
_NO_LOCAL_QUEUES = upgrade(without="localqueues.kueue.x-k8s.io")
_NO_MAIN_QUEUE = upgrade(queues=objects.queue_chain()[1:])
SCENARIOS = {
    "destroy-refused-for-a-queue": Scenario(destroy, "kueue", tenants_queue, _AT_RISK),
    "destroy-refused-for-admitted-work": Scenario(destroy, "kueue", admitted_work, _RUNNING),
    "destroy-refused-for-a-gpu-pod": Scenario(destroy, "nfd nvidia", gpu_pod, _RUNNING),
    "destroy-refused-for-a-volume": Scenario(destroy, "csi-nfs", volume, _MOUNTED),
    "destroy-refused-for-a-stopped-rival": Scenario(destroy_a_flavor, "csi-nfs", dead_kueue, "stuck-finalizer"),
    "destroy-of-kueue": Scenario(destroy, "kueue", stride=6),
    "destroy-of-a-dead-kueue": Scenario(destroy, "kueue", dead_kueue, stride=6),
    "destroy-of-gpu-add-ons": Scenario(destroy, "nfd nvidia", stride=6),
    "destroy-refused-for-a-widget": Scenario(destroy_a_chart, "csi-nfs", tenants_widget, _AT_RISK, stride=4),
    "destroy-refused-for-a-charts-rival": Scenario(destroy_a_chart, "csi-nfs", stopped_copy, "stuck-finalizer", 4),
    "destroy-of-a-dead-chart": Scenario(destroy_a_chart, "csi-nfs", stride=12),
    "drop-refused-for-a-queue": Scenario(drop, "kueue", tenants_queue, _AT_RISK),
    "drop-refused-for-a-gpu-pod": Scenario(drop, "nfd nvidia", gpu_pod, _RUNNING),
    "drop-refused-for-a-volume": Scenario(drop, "csi-nfs", volume, _MOUNTED),
    "drop-of-nvidia": Scenario(drop, "nfd nvidia", stride=6),
    "upgrade-refused-for-a-queue": Scenario(_NO_LOCAL_QUEUES, "kueue", tenants_queue, _AT_RISK, stride=3),
    "upgrade-refused-for-admitted-work": Scenario(_NO_MAIN_QUEUE, "kueue", admitted_work, _RUNNING, stride=3),
    "upgrade-of-kueue": Scenario(upgrade(), "kueue", tenants_queue_and_work, stride=6),
    "repair-refused-for-a-queue": Scenario(repair_an_uninstall, "kueue", tenants_queue, _AT_RISK, stride=6),
    "repair-refused-for-a-crashing-kueue": Scenario(repair_a_deletion, "kueue", dead_kueue, "stuck-finalizer", 4),
    "repair-of-a-deletion": Scenario(repair_a_deletion, "kueue", deleted_kueue, stride=12),
    "repair-of-an-uninstall": Scenario(repair_an_uninstall, "csi-nfs", stride=12),
    "reset-refused-for-a-queue": Scenario(reset, "kueue", tenants_queue, _AT_RISK, stride=4),
    "reset-refused-for-a-gpu-pod": Scenario(reset, "nvidia", gpu_pod, _RUNNING, stride=4),
    "reset-refused-for-a-volume": Scenario(reset, "csi-nfs", volume, _MOUNTED, stride=4),
    "reset-of-nvidia": Scenario(reset, "nvidia", stride=12),
}
