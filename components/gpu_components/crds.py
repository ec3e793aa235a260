"""An install's CustomResourceDefinitions: created before all else of it, and deleted after.

Deleting a CRD deletes every user's objects of its kind. So each goes through a dynamic provider, which looks for such
objects once more and backs them up.
"""

import pulumi

from gpu_components import resources
from gpu_components.context import Edges
from gpu_components.groups import Group
from gpu_lifecycle.model.crds import converter_of, served_versions, stored_kind
from gpu_lifecycle.model.objects import Obj, name_of
from gpu_lifecycle.model.packing import digest, pack


class Crds(Group):
    """An install's CustomResourceDefinitions."""

    type_name = "Crds"

    def add(self, crd: Obj, after: Edges) -> pulumi.Resource:
        kind, converter, settings = stored_kind(crd), converter_of(crd), self._install.settings
        summary = {
            "group": kind.group,
            "kind": kind.name,
            "scope": crd["spec"]["scope"],
            "served": list(served_versions(crd)),
            "storage": kind.version,
            "converter": converter.key if converter else "",
        }
        is_secret = self._context.secrets.masked(crd["metadata"]) != crd["metadata"]
        inputs = self._inputs(
            install=self._install.name,
            name=name_of(crd),
            summary=summary,
            body=pulumi.Output.secret(pack(crd)) if is_secret else pack(crd),
            digest=digest(crd),
            keep=settings.keep_crds or name_of(crd) in self._install.kept_crds,
            adopt=settings.adopt,
        )
        options = self._options(crd, after, [resources.Crd.token], hide_diffs=["body"])
        resource = resources.Crd(self._leaf_name(crd), inputs, options)
        self._context.crds[kind] = resource
        return resource
