"""These programs stand in for cert-manager. The Secrets that they issue hold only the sandbox's CA."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, annotations_of, is_terminating, name_of, namespace_of
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.serving import ServingProgram, authority_bundle, inject_authority

_GROUP = "cert-manager.io"
_CERTIFICATE, _REQUEST = Kind(_GROUP, "Certificate"), Kind(_GROUP, "CertificateRequest")
SOURCES = {
    f"{_GROUP}/inject-ca-from": _CERTIFICATE,
    f"{_GROUP}/inject-ca-from-secret": kinds.SECRET,
}


def _issue(program: Program, name: str, namespace: str, annotations: dict[str, str]) -> None:
    data = {"ca.crt": authority_bundle(program.world)}
    program.ensure(kinds.SECRET.new(name, namespace, metadata={"annotations": annotations}, data=data))


class Controller(Program):
    """The controller issues a Secret and a CertificateRequest for each Certificate."""

    manager = "cert-manager"

    def step(self) -> None:
        self.hold_lease("cert-manager-controller", "kube-system")
        for certificate in self.world.all(_CERTIFICATE):
            if not is_terminating(certificate):
                name, namespace, spec = name_of(certificate), namespace_of(certificate), certificate["spec"]
                _issue(self, spec["secretName"], namespace, {f"{_GROUP}/certificate-name": name})
                request = {"issuerRef": spec["issuerRef"], "request": "bm9uZQ=="}
                self.ensure(_REQUEST.new(f"{name}-1", namespace, spec=request), certificate)
                self.report(certificate, {"Ready": (True, "Ready")})


class Injector(Program):
    """The CA injector fills in the `caBundle` of annotated webhook configurations, APIServices and CRDs."""

    manager = "cert-manager-cainjector"

    def step(self) -> None:
        self.hold_lease("cert-manager-cainjector-leader-election", "kube-system")
        for obj in (obj for kind in (*kinds.REGISTRATIONS, kinds.CRD) for obj in self.world.all(kind)):
            for annotation, kind in SOURCES.items():
                namespace, _, name = annotations_of(obj).get(annotation, "").partition("/")
                if name and self.world.get(kind.named(name, namespace)):
                    inject_authority(self, obj)


class Webhook(ServingProgram):
    """The webhook admits everything, and keeps its CA in a Secret as the real one does."""

    manager = "cert-manager-webhook"

    def step(self) -> None:
        _issue(self, "cert-manager-webhook-ca", self.namespace, {f"{_GROUP}/allow-direct-injection": "true"})
