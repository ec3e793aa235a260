"""Policy `no-hook-jobs`.

Helm runs a hook at its event. Applied as an object, it runs at once, and a delete hook then cleans up the live install.

This graph breaks it:

    Job prune                                      # it has the annotation helm.sh/hook: post-delete
"""

from collections.abc import Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.text import some
from gpu_lifecycle.ordering.graph import Graph
from gpu_lifecycle.ordering.rules import Hazard, Rule


def hook_jobs(graph: Graph) -> Iterator[Hazard]:
    for objects in graph.clusters:
        for node in objects.of(kinds.JOB, kinds.POD):
            if events := hook_events(node.obj):
                yield Hazard(
                    (node,),
                    f"{node} is a Helm hook ({some(sorted(events))}), and would be applied as an ordinary object",
                    "It would run at install time. A delete hook would then clean up the live install.",
                    "Leave it out (`helm template --no-hooks`), and do its work with resources that `depends_on` "
                    "puts in order.",
                )


RULE = Rule("no-hook-jobs", "No Helm hook is applied as an object.", hazards=hook_jobs, stops_destroy=False)
