"""An install's APIServices: created after the workloads that serve them, and deleted before.

An APIService with no backend breaks discovery, which holds every namespace that is being deleted in Terminating.
"""

from gpu_components.registrations import Registrations


class ApiServices(Registrations):
    """An install's APIServices."""

    type_name = "ApiServices"
