"""This module lets a stand-in answer the API server over TLS."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of
from gpu_lifecycle.model.objects import Obj, Ref, dig
from gpu_lifecycle.model.workloads import backends, selects
from gpu_lifecycle.sandbox.processes import LOOPBACK
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.world import World


class ServingProgram(Program):
    """This program serves admission and conversion webhooks, and discovery for its APIServices."""

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        self._server = _Server(self)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def objection(self, request: Obj) -> str:
        """Say why an admission request is denied, or ""."""
        return ""

    def api_resources(self, group_version: str) -> list[Obj]:
        return []

    def loopback_port(self, target: int | str) -> int | None:
        return self._server.server_port

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def services(self) -> set[Ref]:
        return {Ref.of(s) for s in self.world.all(kinds.SERVICE, self.namespace) if selects(s, self.pod)}

    def inject_own_authority(self) -> None:
        services = self.services
        for kind in kinds.WEBHOOKS:
            for configuration in self.world.all(kind):
                if backends(configuration) & services:
                    inject_authority(self, configuration)
        for crd in self.world.all(kinds.CRD):
            if converter_of(crd) in services:
                inject_authority(self, crd)


def authority_bundle(world: World) -> str:
    return base64.b64encode(world.authority.cert_pem.bytes()).decode()


def inject_authority(program: Program, obj: Obj) -> None:
    bundle = {"caBundle": authority_bundle(program.world)}
    if "webhooks" in obj:
        hooks = [{**hook, "clientConfig": {**hook["clientConfig"], **bundle}} for hook in obj["webhooks"]]
        program.update(obj, {"webhooks": hooks})
    elif obj["kind"] == kinds.API_SERVICE.name:
        program.update(obj, {"spec": bundle})
    elif dig(obj, "spec", "conversion", "webhook"):
        program.update(obj, {"spec": {"conversion": {"webhook": {"clientConfig": bundle}}}})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, program: ServingProgram) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.program = program
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        program.world.authority.issue_cert(f"*.{program.namespace}.svc").configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stay silent, since connections are cut whenever a pod or Service is deleted."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        parts = self.path.partition("?")[0].strip("/").split("/")
        if len(parts) == 3 and parts[0] == "apis":
            listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "/".join(parts[1:])}
            self._answer(200, {**listing, "resources": self.server.program.api_resources("/".join(parts[1:]))})
        else:
            self._answer(404, {})

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if review["kind"] == "ConversionReview":
            converted = [{**obj, "apiVersion": request["desiredAPIVersion"]} for obj in request["objects"]]
            response: Obj = {"result": {"status": "Success"}, "convertedObjects": converted}
        else:
            objection = self.server.program.objection(request)
            response = {"allowed": not objection, "status": {"message": objection}}
        self._answer(200, {**review, "response": {"uid": request["uid"], **response}})

    def _answer(self, status: int, document: Obj) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
