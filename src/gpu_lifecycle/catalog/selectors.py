"""This module finds a vendor's resources that select the same node, which neither vendor's operator accepts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj, Ref, name_of, refs
from gpu_lifecycle.model.text import count, some


def overlaps(
    resources: Sequence[Obj], nodes: Iterable[Obj], selects: Callable[[Obj, Obj], bool], field: str
) -> Iterator[Finding]:
    shared: dict[tuple[Ref, ...], list[Obj]] = defaultdict(list)
    for node in nodes if len(resources) > 1 else ():
        shared[refs(each for each in resources if selects(each, node))].append(node)
    for rivals, contested in sorted(shared.items()):
        if len(rivals) > 1:
            yield Finding(
                "conflicting-resources",
                f"{' and '.join(map(str, rivals))} select the same {count(len(contested), 'node')}",
                cause="Only one of them may select a node, so the operator rejects them. They overlap on "
                f"{some(map(name_of, contested))}.",
                fix=f"Give each a `{field}` that matches none of the others' nodes.",
                objects=(*rivals, *refs(contested)),
            )
