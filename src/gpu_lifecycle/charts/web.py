"""This module reads from a chart repository or a registry over HTTP, with its login and within one deadline."""

import base64
import json
import re
import ssl
import threading
import time
from concurrent.futures import Future
from email.message import Message
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import HTTPSHandler, Request, build_opener

from gpu_lifecycle.charts.fetch import public_address
from gpu_lifecycle.model.settings import Login

DEADLINE_SECONDS = 60.0
_LARGEST_ANSWER = 256 * 2**20


class Site:
    """A site is one server. All requests to it share a deadline, and every failure is an OSError or a ValueError."""

    def __init__(self, url: str, login: Login | None, authority: str) -> None:
        self.url, parts = public_address(url), urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError("that is not an https:// or oci:// address")
        pair = unquote(f"{parts.username}:{parts.password or ''}") if parts.username else ""
        pair = f"{login.username}:{login.password}" if login and login.username else pair
        self._login = self._authorization = pair and f"Basic {base64.b64encode(pair.encode()).decode()}"
        self._opener = build_opener(HTTPSHandler(context=ssl.create_default_context(cafile=authority or None)))
        self._deadline = time.monotonic() + DEADLINE_SECONDS

    def get(self, url: str) -> tuple[bytes, Message]:
        """Return the body and headers. A thread asks, as no socket's timeout covers a name lookup or a trickle."""
        if not url.startswith(f"{self.url}/"):
            raise ValueError("it points to another server for the rest of its list")
        answer: Future[tuple[bytes, Message]] = Future()

        def ask() -> None:
            try:
                answer.set_result(self._authorized(url))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(max(self._deadline - time.monotonic(), 0))
        except TimeoutError:
            raise TimeoutError(f"no complete answer within {DEADLINE_SECONDS:g} s") from None
        except HTTPError as error:
            advice = ". Set its credentials in `repositories`" if error.code in (401, 403) else ""
            raise OSError(f"HTTP {error.code} {error.reason}{advice}") from None
        except URLError as error:
            raise OSError(str(error.reason)) from None
        except HTTPException as error:
            raise OSError(f"its answer is broken ({type(error).__name__})") from None

    def _authorized(self, url: str) -> tuple[bytes, Message]:
        try:
            return self._read(url, self._authorization)
        except HTTPError as error:
            scheme, _, challenge = error.headers.get("WWW-Authenticate", "").partition(" ")
            # Only the site itself may say where its login goes, and not a server that it redirects to.
            if error.code != 401 or scheme.lower() != "bearer" or urlsplit(error.url)[:2] != urlsplit(url)[:2]:
                raise
        self._authorization = "Bearer " + self._token(dict(re.findall(r'(\w+)="([^"]*)"', challenge)))
        return self._read(url, self._authorization)

    def _token(self, challenge: dict[str, str]) -> str:
        """Most registries want a token even for a public chart, and name the service that gives it."""
        realm = challenge.pop("realm", "")
        if urlsplit(realm).scheme not in ("https", urlsplit(self.url).scheme):
            raise ValueError("its token service has no https:// address")
        query = urlencode({key: value for key, value in challenge.items() if key in ("service", "scope")})
        given = json.loads(self._read(f"{realm}{'&' if '?' in realm else '?'}{query}", self._login)[0])
        token = given.get("token") or given.get("access_token") if isinstance(given, dict) else None
        if not isinstance(token, str) or not token.isprintable():
            raise ValueError("its token service gave no token")
        return token

    def _read(self, url: str, authorization: str) -> tuple[bytes, Message]:
        request = Request(url, headers={"User-Agent": "gpu-lifecycle"})
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        with self._opener.open(request, timeout=DEADLINE_SECONDS) as response:
            body = response.read(_LARGEST_ANSWER)
            if response.read(1):
                raise ValueError(f"its answer is larger than the limit of {_LARGEST_ANSWER // 2**20} MiB")
            if getattr(response, "length", None):  # What is left of the announced length.
                raise ValueError("its answer was cut off")
            return body, response.headers
