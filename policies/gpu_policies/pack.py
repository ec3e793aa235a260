"""This module serves the ordering rules to Pulumi as CrossGuard policies."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pulumi_policy as crossguard
from pulumi_policy.proxy import UnknownValueError

from gpu_lifecycle.model.findings import Waiver, apply_waivers
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.progress import record, say
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.model.waivers import environment_waivers
from gpu_lifecycle.ordering.graph import GATE, Graph, Node
from gpu_lifecycle.ordering.rules import POLICY_WAIVERS, VIOLATION, Rule
from gpu_policies.rules import RULES

_UNREAD = ("openAPIV3Schema", "body")  # A CRD's schema, which can be megabytes.


def known(value: Any) -> Any:
    """Copy a value without the parts that a preview does not know. Reading those makes a policy advisory."""
    if isinstance(value, Mapping):
        fields = {}
        for key in value:
            with suppress(UnknownValueError):
                if key not in _UNREAD and value[key] is not None:
                    fields[key] = known(value[key])
        return fields
    if isinstance(value, Sequence) and not isinstance(value, str):
        items = []
        for index in range(len(value)):
            with suppress(UnknownValueError):
                items.append(known(value[index]))
        return items
    return value


class Judge:
    """The judge builds the resource graph from what CrossGuard shows it, and applies the rules to that.

    It takes two policies: a resource policy sees inputs but no edges, a stack policy edges but outputs that may be
    unknown.
    """

    def __init__(self) -> None:
        self._inputs: dict[str, Obj] = {}
        self._graph: Graph | None = None

    def note(self, args: crossguard.ResourceValidationArgs, _: crossguard.ReportViolation) -> None:
        self._inputs[args.urn], self._graph = known(args.props), None

    def judge(self, rule: Rule, args: crossguard.StackValidationArgs, report: crossguard.ReportViolation) -> None:
        self._graph = self._graph or Graph(map(self._node, args.resources))
        waived = (install for gate in self._graph.guards(GATE) for install in gate.inputs.get(POLICY_WAIVERS, []))
        waivers = [*environment_waivers(), *(Waiver(VIOLATION, install) for install in waived)]
        for violation in rule.violations(self._graph):
            (finding,) = apply_waivers([violation.finding], waivers)
            record(finding=finding.to_json())
            if finding.waived:
                say(finding.text())
            else:
                report(printable(violation.message), violation.hazard.nodes[0].urn)

    def _node(self, resource: crossguard.PolicyResource) -> Node:
        return Node(
            resource.urn,
            self._inputs[resource.urn] if resource.urn in self._inputs else known(resource.props),
            parent=resource.parent.urn if resource.parent else "",
            provider=resource.provider.urn if resource.provider else "",
            dependencies=frozenset(other.urn for other in resource.dependencies),
            protect=resource.opts.protect,
            delete_before_replace=resource.opts.delete_before_replace,
        )


def serve() -> None:
    """Serve the policies until Pulumi ends the process."""
    judge, levels = Judge(), crossguard.EnforcementLevel
    policies: list[crossguard.Policy] = [
        crossguard.ResourceValidationPolicy("read-inputs", "Notes each resource's inputs for the rules.", judge.note)
    ]
    for rule in RULES:
        level = levels.MANDATORY if rule.mandatory else levels.ADVISORY
        policies.append(
            crossguard.StackValidationPolicy(rule.name, rule.description, partial(judge.judge, rule), level)
        )
    crossguard.PolicyPack("gpu-lifecycle", policies)
