"""Which cluster a component installs on: its provider's, its `kubeconfig`'s, or the one in its settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi.output import UNKNOWN, Unknown
from pydantic.alias_generators import to_snake

from gpu_lifecycle.cluster.binding import identified
from gpu_lifecycle.cluster.credentials import connection_to
from gpu_lifecycle.cluster.kubeconfig import Kubeconfig
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.target import Connection
from gpu_lifecycle.program.prepare import connection_of

# Settings of a provider under which it does not simply write to its context's cluster.
_DIVERTING = ("cluster", "renderYamlToDirectory")
_PROVIDER_SETTINGS = ("kubeconfig", "context", "deleteUnreachable", *_DIVERTING)


@dataclass(frozen=True)
class ClusterSource:
    """One way in which a program names a cluster."""

    label: str
    connection: Connection | None  # None in a preview in which another resource has yet to make the cluster.
    needs: frozenset[pulumi.Resource] = frozenset()
    makers: tuple[tuple[str, str], ...] = ()  # The name and id of each resource that the kubeconfig comes from.
    is_secret: bool = False
    delete_unreachable: bool = False

    @property
    def origin(self) -> dict[str, str]:
        """Map the resources that make the cluster to a digest, which changes when the program replaces the cluster.

        The address and CA count too, since a cluster's id is often just its name.
        """
        if not (self.makers and self.connection):
            return {}
        text, context = self.connection.text, self.connection.context
        cluster = Kubeconfig.parse(text).cluster_and_user(context)[0] if text else {}
        made = digest([self.makers, cluster.get("server"), cluster.get("certificate-authority-data")])[:16]
        return {",".join(name for name, _ in self.makers): made}


def provider_in(opts: pulumi.ResourceOptions) -> pulumi.ProviderResource | None:
    """Find the Kubernetes provider as Pulumi does: `providers`, then `provider`, then the parent's."""
    if opts.provider and opts.provider.package != "kubernetes":
        raise ConfigError(f"`provider` is a provider for {opts.provider.package}. Give a provider for kubernetes.")
    listed = opts.providers.values() if isinstance(opts.providers, dict) else opts.providers or ()
    own = {each for each in (*listed, opts.provider) if getattr(each, "package", "") == "kubernetes"}
    if len(own) > 1:
        raise ConfigError("`provider` and `providers` name more than one provider for kubernetes. Keep one.")
    inherited = opts.parent and opts.parent.get_provider("kubernetes:core/v1:Namespace")
    return next((each for each in (*own, inherited) if isinstance(each, pulumi.ProviderResource)), None)


def given_source(kubeconfig: Any, context: Any, label: str = "`kubeconfig`", **more: Any) -> ClusterSource:
    if isinstance(kubeconfig, Unknown) or isinstance(context, Unknown):
        return ClusterSource(label, None, **more)
    try:
        if not isinstance(kubeconfig or "", str) or not isinstance(context or "", str):
            raise ConfigError("The kubeconfig and the context must be text. For a mapping, use `Output.json_dumps`.")
        return ClusterSource(label, connection_to(kubeconfig or "", context or ""), **more)
    except ConfigError as error:
        raise ConfigError(f"Cannot use {label}: {error}") from None


async def awaited_source(kubeconfig: pulumi.Input[Any], context: pulumi.Input[Any]) -> ClusterSource:
    both = pulumi.Output.all(kubeconfig, context)
    values = await both.future() if await both.is_known() else None
    needs = await both.resources()
    return await _source(values or [UNKNOWN, UNKNOWN], "`kubeconfig`", needs, needs, is_secret=await both.is_secret())


async def provider_source(provider: pulumi.ProviderResource) -> ClusterSource:
    label = f"the provider '{provider.pulumi_resource_name}'"
    # On the SDK's own class, a setting whose name has two words always reads as None. So the engine is asked.
    by_urn = pulumi.ResourceOptions(urn=await provider.urn.future())
    registered = pulumi.CustomResource("pulumi:providers:kubernetes", label, dict.fromkeys(_PROVIDER_SETTINGS), by_urn)

    async def setting(name: str) -> Any:
        """In a preview, an Output that is unset is not known either. Only its value tells the two apart."""
        return await vars(registered)[name].future(with_unknowns=True)

    for name in _DIVERTING:
        if await setting(name):
            raise ConfigError(f"Cannot use {label}: it sets `{to_snake(name)}`. Use a provider without that setting.")
    values = [await setting("kubeconfig"), await setting("context")]
    # No public call of the SDK says which resources a provider's own inputs come from.
    makers = vars(provider).get("_direct_computed_dependencies", set())
    more = {
        "is_secret": await vars(registered)["kubeconfig"].is_secret(),
        "delete_unreachable": await setting("deleteUnreachable") == "true",
    }
    return await _source(values, label, {provider, *makers}, makers, **more)


async def _source(
    values: Sequence[Any], label: str, needs: set[pulumi.Resource], makers: set[pulumi.Resource], **more: Any
) -> ClusterSource:
    own = (each for each in makers if not isinstance(each, pulumi.StackReference))
    made = sorted([(each.pulumi_resource_name, id_) for each in own for id_ in await ids_of([each])])
    # A path can be known before the resource that writes the file exists.
    kubeconfig, context = values if all(id_ for _, id_ in made) else (UNKNOWN, UNKNOWN)
    return given_source(kubeconfig, context, label, needs=frozenset(needs), makers=tuple(made), **more)


async def ids_of(resources: Sequence[pulumi.Resource]) -> list[str]:
    """An id is empty in a preview that would create or replace its resource."""
    custom = (each for each in resources if isinstance(each, pulumi.CustomResource) and "id" in vars(each))
    return [await each.id.future() or "" for each in custom if not isinstance(each, pulumi.ProviderResource)]


def agreed_connection(settings: StackSettings, sources: Sequence[ClusterSource]) -> Connection | None:
    """Return the connection to use, or None if it is not known yet. All that name a cluster must name the same."""
    # The settings come first, since their connection puts no credential into state.
    named = [*([ClusterSource("`cluster`", connection_of(settings))] if settings.cluster else []), *sources]
    if not named:
        raise ConfigError(
            "No cluster is named, and the current context is never assumed. Set `gpu-lifecycle:cluster` in the stack "
            "file, or give the component a `provider` or a `kubeconfig`."
        )
    known = {each.label: each.connection for each in named if each.connection}
    if len(known) < len(named):
        return None
    uids = {label: identified(connection)[1] for label, connection in known.items()} if len(named) > 1 else {}
    if len(set(uids.values())) > 1:
        found = "; ".join(f"{label} leads to the cluster with the UID {uid}" for label, uid in uids.items())
        raise ConfigError(f"The component is given different clusters: {found}. Remove all but one of them.")
    return named[0].connection
