"""What differs between the cluster on which a stored fixture was made and the one on which it is used."""

from gpu_lifecycle.install.address import address_of


def placeholders(box):
    """Each as it stands in JSON text, the longer ones first."""
    endpoint = box.cluster.endpoint
    return {
        "@ADDRESS@": address_of(endpoint),
        "@SERVER@": endpoint.server,
        "@AUTHORITY_DATA@": endpoint.authority_data(),
        "@AUTHORITY@": endpoint.authority.replace("\n", "\\n"),
        "@CLUSTER_UID@": box.cluster.uid(),
        "@KUBECONFIG@": str(box.kubeconfig),
    }
