"""This module reads and judges certificates. Its library is slow to import, so a Pulumi run does that only on need."""

import base64
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from gpu_lifecycle.model.certificate_faults import Fault

# Kueue's own CA has the serial number 0, which the API server accepts.
warnings.filterwarnings("ignore", "Parsed a (negative )?serial number", module=__name__)


def parse(encoded: str) -> list[x509.Certificate]:
    """Return the certificates in a `caBundle` or in a Secret's `tls.crt`. There are none if it cannot be read."""
    with suppress(ValueError, x509.InvalidVersion):
        return x509.load_pem_x509_certificates(base64.b64decode(encoded))
    return []


def bundle_fault(encoded: str, now: datetime) -> Fault | None:
    """One valid CA is enough, as a bundle holds the old one too during a rotation."""
    if not (bundle := parse(encoded)):
        # Go reads some certificates that this library does not.
        return None if b"BEGIN CERTIFICATE" in base64.b64decode(encoded) else Fault.NO_CA
    return Fault.CA_OUT_OF_DATE if all(_time_fault(authority, now) for authority in bundle) else None


def serving_fault(
    chain: Sequence[x509.Certificate], bundle: Sequence[x509.Certificate], host: str, now: datetime
) -> Fault | None:
    if fault := _time_fault(chain[0], now):
        return fault
    if not is_for(chain, host):
        return Fault.OTHER_NAME
    if not bundle:
        return None
    return None if is_issued_by(chain, [each for each in bundle if not _time_fault(each, now)]) else Fault.OTHER_CA


def is_for(chain: Sequence[x509.Certificate], host: str) -> bool:
    with suppress(x509.ExtensionNotFound, ValueError):
        names = chain[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return not {host, f"*.{host.partition('.')[2]}"}.isdisjoint(
            map(str.lower, names.get_values_for_type(x509.DNSName))
        )
    return False


def is_issued_by(chain: Sequence[x509.Certificate], bundle: Sequence[x509.Certificate]) -> bool:
    def signed(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
        with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            certificate.verify_directly_issued_by(authority)
            return True
        return certificate == authority

    return any(signed(certificate, authority) for certificate in chain for authority in bundle)


def validity(certificate: x509.Certificate) -> str:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return f"valid from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"


def _time_fault(certificate: x509.Certificate, now: datetime) -> Fault | None:
    if now < certificate.not_valid_before_utc:
        return Fault.NOT_YET_VALID
    return Fault.EXPIRED if now > certificate.not_valid_after_utc else None


def belong_together(first: str, second: str) -> bool:
    """Tell whether two PEM texts are a certificate and its key, or a certificate and the one that signed it."""
    for text, other in ((first.encode(), second.encode()), (second.encode(), first.encode())):
        with suppress(ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            certificate = x509.load_pem_x509_certificate(text)
            if b"PRIVATE KEY" in other:
                key = load_pem_private_key(other, None, unsafe_skip_rsa_key_validation=True)
                return key.public_key() == certificate.public_key()
            certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(other))
            return True
    return False
