"""This module is the sandbox's network: the API server asks for a Service, and gets a program's loopback port."""

import select
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_lifecycle.sandbox.processes import LOOPBACK

# From a cluster IP and port to the loopback port behind it, or None if no ready pod is.
Route = Callable[[str, int], int | None]


class Egress(socketserver.ThreadingUnixStreamServer):
    """This is the HTTP CONNECT proxy, on a Unix socket, through which the API server reaches Services."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _Tunnel)
        self.route: Route = lambda address, port: None
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0
    server: Egress

    def handle(self) -> None:
        with suppress(OSError, ValueError, IndexError):
            address, _, port = self.rfile.readline().decode().split()[1].rpartition(":")
            while self.rfile.readline().strip():
                pass
            target = self.server.route(address, int(port))
            if target is None:
                self.wfile.write(b"HTTP/1.1 503 connection refused\r\nContent-Length: 0\r\n\r\n")
                return
            with socket.create_connection((LOOPBACK, target)) as backend:
                backend.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                self._relay(backend, lambda: self.server.route(address, int(port)) == target)

    def _relay(self, backend: socket.socket, still_routed: Callable[[], bool]) -> None:
        peers = {self.connection: backend, backend: self.connection}
        while True:
            readable = select.select(list(peers), [], [], 0.5)[0]
            # The API server keeps connections open. They must die with the pod or the Service.
            if not still_routed():
                return
            for source in readable:
                if not (data := source.recv(2**16)):
                    return
                peers[source].sendall(data)
