"""This module works out from a chart's objects what a teardown must know of it. That goes in Pulumi's state."""

from collections.abc import Iterable, Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of
from gpu_lifecycle.model.rbac import Grants
from gpu_lifecycle.model.target import Stored
from gpu_lifecycle.model.workloads import image_name, pod_spec

_SIDECARS = ("kube-rbac-proxy",)


class Traits(Stored):
    """An add-on's traits stand in for what a built-in catalog entry states: its kinds, controllers and finalizers."""

    controllers: dict[str, list[str]] = {}  # By the key of each kind that it defines, the keys of its workloads.
    images: list[list[str]] = []  # Of each controller. Someone else's copy of it is recognised by them.
    listed_finalizers: list[str] = []  # By its settings.
    skipped_hooks: list[str] = []  # The keys of the delete hooks that do not run.
    is_packaged: bool = False  # A Python package has its entry, whose checks a teardown must not go without.

    @classmethod
    def of(cls, crds: Sequence[Obj], own: Sequence[Obj], others: Sequence[Obj] = ()) -> "Traits":
        """`own` are the add-on's objects. Only a chart with no workload has its controllers among `others`."""
        workloads, grants = _long_running(own), Grants([*own, *others])
        candidates = workloads or _long_running(others)
        # A chart's roles can be made elsewhere. Any of its workloads may then be the one.
        by_kind = {
            stored_kind(crd): [each for each in candidates if grants.may_finalize(each, name_of(crd))] or workloads
            for crd in crds
        }
        return cls(
            controllers={kind.key: sorted(Ref.of(each).key for each in found) for kind, found in by_kind.items()},
            images=list(map(list, sorted({tuple(images_of(each)) for found in by_kind.values() for each in found}))),
        )

    def with_finalizers(self, names: Iterable[str]) -> "Traits":
        return self.model_copy(update={"listed_finalizers": sorted({*self.listed_finalizers, *names})})

    def controllers_of(self, kind: Kind) -> list[Ref]:
        return list(map(Ref.from_key, self.controllers.get(kind.key, ())))

    def recognises(self, workload: Obj) -> bool:
        return any(images and set(images) <= set(images_of(workload)) for images in self.images)


def stored_traits(props: Obj) -> dict[str, Obj]:
    """Return the traits in a resource's properties, by install. The former ones are those of dropped add-ons."""
    return {**props.get("formerTraits", {}), **props.get("traits", {})}


def images_of(workload: Obj) -> list[str]:
    """Name each image with the folder that it is in, as many are called just `operator`. A mirror keeps both."""
    own = (each for each in pod_spec(workload).get("containers") or [] if image_name(each) not in _SIDECARS)
    return sorted({"/".join([*_folders(each)[-1:], image_name(each)]) for each in own})


def _folders(container: Obj) -> list[str]:
    path = str(container.get("image", "")).partition("@")[0].split("/")[:-1]
    return [part for part in path if part not in ("library", "localhost") and not {".", ":"}.intersection(part)]


def _long_running(objects: Sequence[Obj]) -> list[Obj]:
    return [obj for obj in objects if Kind.of(obj) in kinds.LONG_RUNNING]
