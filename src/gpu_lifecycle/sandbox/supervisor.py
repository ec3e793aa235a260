"""The supervisor is the process that runs a sandbox. When it ends, however it ends, so does all it started."""

import fcntl
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.sandbox.controlplane import ControlPlane
from gpu_lifecycle.sandbox.egress import Egress
from gpu_lifecycle.sandbox.kubelet import Kubelet
from gpu_lifecycle.sandbox.logs import LogServer
from gpu_lifecycle.sandbox.nodes import DEFAULT_NODES, simulated_node
from gpu_lifecycle.sandbox.processes import guard_process_group
from gpu_lifecycle.sandbox.programs import chooser
from gpu_lifecycle.sandbox.world import World
from gpu_lifecycle.toolchain.tools import CONTROL_PLANES, DEFAULT_CONTROL_PLANE

OPTIONS_FILE, PID_FILE, READY_FILE = "sandbox.json", "supervisor.pid", "ready"


class Options(BaseModel):
    """These options say which nodes a sandbox has and how it runs."""

    nodes: tuple[str, ...] = DEFAULT_NODES
    kubernetes: str = DEFAULT_CONTROL_PLANE
    real_kueue: bool = False
    real_nfd: bool = False
    limited_priority_classes: tuple[str, ...] = ()  # As on GKE, these need a ResourceQuota that selects them.
    detached: bool = False  # Otherwise it ends when its standard input closes, so with its parent.


def _run(folder: Path, options: Options, ending: threading.Event) -> None:
    # A socket's path must be short, which the sandbox's folder need not be.
    with tempfile.TemporaryDirectory(prefix="gpu-sandbox-", dir="/tmp") as scratch:
        socket = Path(scratch) / "egress"
        egress, plane = Egress(socket), ControlPlane(folder, socket, CONTROL_PLANES[options.kubernetes])
        world = World(plane.cluster, plane.authority, folder)
        kubelet = Kubelet(world, chooser(real_kueue=options.real_kueue, real_nfd=options.real_nfd))
        logs = LogServer(world)
        egress.route = lambda address, port: logs.route(address, port) or kubelet.route(address, port)
        try:
            plane.start(options.limited_priority_classes)
            for instance_type, number in Counter(options.nodes).items():
                for index in range(number):
                    node = simulated_node(f"{instance_type}-{index}", instance_type)
                    plane.cluster.create(logs.announced(node), manager="kubelet")
            (folder / READY_FILE).touch()
            while not ending.is_set():
                plane.require_running()
                world.catch_up()
                world.changed.clear()
                kubelet.sync()
                time.sleep(0.05)  # Lets a burst of changes arrive as one.
                world.changed.wait(0.3)
        finally:
            (folder / READY_FILE).unlink(missing_ok=True)
            kubelet.stop_all()
            plane.stop()


def main(folder: Path) -> None:
    options = Options.model_validate_json((folder / OPTIONS_FILE).read_text())
    ending = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: ending.set())

    def follow_parent() -> None:
        os.read(0, 1)
        ending.set()

    if not options.detached:
        threading.Thread(target=follow_parent, daemon=True).start()
    _guard = guard_process_group()
    with (folder / PID_FILE).open("w") as pid_file:
        # The lock proves that the number is still this process's.
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        print(os.getpid(), file=pid_file, flush=True)
        try:
            _run(folder, options, ending)
        except LifecycleError as error:
            say(str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
