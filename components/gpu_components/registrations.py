"""What webhook configurations and APIServices have in common."""

import pulumi

from gpu_components import resources
from gpu_components.context import Edges
from gpu_components.groups import Group
from gpu_components.hooks import may_inject_cas
from gpu_lifecycle.model.objects import Obj


class Registrations(Group):
    """Objects that make the API server call a Service, and so must not outlive it."""

    def add(self, obj: Obj, after: Edges, backends: Edges) -> pulumi.Resource:
        """It is unregistered for as long as one of `backends` is being replaced."""
        inputs = self._inputs(manifest=self._context.manifest(obj, self._install))
        inputs |= {"awaitsHooks": True} if may_inject_cas(self._install) else {}
        options = self._options(obj, after, [resources.Registration.token], replace_with=list(backends))
        return resources.Registration(self._leaf_name(obj), inputs, options)
