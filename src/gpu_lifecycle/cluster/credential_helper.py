"""The kubeconfig that pulumi-kubernetes keeps in state, and the exec plugin that it names.

The plugin takes credentials from the user's kubeconfig of the day, or from the text that the program gave, and hands
them over only if they lead to the stack's own cluster. Stored state names this module, its arguments and its variable,
so none of them may change.
"""

import json
import math
import os
import sys
import time

from gpu_lifecycle.cluster.binding import connect_bound
from gpu_lifecycle.cluster.credentials import Credentials, Endpoint
from gpu_lifecycle.model.errors import ConfigError, LifecycleError
from gpu_lifecycle.model.memory import collect_rarely
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.target import ClusterTarget, Connection

_API_VERSION = "client.authentication.k8s.io/v1"
_TEXT_VARIABLE = "GPU_LIFECYCLE_KUBECONFIG_TEXT"  # Not an argument, as those are public.
# A token may not tell its expiry, or be replaced before it. So the client must ask again after this long.
_TOKEN_SECONDS = 60
# Finds Python as Pulumi does, so that state names no path of one runner. $0 is the project's virtualenv.
_LAUNCHER = (
    '[ -x "$0/bin/gpu-lifecycle-credentials" ] && exec "$0/bin/gpu-lifecycle-credentials" "$@"; '
    'exec "${PULUMI_PYTHON_CMD:-python3}" -m gpu_lifecycle.cluster.credential_helper "$@"'
)


def provider_kubeconfig(target: ClusterTarget, endpoint: Endpoint, virtualenv: str) -> str:
    cluster = {
        "server": endpoint.server,
        "certificate-authority-data": "" if endpoint.insecure else endpoint.authority_data(),
        "insecure-skip-tls-verify": endpoint.insecure,
        "tls-server-name": endpoint.server_name,
        "proxy-url": endpoint.proxy,
    }
    arguments = [target.cluster_uid, target.connection.context, target.connection.kubeconfig]
    plugin: Obj = {
        "apiVersion": _API_VERSION,
        "command": "sh",
        "args": ["-c", _LAUNCHER, virtualenv, *arguments],
        "interactiveMode": "Never",
    }
    if target.connection.text:
        plugin["env"] = [{"name": _TEXT_VARIABLE, "value": target.connection.text}]
    user = {"exec": plugin, "as": endpoint.as_user, "as-groups": endpoint.as_groups}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "bound", "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": "bound", "user": {key: value for key, value in user.items() if value}}],
            "contexts": [{"name": "bound", "context": {"cluster": "bound", "user": "bound"}}],
            "current-context": "bound",
        }
    )


def _status(credentials: Credentials) -> Obj:
    status: Obj = {}
    expiry = credentials.expiry
    if credentials.token:
        status["token"] = credentials.token
        expiry = min(expiry, time.time() + _TOKEN_SECONDS)
    if credentials.certificate:
        status |= {"clientCertificateData": credentials.certificate, "clientKeyData": credentials.key}
    if not status:
        raise ConfigError(
            "The context has neither a token nor a client certificate. Use a context that has one of them."
        )
    if expiry < math.inf:
        status["expirationTimestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expiry))
    return status


def main() -> None:
    collect_rarely()
    try:
        if len(sys.argv) != 4:
            raise ConfigError("usage: gpu-lifecycle-credentials CLUSTER_UID CONTEXT KUBECONFIG")
        uid, context, kubeconfig = sys.argv[1:]
        connection = Connection(context=context, kubeconfig=kubeconfig, text=os.environ.get(_TEXT_VARIABLE, ""))
        status = _status(connect_bound(connection, uid).transport.credentials)
    except LifecycleError as error:
        say(str(error))
        if sys.stdout.isatty():
            sys.exit(error.exit_code)
        # pulumi-kubernetes hides a plugin's stderr, but its error quotes a kind that it does not know.
        json.dump({"apiVersion": _API_VERSION, "kind": " ".join(str(error).split())}, sys.stdout)
        return
    json.dump({"apiVersion": _API_VERSION, "kind": "ExecCredential", "status": status}, sys.stdout)


if __name__ == "__main__":
    main()
