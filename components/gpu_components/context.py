"""What a platform passes down while it declares its resources."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi

from gpu_components.inputs import hidden, with_unknowns
from gpu_components.resources import Preflight
from gpu_lifecycle.catalog.entry import Role
from gpu_lifecycle.model.objects import Kind, Obj
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.secrets import Secrets

TYPE_PREFIX = "gpu:lifecycle:"
INSTALL_TYPES = {
    Role.CERTIFICATES: "CertManager",
    Role.KUEUE: "Kueue",
    Role.NFD: "Nfd",
    Role.CSI: "Csi",
    Role.OPERATOR: "Operator",
    Role.ADDON: "Addon",
}
Edges = Sequence[pulumi.Resource]


@dataclass(frozen=True)
class Names:
    """How a platform names its resources in Pulumi.

    A URN does not hold its parents' names, so each name starts with its parent's. That keeps two platforms apart, and
    lets Pulumi pass an alias of the platform on to all in it. One platform of a stack has plain names instead.
    """

    prefix: str = ""
    were_plain: bool = False  # An earlier program gave this platform plain names.
    spare_prefix: str = ""  # Of a platform with plain names: the prefix that an earlier program may have given it.

    def of(self, name: str) -> str:
        return self.prefix + name

    def of_leaf(self, install: str, key: str) -> str:
        return f"{self.prefix}{install}/{key}" if self.prefix else key

    def aliases(self, name: str) -> list[pulumi.Alias]:
        return [pulumi.Alias(name=name)] if self.were_plain else []


@dataclass(frozen=True)
class BuildContext:
    """The resources and settings that every install of one platform refers to."""

    marker: Any  # An Output, as only Preflight knows it.
    names: Names
    platform: pulumi.Resource
    preflight: Preflight
    provider: pulumi.ProviderResource
    namespaces: Mapping[str, pulumi.Resource]
    secrets: Secrets
    served_versions: Mapping[Kind, Sequence[str]]
    installs: Sequence[Install]
    homes: Collection[str]  # The installs that an object may have belonged to in an earlier run.
    actions: Mapping[str, str]  # By install with hooks, what Helm would call this run.
    has_placeholders: bool = False
    crds: dict[Kind, pulumi.Resource] = field(default_factory=dict)  # Filled as the installs are made.

    def manifest(self, obj: Obj, install: Install) -> Obj:
        shown = with_unknowns(obj) if self.has_placeholders else obj
        return marked(self.secrets.seal(shown, pulumi.Output.secret), self.marker, install.name)

    def hidden(self, value: Any) -> Any:
        return hidden(value, self.secrets)
