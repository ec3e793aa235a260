"""The base of the components that hold an install's objects, one leaf resource each.

A leaf is named by group, kind, namespace and name, and always sits at this depth. Its aliases cover the other
installs and API versions, since a changed URN would create the "new" object and then delete it as the old.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, ClassVar

import pulumi

from gpu_components.context import INSTALL_TYPES, TYPE_PREFIX, BuildContext
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model.objects import Obj, Ref
from gpu_lifecycle.plan.installs import Install


class Group(pulumi.ComponentResource):
    """The base of the components that hold one sort of an install's objects."""

    type_name: ClassVar[str]

    def __init__(self, install: Install, context: BuildContext, parent: pulumi.Resource) -> None:
        name = context.names.of(install.name)
        super().__init__(TYPE_PREFIX + self.type_name, name, None, pulumi.ResourceOptions(parent=parent))
        self._install = install
        self._context = context
        self.register_outputs({})

    def _leaf_name(self, obj: Obj) -> str:
        return self._context.names.of_leaf(self._install.name, Ref.of(obj).key)

    def _options(
        self, obj: Obj, after: Sequence[pulumi.Input[pulumi.Resource]], types: Sequence[str], **more: Any
    ) -> pulumi.ResourceOptions:
        """`types` are the leaf's own, and then those that it may have had."""
        ref = Ref.of(obj)
        # Only direct edges order a deletion, so each leaf names all that it needs.
        needs = (self._context.namespaces.get(ref.namespace), self._context.crds.get(ref.kind))
        names = self._context.names
        homes = sorted(
            {(INSTALL_TYPES[CATALOG[name].role], names.of_leaf(name, ref.key)) for name in self._context.homes}
        )
        own = ((INSTALL_TYPES[self._install.entry.role], self._leaf_name(obj)), types[0])
        others = (place for place in product(homes, types) if place != own)
        aliases: list[Any] = [
            *(self._urn(home, leaf_type, name) for (home, name), leaf_type in others),
            *names.aliases(ref.key),
        ]
        return pulumi.ResourceOptions(
            parent=self, depends_on=[*after, *filter(None, needs)], aliases=aliases, delete_before_replace=True, **more
        )

    def _urn(self, install_type: str, leaf_type: str, name: str) -> pulumi.Output[str]:
        """Spelled out, as the SDK awaits each field of a `pulumi.Alias` in turn."""
        tail = f"${TYPE_PREFIX}{install_type}${TYPE_PREFIX}{self.type_name}${leaf_type}::{name}"
        return self._context.platform.urn.apply(lambda urn: "::".join(urn.split("::")[:3]) + tail)

    def _inputs(self, **more: Any) -> dict[str, Any]:
        return {"site": self._context.preflight.site, "timeout": self._install.timeout, **more}
