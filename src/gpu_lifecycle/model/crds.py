"""This module reads the fields of a CustomResourceDefinition."""

from collections.abc import Iterable

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, name_of, uid_of
from gpu_lifecycle.model.view import Reader

CRD_WARNING = "Do not delete the CRDs: deleting a CRD also deletes every object of its kind."
_outlines: dict[tuple[str, str], Obj] = {}


def served_versions(crd: Obj) -> dict[str, Obj]:
    return {version["name"]: version for version in crd["spec"]["versions"] if version.get("served")}


def stored_kind(crd: Obj) -> Kind:
    """Return the kind at its storage version, which needs no conversion webhook to read."""
    served = served_versions(crd)
    version = next((name for name, spec in served.items() if spec.get("storage")), next(iter(served), ""))
    return Kind(crd["spec"]["group"], crd["spec"]["names"]["kind"], version)


def without_schemas(reader: Reader, crd: Obj) -> Obj | None:
    """Fetch a CRD, less its schemas, given its metadata. That can take a second, so each revision is cached."""
    if "spec" in crd:
        return crd
    if _revision(crd) not in _outlines:
        live = reader.get(Ref.of(crd))
        if live is None:
            return None
        for version in live["spec"]["versions"]:
            version.pop("schema", None)
        crd = _outlines[_revision(live)] = dict(live)  # Without any claim on it.
    return _outlines[_revision(crd)]


def _revision(obj: Obj) -> tuple[str, str]:
    return uid_of(obj), obj["metadata"]["resourceVersion"]


def sparing_crds(advice: str, objects: Iterable[Ref]) -> str:
    """Make an advice to delete some objects leave out the CRDs among them."""
    return f"{advice} {CRD_WARNING}" if any(ref.kind == kinds.CRD for ref in objects) else advice


def group_of(crd: Obj) -> str:
    """Take the API group from the CRD's name, so that metadata alone will do."""
    return name_of(crd).partition(".")[2]


def schema_of(version: Obj) -> Obj:
    schema: Obj = dig(version, "schema", "openAPIV3Schema", default={})
    return schema


def converter_of(crd: Obj) -> Ref | None:
    service = dig(crd, "spec", "conversion", "webhook", "clientConfig", "service")
    return kinds.SERVICE.named(service["name"], service["namespace"]) if service else None


def may_hold_old_versions(crd: Obj) -> bool:
    return len(dig(crd, "status", "storedVersions", default=[])) > 1
