"""A TLS proxy on loopback before a sandbox's API server. It counts writes, and injects a fault into the chosen one."""

import http.client
import json
import secrets
import socket
import ssl
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme

from gpu_lifecycle.cluster.credentials import Endpoint
from gpu_lifecycle.sandbox.controlplane import kubeconfig_text

REFUSALS = {
    "500": (500, "InternalError"),
    "429": (429, "TooManyRequests"),
    "conflict": (409, "Conflict"),
    "expired": (401, "Unauthorized"),
}
FAULTS = ("kill", "dropped", *REFUSALS)
_PER_HOP = ("connection", "transfer-encoding", "content-length", "host", "authorization")


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def is_hidden(self, path):
        """Tests replace it, to have reads answered with 404."""
        return False

    def arm(self, fault=None, write=0, on_kill=None):
        """Counting starts again. `write` is a number, or the end of an apply's path. A kill lets it take effect."""
        self.fault, self.write, self.on_kill = fault, write, on_kill
        self.writes, self.has_struck = 0, False

    def fault_for(self, method, path):
        with self.lock:
            self.writes += 1
            if self.has_struck:
                return "cut" if self.fault == "kill" else None
            is_named = method == "PATCH" and urlsplit(path).path.endswith(f"/{self.write}")
            self.has_struck = self.write == self.writes or is_named
            if self.has_struck and self.fault == "expired":
                self.issue_token()
            return self.fault if self.has_struck else None

    def issue_token(self):
        """Into the kubeconfig. The one before it is refused from now on."""
        token, draft = secrets.token_hex(), self.kubeconfig.with_suffix(".new")
        draft.write_text(kubeconfig_text(self.endpoint, token))
        # A client that reads the file between these two lines must find its token valid.
        self.accepted.add(f"Bearer {token}")
        draft.replace(self.kubeconfig)
        self.accepted = {f"Bearer {token}"}

    def handle_error(self, request, client_address):
        """Runs are killed with their connections open."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        """One connection to the API server for each of the client's, since handshakes are costly."""
        with closing(http.client.HTTPSConnection(self.server.upstream, context=self.server.trust)) as self.upstream:
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") not in self.server.accepted:
            return self._refuse(*REFUSALS["expired"])
        if self.command == "GET" and self.server.is_hidden(self.path):
            return self._refuse(404, "NotFound")
        is_write = self.command != "GET" and "dryRun" not in self.path and "reviews" not in self.path
        fault = self.server.fault_for(self.command, self.path) if is_write else None
        if fault in REFUSALS:
            return self._refuse(*REFUSALS[fault])
        if fault != "cut":
            headers = {k: v for k, v in self.headers.items() if k.lower() not in _PER_HOP}
            self.upstream.request(
                self.command, self.path, body, {**headers, "Authorization": self.server.authorization}
            )
            response = self.upstream.getresponse()
        if fault is None:
            return self._pass_on(response)
        if fault == "kill":
            self.server.on_kill()
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        return None

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _refuse(self, code, reason):
        status = {
            "kind": "Status",
            "apiVersion": "v1",
            "status": "Failure",
            "code": code,
            "reason": reason,
            "message": f"injected {reason}",
        }
        self._start(
            code,
            [("Content-Type", "application/json"), ("Retry-After", "1")]
            if code == 429
            else [("Content-Type", "application/json")],
        )
        self._chunk(json.dumps(status).encode())
        self._chunk(b"")

    def _pass_on(self, response):
        self._start(response.status, [pair for pair in response.getheaders() if pair[0].lower() not in _PER_HOP])
        while data := response.read1(2**16):
            self._chunk(data)
        response.close()
        self._chunk(b"")

    def _start(self, code, headers):
        self.send_response_only(code)
        for name, value in (*headers, ("Transfer-Encoding", "chunked")):
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


@contextmanager
def faulty_proxy(box, kubeconfig):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    credentials = box.cluster.transport.credentials
    with Proxy(("127.0.0.1", 0), _Handler) as proxy:
        proxy.socket = tls.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        proxy.upstream, proxy.lock = urlsplit(credentials.endpoint.server).netloc, threading.Lock()
        proxy.trust = ssl.create_default_context(cadata=credentials.endpoint.authority)
        proxy.arm()
        proxy.endpoint = Endpoint(
            server=f"https://127.0.0.1:{proxy.server_port}", authority=authority.cert_pem.bytes().decode()
        )
        proxy.kubeconfig, proxy.authorization, proxy.accepted = kubeconfig, credentials.authorization, set()
        proxy.issue_token()
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        yield proxy
        proxy.shutdown()
