"""What the platform component passes down while it declares its resources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi

from gpu_components.resources import Preflight
from gpu_lifecycle.model.objects import Kind, Obj
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.secrets import Secrets

TYPE_PREFIX = "gpu:lifecycle:"
INSTALL_TYPES = ("Operator", "Kueue", "Nfd", "Csi", "CertManager")


@dataclass(frozen=True)
class BuildContext:
    """The resources and settings that every install of one platform refers to."""

    stack: str
    platform: pulumi.Resource
    preflight: Preflight
    provider: pulumi.ProviderResource
    namespaces: Mapping[str, pulumi.Resource]
    secrets: Secrets
    served_versions: Mapping[Kind, Sequence[str]]
    crds: dict[Kind, pulumi.Resource] = field(default_factory=dict)  # Filled as the installs are made.

    def manifest(self, obj: Obj, install: Install) -> Obj:
        return self.secrets.seal(marked(obj, self.stack, install.name), pulumi.Output.secret)
