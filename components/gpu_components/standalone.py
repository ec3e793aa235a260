"""What the components for a single add-on have in common."""

from abc import ABCMeta
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from gpu_components.platform import GpuPlatform, PlatformArgs, without_traceback
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.text import suggest


class AddonArgs(PlatformArgs, total=False):
    """A standalone component's arguments: those of every component, and an add-on's keys in the stack file."""

    version: pulumi.Input[str]  # Of the published chart.
    chart: pulumi.Input[str]  # An archive, a folder, an oci:// address, or a name in `repo`.
    repo: pulumi.Input[str]
    digest: pulumi.Input[str]  # The archive's SHA-256.
    manifests: pulumi.Input[str]  # The output of `helm template`, in place of a chart.
    namespace: pulumi.Input[str]
    release: pulumi.Input[str]
    values: pulumi.Input[Mapping[str, Any]]
    values_files: Sequence[pulumi.Input[str]]
    objects: pulumi.Input[Sequence[pulumi.Input[str | Mapping[str, Any]]]]  # Further objects: paths, or dicts.
    adopt: bool  # Take over its Helm release.
    keep_crds: bool  # Leave the CRDs, and users' objects in them, when it goes.
    protect: bool
    timeout: int | str  # For each wait.
    ignore_changes: Sequence[Mapping[str, Any]]
    finalizers: Sequence[str]  # Its own, beside those in the API groups of its CRDs.
    hooks: Mapping[str, str]  # `run` or `skip`, by a hook's name or a glob.


class Standalone(GpuPlatform, metaclass=ABCMeta):
    """A platform of one add-on, with guards and a marker of its own. `depends_on` orders it against others.

    Each subclass registers the class of the same add-on inside a platform, so that `isinstance` holds for both.
    """

    version: pulumi.Output[str]
    namespace: pulumi.Output[str]

    def __init__(self, name: str, addon: str, args: AddonArgs, opts: pulumi.ResourceOptions | None) -> None:
        shared: Any = {key: value for key, value in args.items() if key in PlatformArgs.__optional_keys__}
        own = {key: value for key, value in args.items() if key not in shared}
        super().__init__(name, addons={addon: own}, opts=opts, **shared)
        self.version = self.addons.apply(lambda versions: versions.get(addon, ""))
        self.namespace = self.namespaces.apply(lambda namespaces: namespaces.get(addon, ""))


def one_of(name: str, argument: str, value: str, choices: Sequence[str]) -> str:
    with without_traceback():
        if value not in choices:
            raise ConfigError(f"{name}: unknown `{argument}` '{value}'. {suggest(str(value), choices)}")
    return value
