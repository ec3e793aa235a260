"""This module runs etcd, the API server, the controller manager and the scheduler as local processes."""

import base64
import json
import secrets
from collections.abc import Sequence
from pathlib import Path

import trustme

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import Credentials, Endpoint
from gpu_lifecycle.cluster.transport import ApiError, Transport
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError, ToolError
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.sandbox.processes import LOOPBACK, Child, free_ports, last_lines
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import ETCD, Tool

CONTEXT = "sandbox"
START_SECONDS = 180
AUDIT_LOG = "audit.log"
# Every write made with the sandbox's kubeconfig, and none of the cluster's own.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "users": ["admin"], "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
    ],
}


def kubeconfig_text(endpoint: Endpoint, token: str) -> str:
    authority = base64.b64encode(endpoint.authority.encode()).decode()
    cluster = {"server": endpoint.server, "certificate-authority-data": authority}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": {"token": token}}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        "current-context": CONTEXT,
    }
    return json.dumps(document, indent=1)


def _limiting(priority_classes: Sequence[str]) -> str:
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": priority_classes}
    limited = [{"resource": "pods", "matchScopes": [scope]}]
    quota = {**version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    return json.dumps({**version, "kind": "AdmissionConfiguration", "plugins": plugins})


class ControlPlane:
    """This starts and stops one sandbox's control plane, whose keys, data and logs are in `folder`."""

    def __init__(self, folder: Path, egress_socket: Path, kubernetes: Tool) -> None:
        self._folder, self._egress_socket, self._kubernetes = folder, egress_socket, kubernetes
        self._children: dict[str, Child] = {}
        self._etcd_port, self._peer_port, self._api_port = free_ports(3)
        self._token = secrets.token_hex(24)
        self.authority = trustme.CA()
        endpoint = Endpoint(
            server=f"https://{LOOPBACK}:{self._api_port}", authority=self.authority.cert_pem.bytes().decode()
        )
        self._admin_token = secrets.token_hex(24)
        self._file("kubeconfig", kubeconfig_text(endpoint, self._admin_token))
        admin = self.authority.issue_cert("admin", common_name="admin", organization_name="system:masters")
        self._file("admin.crt", admin.cert_chain_pems[0])
        self._file("admin.key", admin.private_key_pem)
        self._file("system.kubeconfig", kubeconfig_text(endpoint, self._token))
        self.cluster = Cluster(Transport(lambda: Credentials(endpoint, f"Bearer {self._token}")))

    def start(self, limited_priority_classes: Sequence[str] = ()) -> None:
        self._start_etcd()
        self._start_api_server(limited_priority_classes)
        wait_until("the API server", self._unready, START_SECONDS)
        shared = [f"--kubeconfig={self._folder / 'system.kubeconfig'}", "--secure-port=0", "--leader-elect=false"]
        shared += ["--kube-api-qps=500", "--kube-api-burst=1000"]
        # Simulated nodes send no heartbeats.
        controllers = "--controllers=*,-node-lifecycle-controller,-ttl-controller"
        self._start("kube-controller-manager", [*shared, controllers, f"--root-ca-file={self._folder / 'ca.crt'}"])
        self._start("kube-scheduler", shared)
        wait_until("the controller manager", self._unfurnished, START_SECONDS)

    def require_running(self) -> None:
        for name, child in self._children.items():
            if child.has_ended:
                raise ToolError(f"The sandbox's {name} ended. Its last words:\n{last_lines(child.log)}")

    def stop(self) -> None:
        for child in reversed(self._children.values()):
            child.stop()

    def _start(self, name: str, arguments: list[str]) -> None:
        path = program(ETCD if name == "etcd" else self._kubernetes, name)
        # Large CRDs make much garbage, and a sandbox has more memory to spare than cores.
        self._children[name] = Child([path, *arguments], self._folder / f"{name}.log", {"GOGC": "300"})

    def _file(self, name: str, content: str | trustme.Blob) -> Path:
        path = self._folder / name
        path.touch(0o600)
        path.write_text(content if isinstance(content, str) else content.bytes().decode())
        return path

    def _start_etcd(self) -> None:
        clients, peers = (f"http://{LOOPBACK}:{port}" for port in (self._etcd_port, self._peer_port))
        flags = {
            "data-dir": self._folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        self._start("etcd", [f"--{name}={value}" for name, value in flags.items()])

    def _start_api_server(self, limited_priority_classes: Sequence[str]) -> None:
        serving, front = self.authority.issue_cert(LOOPBACK), trustme.CA()
        proxy = front.issue_cert("front-proxy", common_name="front-proxy")
        users = (("system", self._token), ("admin", self._admin_token))
        signing_key = self._file("accounts.key", trustme.CA().private_key_pem)
        flags = {
            "etcd-servers": f"http://{LOOPBACK}:{self._etcd_port}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._api_port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "127.96.0.0/16",
            "egress-selector-config-file": self._file("egress.json", self._egress_configuration()),
            "tls-cert-file": self._file("server.crt", serving.cert_chain_pems[0]),
            "tls-private-key-file": self._file("server.key", serving.private_key_pem),
            "client-ca-file": self._file("ca.crt", self.authority.cert_pem),
            "token-auth-file": self._file(
                "tokens.csv", "".join(f"{t},{user},{user},system:masters\n" for user, t in users)
            ),
            "audit-policy-file": self._file("audit.json", json.dumps(_AUDIT_POLICY)),
            "audit-log-path": self._folder / AUDIT_LOG,
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": signing_key,
            "service-account-signing-key-file": signing_key,
            "requestheader-client-ca-file": self._file("front.crt", front.cert_pem),
            "requestheader-allowed-names": "front-proxy",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "proxy-client-cert-file": self._file("proxy.crt", proxy.cert_chain_pems[0]),
            "proxy-client-key-file": self._file("proxy.key", proxy.private_key_pem),
            "allow-privileged": "true",
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        if limited_priority_classes:
            flags["admission-control-config-file"] = self._file("admission.json", _limiting(limited_priority_classes))
        self._start("kube-apiserver", [f"--{name}={value}" for name, value in flags.items()])

    def _egress_configuration(self) -> str:
        """Send all calls to webhooks, APIServices and nodes to our socket, so that no address is ever dialled."""
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(self._egress_socket)}}}
        return json.dumps(
            {
                "apiVersion": "apiserver.k8s.io/v1beta1",
                "kind": "EgressSelectorConfiguration",
                "egressSelections": [{"name": "cluster", "connection": connection}],
            }
        )

    def _unready(self) -> str | None:
        self.require_running()
        try:
            self.cluster.transport.request("GET", "/readyz", retry=False)
        except ApiError as error:
            return None if error.status == 200 else "it is starting"  # The answer is plain text.
        except ClusterError:
            pass
        return "it does not listen yet"

    def _unfurnished(self) -> str | None:
        self.require_running()
        namespaces = len(list(self.cluster.each(kinds.NAMESPACE)))
        for kind, name in ((kinds.SERVICE_ACCOUNT, "default"), (kinds.CONFIG_MAP, "kube-root-ca.crt")):
            if sum(obj["metadata"]["name"] == name for obj in self.cluster.each(kind)) < namespaces:
                return f"not every namespace has its {kind.name}"
        return None
