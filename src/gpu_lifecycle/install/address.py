"""Refusing a destroy after the cluster's address has changed, since pulumi-kubernetes would use the one in state."""

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import Endpoint
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.packing import digest


def address_of(endpoint: Endpoint) -> str:
    return f"{endpoint.server} (CA {digest(endpoint.authority)[:12]})"


def address_findings(cluster: Cluster, stored: str) -> list[Finding]:
    if address_of(cluster.endpoint) == stored:
        return []
    finding = Finding(
        "address-changed",
        "The cluster is now reached at another address, or with another CA",
        cause=f"Pulumi's state has {stored}, and the kubeconfig has {address_of(cluster.endpoint)}.",
        fix="Run `pulumi up` once to record the new address. No object is replaced.",
    )
    return [finding]
