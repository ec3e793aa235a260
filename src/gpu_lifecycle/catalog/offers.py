"""This module reads which GPUs the nodes offer, as extended resources or through DRA."""

from collections import Counter
from collections.abc import Sequence

from gpu_lifecycle.catalog.symptoms import Gpus
from gpu_lifecycle.model.objects import Kind, Obj, dig, name_of
from gpu_lifecycle.model.quantities import amount
from gpu_lifecycle.model.view import Reader

RESOURCE_SLICE = Kind("resource.k8s.io", "ResourceSlice", "")
NOTHING_OFFERED = "no node has an allocatable GPU"


def offers(reader: Reader, gpus: Gpus, nodes: Sequence[Obj]) -> dict[str, dict[str, int]]:
    """Return, for each node that offers any, its GPUs by resource name or by the name of the DRA driver."""
    found = {name_of(node): own for node in nodes if (own := amounts(node, gpus, "allocatable"))}
    published: Counter[str] = Counter()
    for each in reader.each(RESOURCE_SLICE) if len(found) < len(nodes) else ():
        if each["spec"]["driver"] == gpus.dra_driver:
            published[each["spec"].get("nodeName", "")] += len(each["spec"].get("devices") or ())
    return {name: {gpus.dra_driver: published[name]} for name in map(name_of, nodes) if published[name]} | found


def amounts(node: Obj, gpus: Gpus, section: str) -> dict[str, int]:
    listed = dig(node, "status", section, default={}).items()
    return {name: int(number) for name, text in listed if gpus.devices.is_resource(name) and (number := amount(text))}


def nothing_offered(reader: Reader, gpus: Gpus, resources: Sequence[Obj], nodes: Sequence[Obj]) -> str:
    """Complain if nodes are meant to offer GPUs and none does. A single one must not fail every run."""
    meant = [node for node in nodes if gpus.should_offer(resources, node)]
    return NOTHING_OFFERED if meant and not offers(reader, gpus, meant) else ""
