"""A test uses these faults to make chosen requests of the product fail."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import urllib3

from tests.fake import statuses
from tests.fake.statuses import Response, StatusError

LOST_PAGE = "lost"
_ERRORS = {
    "403": StatusError(403, "Forbidden", 'this is forbidden: User "fake" cannot do that', {}).response,
    "404": statuses.UNSERVED,
    "429": StatusError(429, "TooManyRequests", "Too many requests, please try again later.").response._replace(
        headers={"Retry-After": "1"}
    ),
    "500": StatusError(500, "InternalError", "Internal error occurred: etcdserver: leader changed").response,
    "503": StatusError(503, "ServiceUnavailable", "the server is currently unable to handle the request").response,
}
# "cut" ends the body halfway. "page" sends half of a list, and fails the request for the rest.
FAILURES = (*_ERRORS, "timeout", "cut", "page")


class Killed(BaseException):
    """The process is dead, so no handler of the product's may run to any effect."""


@dataclass
class Fault:
    failure: str
    chooses: Callable
    for_good: bool = False
    struck: list = field(default_factory=list)

    def strikes(self, request):
        """For good means each URL that it has struck, and any other that it chooses."""
        if self.struck and not self.for_good:
            return False
        is_known = any((each.method, each.url) == (request.method, request.url) for each in self.struck[:1])
        return is_known or self.chooses(request)

    def respond(self, request, serve):
        self.struck.append(request)
        if self.failure in _ERRORS:
            return _ERRORS[self.failure]
        if self.failure == "kill":
            raise Killed
        response = serve()
        if self.failure == "kill-after":
            raise Killed
        if self.failure == "timeout":
            raise urllib3.exceptions.ReadTimeoutError(None, request.url, "Read timed out.")
        if self.failure == "page" and "limit" in request.params and response.status == 200:
            page = json.loads(response.data)
            half = page["items"][: len(page["items"]) // 2]
            return statuses.answer({**page, "items": half, "metadata": {**page["metadata"], "continue": LOST_PAGE}})
        return Response(response.status, response.data[: len(response.data) // 2])
