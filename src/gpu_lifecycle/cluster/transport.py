"""HTTP to one API server: TLS, credentials, retries, and errors as our own."""

import json
import logging
import re
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

import urllib3

from gpu_lifecycle.cluster.credentials import Credentials
from gpu_lifecycle.cluster.proxies import environment_proxy
from gpu_lifecycle.model.errors import ClusterError, Unreachable
from gpu_lifecycle.model.objects import Obj, dig

CONNECTIONS = 16
JSON = "application/json"
_PAUSES = (0.1, 0.4, 1.0, 2.0)
_TRANSIENT = (429, 500, 502, 503, 504)
_LONGEST_PAUSE = 5
# A dead webhook stays dead and a quota's 500 is a verdict. Callers have their own answer to each.
_LASTING = re.compile(rb"(calling|conversion|admission) webhook|insufficient quota")
_DENIAL = re.compile(rb"ValidatingAdmissionPolicy|admission webhook")  # It can have any status, even 401.
_TIMEOUT = urllib3.Timeout(connect=5, read=70)
_log = logging.getLogger(__name__)


class ApiError(ClusterError):
    """The API server answered a request with an error."""

    def __init__(self, status: int, message: str, answer: Obj | None = None) -> None:
        super().__init__(message)
        self.status = status
        self._answer = answer or {}
        self.may_be_done = False  # By an earlier attempt, whose answer was lost or a server's error.

    def proves_gone(self, name: str) -> bool:
        """A 404 that does not name the object is about the path: a gateway's, or that of an API that is not served."""
        if self.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            return "metadata.uid" in str(self)
        is_named = dig(self._answer, "details", "name") == name or f'"{name}" not found' in str(self)
        return self.status == HTTPStatus.NOT_FOUND and is_named

    @property
    def is_taken_name(self) -> bool:
        return self._answer.get("reason") == "AlreadyExists"

    @property
    def is_field_conflict(self) -> bool:
        causes = dig(self._answer, "details", "causes", default=[])
        return any(cause.get("reason") == "FieldManagerConflict" for cause in causes)


class Transport:
    """A connection to one API server that retries. A write can so meet its own effect: see `ApiError.may_be_done`."""

    def __init__(self, load: Callable[[], Credentials]) -> None:
        self._load = load
        self.credentials = load()
        self._pool = _pool(self.credentials)

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        retry: bool = True,
    ) -> Obj:
        encoded = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        headers = {"Accept": accept, "Accept-Encoding": "gzip", "Content-Type": content_type}
        pauses = list(_PAUSES if retry else ())
        renewed = may_be_done = False
        while True:
            try:
                response = self._open(method, path, params, encoded, headers)
            except urllib3.exceptions.HTTPError as error:
                _log.debug("%s %s: %s", method, path, type(error).__name__)
                if not pauses or isinstance(error, urllib3.exceptions.SSLError):
                    raise self._unreachable(error) from error
                # urllib3 counts a refused connection as a timeout, but it costs no time and carried no request.
                if not isinstance(error, urllib3.exceptions.NewConnectionError):
                    may_be_done = True
                    if isinstance(error, urllib3.exceptions.TimeoutError):
                        del pauses[1:]
            else:
                _log.debug("%s %s: %s", method, path, response.status)
                if response.status == HTTPStatus.UNAUTHORIZED and not renewed:
                    renewed = True
                    self._renew()
                    continue
                if not pauses or response.status not in _TRANSIENT or _LASTING.search(response.data):
                    try:
                        return self._decode(response, method, path)
                    except ApiError as error:
                        error.may_be_done = may_be_done
                        raise
                may_be_done |= response.status != HTTPStatus.TOO_MANY_REQUESTS
                pauses[0] = max(pauses[0], _pause_asked(response))
            time.sleep(pauses.pop(0))

    def warm(self, path: str, accept: str) -> None:
        """Have the server prepare a costly answer that someone else is about to ask for. Nothing waits for it."""

        def ask() -> None:
            with suppress(urllib3.exceptions.HTTPError):
                self._open("GET", path, None, None, {"Accept": accept, "Range": "bytes=0-0"})

        threading.Thread(target=ask, daemon=True).start()

    def text(self, path: str, params: Mapping[str, str]) -> str:
        try:
            response = self._open("GET", path, params, None, {"Accept": "*/*"})
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from error
        if response.status != HTTPStatus.OK:
            self._decode(response, "GET", path)
        return response.data.decode(errors="replace")

    def stream(self, path: str, params: Mapping[str, str]) -> Iterator[Obj]:
        try:
            response = self._open("GET", path, params, None, {"Accept": JSON}, preload_content=False)
            try:
                if response.status != HTTPStatus.OK:
                    self._decode(response, "GET", path)
                yield from map(json.loads, response)
            finally:
                response.close()
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from error

    def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        body: bytes | None,
        headers: Mapping[str, str],
        **options: Any,
    ) -> urllib3.BaseHTTPResponse:
        endpoint = self.credentials.endpoint
        sent = urllib3.HTTPHeaderDict({**headers, "User-Agent": "gpu-lifecycle"})
        if self.credentials.authorization:
            sent["Authorization"] = self.credentials.authorization
        if endpoint.as_user:
            sent["Impersonate-User"] = endpoint.as_user
            sent.extend([("Impersonate-Group", group) for group in endpoint.as_groups])
        query = urlencode({key: value for key, value in (params or {}).items() if value})
        url = endpoint.server + path + (f"?{query}" if query else "")
        return self._pool.urlopen(
            method, url, body=body, headers=sent, retries=False, redirect=False, timeout=_TIMEOUT, **options
        )

    def _renew(self) -> None:
        fresh = self._load()
        if fresh.endpoint != self.credentials.endpoint:
            raise ClusterError("The kubeconfig changed to a different server during this run. Run again.")
        self.credentials, self._pool = fresh, _pool(fresh)

    def _unreachable(self, error: Exception) -> Unreachable:
        cause = error.__cause__ or error
        return Unreachable(
            f"Cannot reach the cluster at {self.credentials.endpoint.server}: "
            f"{getattr(cause, 'strerror', None) or cause}. Check the network and the kubeconfig, then run again."
        )

    def _decode(self, response: urllib3.BaseHTTPResponse, method: str, path: str) -> Obj:
        try:
            answer = json.loads(response.data)
        except ValueError:
            answer = None
        if isinstance(answer, dict) and response.status < HTTPStatus.MULTIPLE_CHOICES:
            return answer
        server = self.credentials.endpoint.server
        if response.status == HTTPStatus.UNAUTHORIZED and not _DENIAL.search(response.data):
            raise ApiError(response.status, f"{server} rejected the credentials. Log in again.")
        if isinstance(answer, dict) and answer.get("message"):
            raise ApiError(response.status, answer["message"], answer)
        if response.data.startswith(b"error trying to reach service"):  # An APIService's backend, in plain text.
            raise ApiError(response.status, response.data[:500].decode(errors="replace").strip())
        raise ApiError(
            response.status,
            f"{method} {server}{path} got a response that is not from Kubernetes (HTTP {response.status})",
        )


def _pause_asked(response: urllib3.BaseHTTPResponse) -> float:
    """A kind whose converter is dead is "(re)initializing" for ever, so waiting for that would be in vain."""
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds), _LONGEST_PAUSE) if seconds.isdecimal() and b"initializing" not in response.data else 0


def _pool(credentials: Credentials) -> urllib3.PoolManager:
    endpoint = credentials.endpoint
    options: dict[str, Any] = {"maxsize": CONNECTIONS}
    try:
        url = urllib3.util.parse_url(endpoint.server)
        if url.scheme == "https":
            options |= _tls_options(credentials)
        proxy = endpoint.proxy or environment_proxy(url)
        if not proxy:
            return urllib3.PoolManager(**options)
        if proxy.startswith("socks5"):
            from urllib3.contrib.socks import SOCKSProxyManager

            # As with kubectl, it is the proxy that resolves the server's name.
            return SOCKSProxyManager(proxy.replace("socks5:", "socks5h:", 1), **options)
        headers = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
        return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)
    except (ssl.SSLError, urllib3.exceptions.HTTPError) as error:
        raise ClusterError(f"The kubeconfig's settings for {endpoint.server} are unusable: {error}") from error


def _tls_options(credentials: Credentials) -> dict[str, Any]:
    endpoint = credentials.endpoint
    context = ssl.create_default_context(cadata=endpoint.authority or None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many cluster CAs lack extensions that kubectl does not ask for.
    if endpoint.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    if credentials.certificate:
        with tempfile.NamedTemporaryFile("w") as pair:
            pair.write(f"{credentials.certificate}\n{credentials.key}")
            pair.flush()
            context.load_cert_chain(pair.name)
    names = {"server_hostname": endpoint.server_name} if endpoint.server_name else {}
    return {"ssl_context": context, "cert_reqs": context.verify_mode, **names}
