"""This module serves pods' logs as a kubelet does. No container runs, so a log is what an annotation says."""

from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, annotations_of
from gpu_lifecycle.sandbox.processes import LOOPBACK
from gpu_lifecycle.sandbox.tls import TlsServer, issued_context
from gpu_lifecycle.sandbox.world import World

# On a pod or its namespace: what its containers have printed.
LOG_ANNOTATION = "sandbox.gpu-lifecycle/log"


class LogServer:
    """This one server answers for all nodes."""

    def __init__(self, world: World) -> None:
        self._cluster, context = world.cluster, issued_context(world.authority, LOOPBACK)
        self._port = TlsServer(lambda: context, self._respond, "text/plain").server_port

    def announced(self, node: Obj) -> Obj:
        """Return the node with this server as its kubelet's address."""
        place = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
        }
        return {**node, "status": node["status"] | place}

    def route(self, address: str, port: int) -> int | None:
        return port if (address, port) == (LOOPBACK, self._port) else None

    def _respond(self, path: str, body: bytes) -> tuple[int, bytes]:
        url = urlsplit(path)
        match url.path.split("/"):
            case ["", "containerLogs", namespace, name, _]:
                holders = map(self._cluster.get, (kinds.POD.named(name, namespace), kinds.NAMESPACE.named(namespace)))
                if text := next(
                    filter(None, (annotations_of(each).get(LOG_ANNOTATION) for each in holders if each)), ""
                ):
                    last = int(parse_qs(url.query).get("tailLines", ["0"])[0])
                    return HTTPStatus.OK, "".join(text.splitlines(keepends=True)[-last:]).encode()
        return HTTPStatus.BAD_REQUEST, b"no container runs in the sandbox"
