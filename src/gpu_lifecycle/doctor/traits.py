"""The traits of add-ons that are not built in, from their live objects. A destroy finds the same in Pulumi's state."""

from gpu_lifecycle.catalog import BUILT_IN, CATALOG, Catalog
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.doctor.unmanaged import UnmanagedInstall
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, without_schemas
from gpu_lifecycle.model.objects import Kind, Obj, refs
from gpu_lifecycle.model.traits import Traits


def catalog_of(cluster: Cluster, unmanaged: UnmanagedInstall) -> Catalog:
    def whole(install: str) -> list[Obj]:
        telling = (obj for obj in unmanaged.of(install) if Kind.of(obj) in (*kinds.LONG_RUNNING, *kinds.RBAC))
        return list(filter(None, concurrently(cluster.get, refs(telling))))

    objects = {install: whole(install) for install in unmanaged.installs if install not in BUILT_IN}

    def traits(install: str) -> Obj:
        listed = [*kinds.CRD.among(unmanaged.of(install)), *unmanaged.staying_crds.get(install, ())]
        crds = (without_schemas(cluster, crd) for crd in listed if not CATALOG.is_shared(group_of(crd), install))
        others = [obj for name, theirs in objects.items() if name != install for obj in theirs]
        return Traits.of(list(filter(None, crds)), objects[install], others).model_dump()

    return Catalog.of_state({install: traits(install) for install in objects})
