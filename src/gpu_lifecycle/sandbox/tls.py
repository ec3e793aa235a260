"""This module runs an HTTPS server on loopback, for the API server to call."""

import socket
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import trustme

from gpu_lifecycle.sandbox.processes import LOOPBACK

# From a request's path and body to the status and body of its answer. Only a POST has a body.
Responder = Callable[[str, bytes], tuple[int, bytes]]


def issued_context(authority: trustme.CA, host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return context


class TlsServer(ThreadingHTTPServer):
    """This serves in a thread of its own until `stop`. It asks for its certificate at each connection."""

    request_queue_size = 128

    def __init__(self, context: Callable[[], ssl.SSLContext], respond: Responder, media: str) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self._context, self.respond, self.media = context, respond, media
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        return self._context().wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stay silent, since connections are cut whenever a pod or Service is deleted."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: TlsServer

    def do_GET(self) -> None:
        status, body = self.server.respond(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        self.send_response(status)
        self.send_header("Content-Type", self.server.media)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        pass
