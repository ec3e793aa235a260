"""This module lets a stand-in answer the API server over TLS."""

import base64
import json
import ssl
import threading
from functools import cached_property
from http import HTTPStatus

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of
from gpu_lifecycle.model.objects import Obj, Ref, dig
from gpu_lifecycle.model.workloads import backends, selects
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.tls import TlsServer, issued_context
from gpu_lifecycle.sandbox.world import World


class ServingProgram(Program):
    """This program serves admission and conversion webhooks, and discovery for its APIServices."""

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        self._server: TlsServer | None = None
        self._has_stopped = False
        self._lock = threading.Lock()

    def objection(self, request: Obj) -> str:
        """Say why an admission request is denied, or ""."""
        return ""

    def api_resources(self, group_version: str) -> list[Obj]:
        return []

    def loopback_port(self, target: int | str) -> int | None:
        """Start to listen at the first call, since most pods never get one."""
        with self._lock:
            if self._has_stopped:
                return None
            self._server = self._server or TlsServer(self.tls_context, self._respond, "application/json")
            return self._server.server_port

    def tls_context(self) -> ssl.SSLContext:
        return self._issued_context

    def stop(self) -> None:
        with self._lock:
            self._has_stopped = True
        if self._server:
            self._server.stop()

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

    @cached_property
    def _issued_context(self) -> ssl.SSLContext:
        return issued_context(self.world.authority, f"*.{self.namespace}.svc")

    def _respond(self, path: str, body: bytes) -> tuple[int, bytes]:
        answer = self._review(json.loads(body)) if body else self._discovery(path)
        return HTTPStatus.OK if answer else HTTPStatus.NOT_FOUND, json.dumps(answer).encode()

    def _discovery(self, path: str) -> Obj:
        parts = path.partition("?")[0].strip("/").split("/")
        if len(parts) != 3 or parts[0] != "apis":
            return {}
        listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "/".join(parts[1:])}
        return {**listing, "resources": self.api_resources(listing["groupVersion"])}

    def _review(self, review: Obj) -> Obj:
        request = review.pop("request")
        if review["kind"] == "ConversionReview":
            converted = [{**obj, "apiVersion": request["desiredAPIVersion"]} for obj in request["objects"]]
            response: Obj = {"result": {"status": "Success"}, "convertedObjects": converted}
        else:
            objection = self.objection(request)
            response = {"allowed": not objection, "status": {"message": objection}}
        return {**review, "response": {"uid": request["uid"], **response}}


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
