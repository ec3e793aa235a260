"""This module names what can be wrong with a webhook's certificate, from an error's text or from the certificates."""

import base64
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

# Kueue's own CA has the serial number 0, which the API server accepts.
warnings.filterwarnings("ignore", "Parsed a (negative )?serial number", module=__name__)

_RENEW = (
    "Have it issued again: get cert-manager to renew its Certificate, or restart a controller that makes its own. "
    "Then restart the pods that serve it."
)
_INJECT = "Restart the controller, or cert-manager's injector, so that the right CA is injected into `caBundle`."


class Fault(Enum):
    """A fault completes the sentence "The certificate ...", and has a fix."""

    EXPIRED = "has expired", _RENEW
    NOT_YET_VALID = "is not yet valid", "Compare the clocks of the API server and of the node that issued it."
    OTHER_CA = "is of another CA than the one in `caBundle`", f"{_INJECT} Restart pods that serve an old certificate."
    OTHER_NAME = "is for another name", "Issue it for the Service's name, `NAME.NAMESPACE.svc`, and restart the pods."
    NO_CA = "cannot be checked, as `caBundle` holds no CA", _INJECT
    CA_OUT_OF_DATE = "cannot be checked, as no CA in `caBundle` is valid today", f"Renew the CA. {_INJECT}"
    REJECTED = "is rejected", _RENEW

    def __init__(self, predicate: str, fix: str) -> None:
        self.predicate, self.fix = predicate, fix


# In the words of Go's TLS library.
_PHRASES = {
    r"x509: .*current time \S+ is before": Fault.NOT_YET_VALID,
    "x509: certificate has expired": Fault.EXPIRED,
    "x509: certificate signed by unknown authority": Fault.OTHER_CA,
    "x509: certificate (is valid for|is not valid for any names|relies on legacy Common Name)": Fault.OTHER_NAME,
    "unable to load root certificates": Fault.NO_CA,
    "x509: ": Fault.REJECTED,
}


def fault_in(error: str) -> Fault | None:
    return next((fault for phrase, fault in _PHRASES.items() if re.search(phrase, error)), None)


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
