"""Policy `delete-before-replace`.

Two copies of a webhook, a driver or a controller fight over the same requests and nodes. And where the name is fixed,
deleting the old copy after creating the new one deletes the only copy.

This graph breaks it:

    ValidatingWebhookConfiguration hooks-1a2b      # named by Pulumi, with no delete_before_replace
"""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.catalog.entry import Role
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import annotations_of, dig
from gpu_lifecycle.ordering.graph import Graph, Node
from gpu_lifecycle.ordering.rules import Hazard, Rule


def _is_exclusive(node: Node) -> bool:
    entry = serving(node.kind.group)
    return (
        node.kind in (*kinds.REGISTRATIONS, kinds.CSI_DRIVER)
        or (entry is not None and entry.role is Role.OPERATOR and node.kind in entry.teardown.drain_order)
        or (node.kind == kinds.DAEMON_SET and bool(dig(node.obj, "spec", "template", "spec", "hostNetwork")))
        or (node.kind in kinds.LONG_RUNNING and any(each.is_controller(node.obj) for each in CATALOG.values()))
    )


def overlapping_copies(graph: Graph) -> Iterator[Hazard]:
    fix = "Set `delete_before_replace=True` on it."
    for objects in () if graph.stored else graph.clusters:
        for node in (node for node in objects.all if not node.delete_before_replace):
            is_autonamed = "pulumi.com/autonamed" in annotations_of(node.obj) or "generateName" in node.obj["metadata"]
            # Unless told otherwise, pulumi-kubernetes deletes first where the name is fixed.
            if is_autonamed and _is_exclusive(node):
                consequence = "Two copies would run at once and fight over the same requests, objects or nodes."
                yield Hazard((node,), f"{node} would be replaced while its old copy still exists", consequence, fix)
            elif not is_autonamed and node.delete_before_replace is False:
                consequence = (
                    "The new copy has the old one's name, so deleting the old one would delete the live object."
                )
                yield Hazard((node,), f"{node} would be created again before its old copy is deleted", consequence, fix)


RULE = Rule(
    "delete-before-replace",
    "Where two copies cannot coexist, the old one is deleted first.",
    hazards=overlapping_copies,
    stops_destroy=False,
)
