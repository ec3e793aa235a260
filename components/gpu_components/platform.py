"""The component that stands for a set of add-ons on one cluster."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, TypedDict, Unpack

import pulumi
from pulumi.runtime.sync_await import _sync_await

from gpu_components import cluster, resources
from gpu_components.context import TYPE_PREFIX, Names
from gpu_components.graph import Placement, PlatformGraph
from gpu_components.inputs import Resolver, as_given, is_pending
from gpu_components.install import InstallComponent
from gpu_components.interrupts import hide_interrupts
from gpu_components.options import refuse_unsupported
from gpu_components.planning import Arguments, Planned, plan_component
from gpu_components.preflight_inputs import Options
from gpu_components.renames import with_lasting_aliases
from gpu_components.siblings import Claim, Siblings
from gpu_lifecycle.model.errors import ConfigError, LifecycleError
from gpu_lifecycle.model.ownership import stack_id
from gpu_lifecycle.model.progress import configure_logging, record_error
from gpu_lifecycle.model.settings import AddonSettings, ClusterSettings, StackSettings
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.model.values import merge
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.project import Project


class PlatformArgs(TypedDict, total=False):
    """The arguments that every component takes. Those from `cluster` on are the stack file's keys."""

    kubeconfig: pulumi.Input[str] | os.PathLike[str]  # A path, or the file's text.
    context: pulumi.Input[str]  # Needed for a file that has several.
    secrets: Iterable[str]  # Plain values to encrypt wherever a chart renders them. Secret Outputs need no listing.
    root: Path | None  # The folder that paths are relative to. By default the Pulumi project's.
    cluster: ClusterSettings | Mapping[str, Any]
    extends: Sequence[str]
    allow: Sequence[Any]
    backup_dir: pulumi.Input[str]
    image_registry: pulumi.Input[str]
    image_pull_secrets: Sequence[Any]
    repositories: Sequence[Any]


class GpuPlatform(pulumi.ComponentResource):
    """Installs add-ons on one cluster in the order that they need, and removes them in the reverse.

    Give the add-ons as `addons`, or all settings at once as `settings`. The cluster is that of the Kubernetes provider
    in `opts`, of `kubeconfig`, or of `cluster` in the settings.

    If an argument is an Output, the resources are declared once it is known.
    """

    type_name: ClassVar[str] = "Platform"
    _graph: pulumi.Output[PlatformGraph]
    addons: pulumi.Output[dict[str, str]]  # The version of each install. Like the others, it resolves once they work.
    namespaces: pulumi.Output[dict[str, str]]
    cluster_uid: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: StackSettings | None = None,
        *,
        addons: pulumi.Input[Mapping[str, AddonSettings | Mapping[str, Any]]] | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **args: Unpack[PlatformArgs],
    ) -> None:
        hide_interrupts()
        self._opts, self._siblings = opts or pulumi.ResourceOptions(), Siblings.of_program()
        self._label = name if self.type_name == "Platform" else f"{self.type_name.removesuffix('Platform')} {name}"
        with without_traceback():
            configure_logging()
            if not isinstance(settings, StackSettings | None):
                raise ConfigError(f"{name}: the second argument must be a StackSettings. Write `addons=` or `opts=`.")
            refuse_unsupported(name, self._opts)
            self._takes_plain_names = settings is not None and self._siblings.offer_plain_names(name)
            self._own_name, provider = name, cluster.provider_in(self._opts)
            given = {key: value for key, value in {**args, "addons": addons}.items() if value is not None}
            secrets, named = (
                list(args.get("secrets", ())),
                as_given([args.get("kubeconfig"), args.get("context")], ("",)),
            )
            arguments = self._arguments(settings, given, secrets)
            opts = with_lasting_aliases(self, TYPE_PREFIX + self.type_name, name, self._opts)
            waits = is_pending([arguments.given, named]) or self._waits_for_others(settings)
            if provider or waits:
                super().__init__(TYPE_PREFIX + self.type_name, name, None, opts)
                self._graph = pulumi.Output.from_input(self._declare_later(arguments, secrets, named, provider))
                ends = self._graph.apply(lambda graph: [graph.gate, graph.readiness])
                resources.Anchor(f"{name}/anchor", {}, pulumi.ResourceOptions(parent=self, depends_on=ends))
            else:
                sources = [cluster.given_source(*named)] if named != [None, None] else []
                planned = self._plan(replace(arguments, sources=sources))
                super().__init__(TYPE_PREFIX + self.type_name, name, None, opts)
                self._graph = pulumi.Output.from_input(self._declare(planned, provider))
            self._siblings.enrol(self, None if waits else self._graph)
        self.addons, self.namespaces, self.cluster_uid = map(self._output, ("addons", "namespaces", "clusterUid"))

    @property
    def installs(self) -> dict[str, InstallComponent]:
        """The components of its installs, by name. If they are declared late, reading this waits for them."""
        graph = _sync_await(self._graph.future())
        return graph.installs if graph else {}

    def _output(self, key: str) -> pulumi.Output[Any]:
        return self._graph.apply(
            lambda graph: graph.readiness.urn.apply(lambda _: pulumi.Output.from_input(graph.outputs[key]))
        )

    def _arguments(self, settings: StackSettings | None, given: dict[str, Any], secrets: Sequence[str]) -> Arguments:
        project = Project.around(Path.cwd())
        keys = {key: value for key, value in given.items() if key not in ("kubeconfig", "context", "secrets", "root")}
        return Arguments(
            self._label,
            self._marker(is_plain=self._takes_plain_names),
            replace(project, root=Path(given.get("root", project.root))),
            merge(as_given(settings or {}), as_given(keys)),
            Secrets(secrets),
        )

    def _marker(self, *, is_plain: bool) -> str:
        stack = pulumi.get_stack()
        return stack_id(pulumi.get_project(), stack if is_plain else f"{stack}.{self._label.replace(' ', '.')}")

    def _waits_for_others(self, settings: StackSettings | None) -> bool:
        """What it depends on may make its cluster. With `settings` the cluster must exist, and is read at once."""
        needs = _listed(self._opts.depends_on)
        return any(settings is None or isinstance(each, GpuPlatform) or is_pending(each) for each in needs)

    async def _needs(self) -> list[Any]:
        return _listed(await pulumi.Output.from_input(_listed(self._opts.depends_on)).future())

    async def _earlier_graphs(self) -> list[PlatformGraph]:
        """Return the graphs of the platforms that this one depends on, directly or through one another."""
        platforms = [each for each in await self._needs() if isinstance(each, GpuPlatform)]
        direct = [await platform._graph.future() for platform in platforms]
        further = [graph for platform in platforms for graph in await platform._earlier_graphs()]
        return list(dict.fromkeys(filter(None, (*further, *direct))))

    async def _declare_later(
        self,
        arguments: Arguments,
        secrets: Sequence[str],
        named: Sequence[Any],
        provider: pulumi.ProviderResource | None,
    ) -> PlatformGraph:
        await self.urn.future()  # This waits for `depends_on`.
        with without_traceback():
            resolver = Resolver()
            given = await resolver.resolve(arguments.given)
            sources = [await cluster.awaited_source(*named)] if any(each is not None for each in named) else []
            sources += [await cluster.provider_source(provider)] if provider else []
            earlier = await self._earlier_graphs()
            planned = self._plan(
                replace(
                    arguments,
                    given=given,
                    secrets=Secrets([*secrets, *resolver.secrets]),
                    sources=sources,
                    earlier=[graph.planned for graph in earlier],
                    awaits_resources=not all(await cluster.ids_of(await self._needs())),
                )
            )
            before = (c for graph in earlier if graph.planned in planned.earlier for c in graph.installs.values())
            drains = [end for component in before for end in component.ends]
            makers = resolver.resources.union(*(source.needs for source in sources))
            provider_urn = await provider.urn.future() if provider else ""
            return self._declare(planned, provider, list(makers), drains, provider_urn or "")

    def _plan(self, arguments: Arguments) -> Planned:
        planned = plan_component(arguments)
        self._siblings.claim(Claim(self._label, planned.cluster, frozenset(planned.prepared.plan.versions)))
        return planned

    def _declare(
        self,
        planned: Planned,
        provider: pulumi.ProviderResource | None,
        needs: Sequence[pulumi.Resource] = (),
        earlier: Sequence[pulumi.Resource] = (),
        provider_urn: str = "",
    ) -> PlatformGraph:
        if self.get_provider("kubernetes:core/v1:Namespace") is not provider:
            raise ConfigError(f"{self._label}: `transformations` cannot set its provider. Set `provider` in `opts`.")
        options = Options(bool(self._protect), bool(self._opts.retain_on_delete), provider_urn)
        place = Placement(self, self._names(planned.prepared.found_marker), options, needs, earlier)
        graph = PlatformGraph(planned, place, self._siblings)
        self.register_outputs(graph.outputs)
        return graph

    def _names(self, found_marker: str) -> Names:
        """The marker on its objects shows how an earlier program named its resources."""
        if self._takes_plain_names:
            if found_marker != self._marker(is_plain=False):
                return Names(spare_prefix=f"{self._own_name}/")
            self._siblings.waive_plain_names()
        were_plain = found_marker == self._marker(is_plain=True) and not self._siblings.has_plain_names
        return Names(f"{self._own_name}/", were_plain)


def _listed(needs: Any) -> list[Any]:
    """Flatten a `depends_on`, which can be one item or a list."""
    if isinstance(needs, Sequence):
        return [each for item in needs for each in _listed(item)]
    return [] if needs is None else [needs]


@contextmanager
def without_traceback() -> Iterator[None]:
    """Pulumi prints only the message of a `RunError`. The error keeps its own class too, for those who catch it."""
    try:
        yield
    except LifecycleError as error:
        record_error(error)
        error.__class__ = type(type(error).__name__, (type(error), pulumi.RunError), {})
        error.args = (printable(str(error)),)
        raise
