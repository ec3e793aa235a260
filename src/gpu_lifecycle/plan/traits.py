"""This module gives each install that is not built in the traits that its objects and settings show."""

from collections.abc import Sequence

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of
from gpu_lifecycle.model.objects import Kind, Ref
from gpu_lifecycle.model.traits import Traits
from gpu_lifecycle.model.workloads import backends
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.teardown.order import Stage


def note_traits(installs: Sequence[Install]) -> None:
    _join_backends([install for install in installs if not install.is_built_in])
    for install in installs:
        listed = install.settings.finalizers
        if install.is_built_in:
            install.traits = Traits().with_finalizers(listed) if listed and install.name == install.addon else None
            continue
        crds = [crd for crd in install.phases[Stage.CRDS] if not CATALOG.is_shared(group_of(crd), install.name)]
        others = [other for other in installs if other is not install and not other.is_built_in]
        traits = Traits.of(crds, install.objects, [obj for other in others for obj in other.objects])
        skipped = [ref.key for ref in install.skipped_hooks]
        install.traits = traits.with_finalizers(listed).model_copy(
            update={"skipped_hooks": skipped, "is_packaged": install.name in CATALOG}
        )
        for other in others:
            _pair_with_crds(other, install.name, traits)
        controllers = {other.name for other in others if install.is_controlled_by(other)}
        for client in filter(install.served_in, installs):
            client.prefers_after |= controllers


def _join_backends(installs: Sequence[Install]) -> None:
    """A webhook or APIService that calls another chart's Service comes and goes with that one, as Istio's must."""
    homes = {Ref.of(obj): install for install in installs for obj in kinds.SERVICE.among(install.objects)}
    for install in installs:
        for obj in list(install.phases[Stage.REGISTRATIONS]):
            called = [homes[ref] for ref in backends(obj) if ref in homes]
            if called and not any(each is install for each in called):
                install.phases[Stage.REGISTRATIONS].remove(obj)
                called[0].phases[Stage.REGISTRATIONS].append(obj)


def _pair_with_crds(install: Install, definer: str, traits: Traits) -> None:
    """A controller whose CRDs come in a chart of their own starts after that, and before its own resources."""
    own = set(map(Ref.of, install.phases[Stage.WORKLOADS]))
    served = {kind for kind in map(Kind.from_key, traits.controllers) if own.intersection(traits.controllers_of(kind))}
    if served:
        install.prefers_after.add(definer)
        early = install.phases[Stage.CONFIGURATION]
        install.phases[Stage.RESOURCES] += [obj for obj in early if Kind.of(obj) in served]
        early[:] = [obj for obj in early if Kind.of(obj) not in served]
