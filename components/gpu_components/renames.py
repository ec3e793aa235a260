"""Passing a platform's aliases on to every resource in it.

Pulumi does that only in the run in which it finds the platform under its old name. After a rename that was refused or
killed, state has the platform under its new name, and Pulumi would delete the resources that still have the old one.
"""

from collections.abc import Sequence
from copy import copy

import pulumi
from pulumi.runtime.resource import all_aliases


def with_lasting_aliases(
    platform: pulumi.Resource, type_: str, name: str, opts: pulumi.ResourceOptions
) -> pulumi.ResourceOptions:
    formers = all_aliases(opts.aliases, name, type_, opts.parent)

    def add_aliases(child: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if child.resource is platform or not child.opts.parent:
            return None
        known = (platform.urn, child.opts.parent.urn, child.type_, child.name)
        # Pulumi moves a child to its parent's new type path at once, but keeps the child's name.
        aliases = [
            pulumi.Output.all(*known, former, place).apply(_former_urn)
            for former in formers
            for place in (former, platform.urn)
        ]
        options = copy(child.opts)
        options.aliases = [*(options.aliases or ()), *aliases]
        return pulumi.ResourceTransformationResult(child.props, options)

    opts = copy(opts)
    opts.transformations = [*(opts.transformations or ()), add_aliases] if formers else opts.transformations
    return opts


def _former_urn(known: Sequence[str]) -> str:
    """Spell a child's URN with the name of the `former` platform, and the type path of `place`."""
    platform, parent, type_, name, former, place = known
    path, _, own_name = platform.rpartition("::")
    below = parent.rpartition("::")[0].removeprefix(path)
    if name.startswith(f"{own_name}/"):
        name = former.rpartition("::")[2] + name.removeprefix(own_name)
    return f"{place.rpartition('::')[0]}{below}${type_}::{name}"
