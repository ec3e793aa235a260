"""An install's admission webhooks: created after the workloads that serve them, and deleted before.

A fail-closed webhook with no backend refuses every request that it matches, in all namespaces. Those that a controller
registers by itself are not in the graph, and the WebhookReaper removes them.
"""

from gpu_components.registrations import Registrations


class Webhooks(Registrations):
    """An install's admission webhook configurations."""

    type_name = "Webhooks"
