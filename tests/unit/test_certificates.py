"""Reading a `caBundle` must not fault one that the API server accepts."""

import base64
import ssl
import subprocess
import sys
from datetime import UTC, datetime

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from gpu_lifecycle.model.certificate_faults import Fault
from gpu_lifecycle.model.certificates import bundle_fault


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_a_ca_with_a_serial_number_that_is_not_positive_is_read_in_silence():
    authority = x509.load_pem_x509_certificate(trustme.CA().cert_pem.bytes())
    serial = authority.serial_number.to_bytes((authority.serial_number.bit_length() + 7) // 8)
    der = authority.public_bytes(Encoding.DER)
    start = der.index(serial) - (serial[0] >= 0x80)
    bundle = encoded(ssl.DER_cert_to_PEM_cert(der[:start] + b"\x80" + der[start + 1 :]))
    code = "import sys; from gpu_lifecycle.model.certificates import parse; parse(sys.argv[1])"

    done = subprocess.run([sys.executable, "-c", code, bundle], capture_output=True, text=True, check=True)

    assert done.stderr == ""


def test_only_a_bundle_with_no_certificate_at_all_has_no_ca():
    unreadable = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"

    faults = [bundle_fault(encoded(text), datetime.now(UTC)) for text in ("", "\n", unreadable)]

    assert faults == [Fault.NO_CA, Fault.NO_CA, None]
