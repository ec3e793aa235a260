"""This module runs the real Kueue controller in place of its stand-in."""

import base64
import http.client
import json
from contextlib import closing

import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, uid_of
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.model.workloads import containers, image_tag, runs_image
from gpu_lifecycle.sandbox.processes import LOOPBACK, Child, free_ports
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.world import World
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import KUEUE

_CERTIFICATE_SECRET = "kueue-webhook-server-cert"
_WEBHOOK_PORTS = (9443, "webhook-server")
_VISIBILITY_PORTS = (8082, "visibility")


def is_real_version(pod: Obj) -> bool:
    return runs_image(pod, "kueue") and image_tag(containers(pod)[0]) == f"v{KUEUE.version}"


class RealKueue(Program):
    """This runs Kueue's binary as a local process for as long as its pod runs."""

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        self._folder = world.folder / f"kueue-{uid_of(pod)}"
        self._webhook, self._visibility, self._health = free_ports(3)
        self._child: Child | None = None
        self._was_ready = False

    def is_ready(self) -> bool:
        if self._child is None or self._child.has_ended:
            self._was_ready = False
        elif not self._was_ready:
            try:
                with closing(http.client.HTTPConnection(LOOPBACK, self._health, timeout=0.3)) as connection:
                    connection.request("GET", "/readyz")
                    self._was_ready = connection.getresponse().status == 200
            except OSError:
                return False
        return self._was_ready

    def step(self) -> None:
        if self._child is None or self._child.has_ended:
            self._child = self._start()
        secret = self.world.get(kinds.SECRET.named(_CERTIFICATE_SECRET, self.namespace)) or {}
        # The key first: Kueue takes the certificate's presence as the sign that both are there.
        for name in ("tls.key", "tls.crt"):
            content, path = (base64.b64decode(secret.get("data", {}).get(name, "")), self._folder / "certs" / name)
            if content and (not path.exists() or path.read_bytes() != content):
                path.with_suffix(".part").write_bytes(content)
                path.with_suffix(".part").replace(path)

    def loopback_port(self, target: int | str) -> int | None:
        return self._webhook if target in _WEBHOOK_PORTS else self._visibility if target in _VISIBILITY_PORTS else None

    def stop(self) -> None:
        if self._child:
            self._child.stop()

    def _start(self) -> Child:
        (self._folder / "certs").mkdir(parents=True, exist_ok=True)
        on_loopback = {
            "namespace": self.namespace,
            "webhook": {"host": LOOPBACK, "port": self._webhook, "certDir": str(self._folder / "certs")},
            "health": {"healthProbeBindAddress": f"{LOOPBACK}:{self._health}"},
            "visibilityServer": {"bindAddress": LOOPBACK, "bindPort": self._visibility},
            "metrics": {"bindAddress": "0"},
            "leaderElection": {"leaderElect": False},
        }
        configuration = merge(yaml.safe_load(self.mounted_file("controller_manager_config.yaml")), on_loopback)
        (self._folder / "config.json").write_text(json.dumps(configuration))
        (self._folder / "kubeconfig").write_text(self.account_kubeconfig())
        command = [str(program(KUEUE)), "--config=config.json", f"--kubeconfig={self._folder / 'kubeconfig'}"]
        return Child(command, self._folder / "kueue.log")
