"""This module describes cert-manager, which KMM's webhook needs and GPUStack can use."""

from collections.abc import Iterator

from gpu_lifecycle.catalog.composition import Composition, Derived
from gpu_lifecycle.catalog.entry import (
    ByProduct,
    Chart,
    CleanupPolicy,
    Controller,
    Entry,
    Hook,
    Neighbours,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
)
from gpu_lifecycle.catalog.upgrades import Series, Upgrades
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, dig, name_of, namespace_of
from gpu_lifecycle.model.workloads import runs_image

GROUP = "cert-manager.io"
ACME_GROUP = f"acme.{GROUP}"
CERTIFICATE = Kind(GROUP, "Certificate", "")
REQUEST = Kind(GROUP, "CertificateRequest", "")
ISSUER = Kind(GROUP, "Issuer", "")
CLUSTER_ISSUER = Kind(GROUP, "ClusterIssuer", "")
ISSUED_FOR = f"{GROUP}/certificate-name"
CONTROLLER_LEASE = "cert-manager-controller"
INJECTOR_LEASE = "cert-manager-cainjector-leader-election"
ALLOW_INJECTION = f"{GROUP}/allow-direct-injection"
_SERIES = (
    Series("1.14", "1.24", "1.31"),
    Series("1.15", "1.25", "1.32"),
    Series("1.16", "1.25", "1.32"),
    Series("1.17", "1.29", "1.33"),
    Series("1.18", "1.29", "1.33"),
    Series("1.19", "1.31", "1.35"),
    Series("1.20", "1.32", "1.35"),
    Series("1.21", "1.33", "1.36"),
)


def _is_leader_lease(lease: Obj, footprint: Footprint) -> bool:
    is_in_place = namespace_of(lease) in ("kube-system", footprint.namespace)
    return is_in_place and name_of(lease) in (CONTROLLER_LEASE, INJECTOR_LEASE)


def _is_webhook_authority(secret: Obj, footprint: Footprint) -> bool:
    return name_of(secret).endswith("-webhook-ca") and ALLOW_INJECTION in annotations_of(secret)


def _issued_secret(obj: Obj) -> Ref | None:
    name = dig(obj, "spec", "secretName") if Kind.of(obj) == CERTIFICATE else None
    return kinds.SECRET.named(name, namespace_of(obj)) if name else None


def _certificate_of(secret: Obj) -> Ref | None:
    name = annotations_of(secret).get(ISSUED_FOR)
    return CERTIFICATE.named(name, namespace_of(secret)) if name else None


def _derive(stack: Composition) -> Iterator[Derived]:
    if stack.given("cert-manager", "installCRDs") is None:  # The older switch. The chart refuses both at once.
        yield Derived("cert-manager", "crds.enabled", True, "the chart leaves its CRDs out by default")


ENTRY = Entry(
    name="cert-manager",
    role=Role.CERTIFICATES,
    tier=Tier.CERTIFICATES,
    chart=Chart(
        name="cert-manager",
        repo="oci://quay.io/jetstack/charts",
        namespace="cert-manager",
        release="cert-manager",
        version_prefix="v",
        newest="v1.21.1",
        hooks=(Hook("*-startupapicheck*", "gpu-lifecycle waits until a dry-run request passes through the webhooks."),),
    ),
    neighbours=Neighbours(derive=_derive),
    controller=Controller(
        crd_groups=(GROUP, ACME_GROUP),
        services=("cert-manager-webhook",),
        runs_in=lambda each: runs_image(each, "cert-manager-controller") or runs_image(each, "cert-manager-webhook"),
        webhook_probe=CLUSTER_ISSUER.new("gpu-lifecycle-probe", spec={"selfSigned": {}}),
    ),
    upgrades=Upgrades(_SERIES, may_skip_series=False, series_are_advice=True),
    teardown=Teardown(
        # A Challenge is released once its solver has cleaned up, which takes its Issuer's credentials.
        drain_order=(
            CERTIFICATE,
            REQUEST,
            Kind(ACME_GROUP, "Order", ""),
            Kind(ACME_GROUP, "Challenge", ""),
            ISSUER,
            CLUSTER_ISSUER,
        ),
        finalizers=frozenset({f"{ACME_GROUP}/finalizer", f"finalizer.{ACME_GROUP}"}),
        runtime_objects=(
            RuntimeObject(kinds.LEASE, _is_leader_lease, CleanupPolicy.ANYWHERE),
            RuntimeObject(kinds.SECRET, _is_webhook_authority),
        ),
        by_product=ByProduct(_issued_secret, _certificate_of),
    ),
)
