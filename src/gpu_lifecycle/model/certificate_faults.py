"""This module names what can be wrong with a webhook's certificate, and recognises that in an error's text."""

import re
from enum import Enum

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
