"""The policies, one to a file, each with its reason and a graph that breaks it. Their names are a public interface.

In those graphs `A --> B` is a `depends_on`, which has Pulumi delete A before B.
"""

from gpu_lifecycle.ordering.graph import Graph
from gpu_lifecycle.ordering.rules import Violation
from gpu_policies.rules import (
    consumer_before_dependency,
    controller_before_rbac,
    delete_before_replace,
    guarded_crds,
    guards_bracket_installs,
    lease_holder_recreates,
    namespace_last,
    no_hook_jobs,
    one_nfd_one_kueue,
    registration_before_backend,
    resource_before_controller,
    webhook_spares_system,
)

RULES = (
    registration_before_backend.RULE,
    resource_before_controller.RULE,
    controller_before_rbac.RULE,
    consumer_before_dependency.RULE,
    namespace_last.RULE,
    guards_bracket_installs.RULE,
    delete_before_replace.RULE,
    no_hook_jobs.RULE,
    guarded_crds.RULE,
    one_nfd_one_kueue.RULE,
    lease_holder_recreates.RULE,
    webhook_spares_system.RULE,
)


def violations(graph: Graph) -> list[Violation]:
    return [violation for rule in RULES for violation in rule.violations(graph)]
