"""This module defines what is remembered of an install in order to clean up after its objects are gone."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of
from gpu_lifecycle.model.target import Stored
from gpu_lifecycle.model.workloads import selector_of


class Footprint(Stored):
    """A footprint records an install's namespace, pod selectors, Services and CSI drivers in Pulumi's state."""

    install: str
    namespace: str
    selectors: dict[str, dict[str, str]] = {}  # By the workload's key.
    services: list[str] = []
    drivers: list[str] = []

    @classmethod
    def of(cls, install: str, namespace: str, objects: Sequence[Obj]) -> "Footprint":
        return cls(
            install=install,
            namespace=namespace,
            selectors={Ref.of(obj).key: selector_of(obj) for obj in objects if Kind.of(obj) in kinds.LONG_RUNNING},
            services=sorted(Ref.of(service).key for service in kinds.SERVICE.among(objects)),
            drivers=sorted(map(name_of, kinds.CSI_DRIVER.among(objects))),
        )
