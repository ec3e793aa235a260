"""This module records a cluster's contents at one moment, to compare them with another."""

from dataclasses import dataclass

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, dig, is_terminating, labels_of, uid_of


@dataclass(frozen=True)
class Inventory:
    """An inventory lists every stored object but Events, with its UID, labels, annotations, taints and cordon."""

    facts: dict[Ref, frozenset[str]]

    def differences(self, later: "Inventory") -> list[str]:
        lines = [f"+ {ref}" for ref in sorted(later.facts.keys() - self.facts.keys())]
        lines += [f"- {ref}" for ref in sorted(self.facts.keys() - later.facts.keys())]
        for ref in sorted(self.facts.keys() & later.facts.keys()):
            lines += [f"+ {ref}: {fact}" for fact in sorted(later.facts[ref] - self.facts[ref])]
            lines += [f"- {ref}: {fact}" for fact in sorted(self.facts[ref] - later.facts[ref])]
        return lines


def take_inventory(cluster: Cluster) -> Inventory:
    batches = concurrently(
        lambda kind: list(cluster.each(kind, metadata_only=kind != kinds.NODE)), cluster.stored_kinds()
    )
    return Inventory({Ref.of(obj): _facts(obj) for batch in batches for obj in batch})


def _facts(obj: Obj) -> frozenset[str]:
    return frozenset(
        [
            f"uid {uid_of(obj)}",
            *(["terminating"] if is_terminating(obj) else []),
            *(["cordoned"] if dig(obj, "spec", "unschedulable") else []),
            *(f"label {key}={value}" for key, value in labels_of(obj).items()),
            *(f"annotation {key}={value}" for key, value in annotations_of(obj).items()),
            *(f"taint {taint['key']}:{taint['effect']}" for taint in dig(obj, "spec", "taints", default=[])),
        ]
    )
