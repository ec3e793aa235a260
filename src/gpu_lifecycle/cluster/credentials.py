"""This module turns a kubeconfig context, or a pod's service account, into an address and credentials."""

import base64
import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from gpu_lifecycle.cluster.exec_plugin import plugin_status
from gpu_lifecycle.cluster.kubeconfig import Kubeconfig
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.settings import NOT_A_PATH, is_file_content
from gpu_lifecycle.model.target import Connection, Stored
from gpu_lifecycle.model.text import count
from gpu_lifecycle.model.yamlfile import read_text

# Overrides the path that the stack file or the state names. The cluster's UID is checked all the same.
KUBECONFIG_VARIABLE = "GPU_LIFECYCLE_KUBECONFIG"
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Endpoint(Stored):
    """An endpoint says where the API server is, and as whom to act. Only a proxy's address can hold a secret."""

    server: str
    authority: str = ""
    insecure: bool = False
    server_name: str = ""
    proxy: str = ""
    as_user: str = ""
    as_groups: list[str] = []

    def authority_data(self) -> str:
        return base64.b64encode(self.authority.encode()).decode()


@dataclass(frozen=True)
class Credentials:
    """Credentials are an endpoint and the secrets that log in to it. They are never stored."""

    endpoint: Endpoint
    authorization: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    stated_expiry: float = math.inf  # In seconds since 1970, as an exec plugin gave it.

    @property
    def token(self) -> str:
        scheme, _, token = self.authorization.partition(" ")
        return token if scheme.lower() == "bearer" else ""

    @property
    def expiry(self) -> float:
        """Return when they expire, by the plugin's word or a JWT's own claim. It is infinite if neither tells."""
        with suppress(ValueError, LookupError, TypeError):
            claims = json.loads(base64.urlsafe_b64decode(self.token.split(".")[1] + "=="))
            return min(self.stated_expiry, float(claims["exp"]))
        return self.stated_expiry


def load_credentials(connection: Connection) -> Credentials:
    if connection.text:
        return _credentials_in(Kubeconfig.parse(connection.text, Path.cwd()), connection.context)
    if connection.context:
        return load_file_credentials(_kubeconfig_paths(connection), connection.context)
    return _pod_credentials()


def _pod_credentials() -> Credentials:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise ConfigError(
            "`inCluster: true` works only inside a pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set. "
            "Set `context` instead."
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    endpoint = Endpoint(server=server, authority=_service_account_file("ca.crt"))
    return Credentials(endpoint, f"Bearer {_service_account_file('token').strip()}")


def _service_account_file(name: str) -> str:
    path = _SERVICE_ACCOUNT / name
    if not os.path.isfile(path) or not (text := read_text(path)).strip():  # noqa: PTH113
        raise ConfigError(
            f"`inCluster: true` needs the pod's service account, but {path} is missing or empty. "
            "Set `automountServiceAccountToken: true` on the pod, or set `context` instead."
        )
    return text


def _require_path(value: str, setting: str) -> str:
    if is_file_content(value):
        raise ConfigError(f"{setting} {NOT_A_PATH}.")
    return value


def _kubeconfig_paths(connection: Connection) -> str:
    chosen = (
        _require_path(os.environ.get(KUBECONFIG_VARIABLE, ""), KUBECONFIG_VARIABLE)
        or _require_path(connection.kubeconfig, "`cluster.kubeconfig`")
        or _require_path(os.environ.get("KUBECONFIG", ""), "KUBECONFIG")
    )
    # Unlike Path's methods, these do not raise for an unknown `~user` or a closed folder.
    paths = [os.path.expanduser(path) for path in (chosen or "~/.kube/config").split(os.pathsep) if path]  # noqa: PTH111
    usable = [path for path in paths if os.path.isfile(path) and Path(path).stat().st_size]  # noqa: PTH113
    if not usable:
        raise ConfigError(
            f"There is no kubeconfig at {', '.join(paths)}. Put it there, or name another with {KUBECONFIG_VARIABLE}."
        )
    return os.pathsep.join(usable)


def connection_to(kubeconfig: str, context: str) -> Connection:
    """Make a connection from a path or a kubeconfig's text. The context is inferred only where it is no guess."""
    if is_file_content(kubeconfig):
        parsed = Kubeconfig.parse(kubeconfig)
        context = context or parsed.current_context or _only_context(parsed)
        return Connection(context=context, text=parsed.minified(context))
    is_ambient = kubeconfig in ("", os.environ.get("KUBECONFIG"), "~/.kube/config", str(Path.home() / ".kube/config"))
    if is_ambient and not context:
        raise ConfigError(
            "It uses your default kubeconfig but names no context, and the current context is never assumed. Set a "
            "context."
        )
    # The program's other resources would not follow the variable, so one stack could end up on two clusters.
    override, named = os.environ.get(KUBECONFIG_VARIABLE), kubeconfig or os.environ.get("KUBECONFIG", "~/.kube/config")
    if override and os.path.realpath(os.path.expanduser(override)) != os.path.realpath(os.path.expanduser(named)):  # noqa: PTH111
        raise ConfigError(f"It names {named}, and {KUBECONFIG_VARIABLE} names another file. Unset the variable.")
    context = context or _only_context(Kubeconfig.read(_kubeconfig_paths(Connection(kubeconfig=kubeconfig))))
    return Connection(context=context, kubeconfig=kubeconfig)


def _only_context(kubeconfig: Kubeconfig) -> str:
    if len(kubeconfig.contexts) != 1:
        raise ConfigError(
            f"{kubeconfig.paths} has {count(len(kubeconfig.contexts), 'context')}, and the current one is never "
            "assumed. Set `context`."
        )
    return kubeconfig.contexts[0]


def current_context(kubeconfig: str, preferred: str = "") -> str:
    """Return the file's current context, or the preferred one if the file has that."""
    merged = Kubeconfig.read(_kubeconfig_paths(Connection(kubeconfig=kubeconfig)))
    if preferred in merged.contexts:
        return preferred
    if not merged.current_context:
        raise ConfigError(f"{merged.paths} has no current context. Name one with --context.")
    return merged.current_context


def load_file_credentials(paths: str, context: str) -> Credentials:
    return _credentials_in(Kubeconfig.read(paths), context)


def _credentials_in(kubeconfig: Kubeconfig, context: str) -> Credentials:
    cluster, user = kubeconfig.cluster_and_user(context)
    try:
        endpoint = _endpoint(cluster, user)
        # Like kubectl, send no credential in the clear.
        return _log_in(endpoint, cluster, user if endpoint.server.startswith("https:") else {}, context)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        # Their messages can quote the file, credentials included.
        detail = f"{error} is missing" if isinstance(error, KeyError) else "a value is malformed"
        failure = f"Cannot use context '{context}' of {kubeconfig.paths}"
        raise ConfigError(f"{failure}: {detail}. Check it with kubectl.") from None


def _endpoint(cluster: Obj, user: Obj) -> Endpoint:
    server = cluster["server"].rstrip("/")
    return Endpoint(
        server=server if "://" in server else f"http://{server}",
        authority=_content(cluster, "certificate-authority"),
        insecure=bool(cluster.get("insecure-skip-tls-verify")),
        server_name=cluster.get("tls-server-name") or "",
        proxy=cluster.get("proxy-url") or "",
        as_user=user.get("as") or "",
        as_groups=user.get("as-groups") or [],
    )


def _log_in(endpoint: Endpoint, cluster: Obj, user: Obj, context: str) -> Credentials:
    certificate, key = _content(user, "client-certificate"), _content(user, "client-key")
    token, file = user.get("token") or "", user.get("tokenFile")
    expiry = math.inf
    if file and (not token or os.path.isfile(file)):  # noqa: PTH113
        token = _content(user, "tokenFile")
    if user.get("auth-provider"):
        # Renewing it would spend a refresh token that only kubectl can write back.
        token = user["auth-provider"]["config"]["id-token"]
    elif user.get("exec") and not (token or certificate):
        described = {**cluster, "certificate-authority-data": endpoint.authority_data()}
        status = plugin_status(user["exec"], described, context)
        token, certificate, key = (status.get(name, "") for name in ("token", "clientCertificateData", "clientKeyData"))
        expiry = _seconds(status.get("expirationTimestamp"))
    if user.get("username") and not token:
        login = base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode()).decode()
        return Credentials(endpoint, f"Basic {login}", certificate, key, expiry)
    return Credentials(endpoint, f"Bearer {token.strip()}" if token else "", certificate, key, expiry)


def _seconds(timestamp: str | None) -> float:
    seconds = datetime.fromisoformat(timestamp).timestamp() if timestamp else 0
    return seconds if seconds > 0 else math.inf  # Go writes an unset time as the year 1.


def _content(entry: Obj, key: str) -> str:
    if data := entry.get(f"{key}-data"):
        return base64.b64decode(data).decode()
    return read_text(Path(_require_path(entry[key], f"The kubeconfig's `{key}`"))) if entry.get(key) else ""
