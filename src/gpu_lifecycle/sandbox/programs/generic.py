"""This program plays every pod that has no stand-in of its own."""

import base64
import ssl
import tempfile
from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, annotations_of, dig
from gpu_lifecycle.sandbox.programs.cert_manager import SOURCES
from gpu_lifecycle.sandbox.programs.habits import CALLERS, is_of_a_stack, missing_authority
from gpu_lifecycle.sandbox.programs.serving import ServingProgram, authority_bundle
from gpu_lifecycle.sandbox.world import World


class Generic(ServingProgram):
    """A stack's pod answers whatever calls its Services, and injects its CA. Anyone else's stays silent."""

    manager = "cert-rotator"

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        self._serves = False
        self._pair: Obj = {}
        self._pair_context: ssl.SSLContext | None = None

    def is_ready(self) -> bool:
        # Settled before the pod is ready, since the first call may follow at once. It outlasts a handback.
        self._serves = self._serves or is_of_a_stack(self.pod, self.world.get)
        if self._serves:
            self._load_pair()
        return True

    def step(self) -> None:
        if not (services := self._serves and self.services):
            return
        own = self._pair_context and (self._pair.get("ca.crt") or self._pair["tls.crt"])
        authority = own or authority_bundle(self.world)
        for obj in (obj for kind in CALLERS for obj in self.world.all(kind)):
            if SOURCES.keys().isdisjoint(annotations_of(obj)):
                self.update(obj, missing_authority(obj, services, authority))

    def loopback_port(self, target: int | str) -> int | None:
        return super().loopback_port(target) if self._serves else None

    def tls_context(self) -> ssl.SSLContext:
        return self._pair_context or super().tls_context()

    def _load_pair(self) -> None:
        pair = next((data for data in self._mounted_data() if data.get("tls.crt") and data.get("tls.key")), {})
        if pair != self._pair:
            self._pair, self._pair_context = pair, _context_of(pair) if pair else None

    def _mounted_data(self) -> Iterator[Obj]:
        for volume in self.pod["spec"].get("volumes", []):
            projected = (dig(source, "secret", "name") for source in dig(volume, "projected", "sources", default=[]))
            for name in filter(None, (dig(volume, "secret", "secretName"), *projected)):
                yield dig(self.world.get(kinds.SECRET.named(name, self.namespace)), "data", default={})


def _context_of(pair: Obj) -> ssl.SSLContext | None:
    """Return a context that serves a Secret's certificate, or None if that is only a placeholder."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"\n".join(base64.b64decode(pair[key]) for key in ("tls.crt", "tls.key")))
        file.flush()
        try:
            context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            return None
    return context
