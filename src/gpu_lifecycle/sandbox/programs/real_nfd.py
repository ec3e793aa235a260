"""This module runs the real nfd-master in place of its stand-in."""

from gpu_lifecycle.model.objects import Obj, name_of, uid_of
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.sandbox.processes import Child
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.world import World
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import NFD_MASTER


class RealMaster(Program):
    """This runs nfd-master's binary as a local process for as long as its pod runs."""

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        self._folder = world.folder / f"nfd-master-{uid_of(pod)}"
        self._child: Child | None = None

    def is_ready(self) -> bool:
        return self._child is not None and not self._child.has_ended

    def step(self) -> None:
        if not self.is_ready():
            self._child = self._start()

    def stop(self) -> None:
        if self._child:
            self._child.stop()

    def _start(self) -> Child:
        self._folder.mkdir(exist_ok=True)
        (self._folder / "nfd-master.conf").write_text(self.mounted_file("nfd-master.conf"))
        (self._folder / "kubeconfig").write_text(self.account_kubeconfig())
        # Its health port cannot be kept to loopback. With an invalid one it listens nowhere.
        own = ["-config=nfd-master.conf", "-kubeconfig=kubeconfig", "-port=-1"]
        given = [word for word in containers(self.pod)[0].get("args") or [] if not word.startswith("-port")]
        command = [str(program(NFD_MASTER)), *given, *own]
        variables = {"NODE_NAME": self.node_name, "POD_NAME": name_of(self.pod), "KUBERNETES_NAMESPACE": self.namespace}
        return Child(command, self._folder / "nfd-master.log", variables)
