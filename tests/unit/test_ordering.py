"""The rules on graphs made by hand. tests/lifecycle/test_policies.py takes them through the real engine."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering.graph import HELM_RELEASE, Graph, Node
from gpu_policies.rules import violations
from tests.support import objects
from tests.support.programs import deployment, graph_of, resource, safe_program, urn, without_edges

RULE_OF_EDGE = {
    ("webhook", "service"): "registration-before-backend",
    ("webhook", "operator"): "registration-before-backend",
    ("api", "service"): "registration-before-backend",
    ("api", "operator"): "registration-before-backend",
    ("widget", "operator"): "resource-before-controller",
    ("widget", "crd"): "resource-before-controller",
    ("operator", "account"): "controller-before-rbac",
    ("operator", "role"): "controller-before-rbac",
    ("operator", "binding"): "controller-before-rbac",
    ("operator", "settings"): "consumer-before-dependency",
    **{(name, "namespace"): "namespace-last" for name in ("account", "settings", "operator", "service", "widget")},
    ("kueue", "namespace"): "namespace-last",
}


def broken(program, stored=False):
    return [(each.rule.name, each.blocks) for each in violations(graph_of(program, stored))]


def test_a_safe_program_passes_and_each_of_its_edges_is_accounted_for():
    program = safe_program()
    assert broken(program) == broken(program, stored=True) == []
    assert {(name, other) for name, each in program.items() for other in each["after"]} == RULE_OF_EDGE.keys()


@pytest.mark.parametrize(("first", "second"), RULE_OF_EDGE)
def test_a_missing_edge_names_both_resources_the_wedge_and_the_edge(first, second):
    graph = graph_of(without_edges(safe_program(), (first, second)))
    (violation,) = violations(graph)

    assert (violation.rule.name, violation.blocks) == (RULE_OF_EDGE[first, second], True)
    one, other = violation.hazard.nodes
    assert violation.message.startswith(f"{one} must be deleted before {other}")
    assert violation.finding.cause in violation.message
    assert violation.message.endswith(f"Add '{second}' to `depends_on` of '{first}'.")


def test_a_chain_is_no_edge_in_a_preview_but_keeps_a_whole_destroy_safe():
    program = without_edges(safe_program(), ("widget", "namespace"))
    assert broken(program) == [("namespace-last", True)]
    assert broken(program, stored=True) == [("namespace-last", False)]
    assert broken(without_edges(safe_program(), ("webhook", "operator")), stored=True) == [
        ("registration-before-backend", True)
    ]


def test_what_is_retained_needs_no_edge():
    program = without_edges(safe_program(), ("webhook", "service"))
    program["service"]["options"]["retained"] = True
    assert broken(program, stored=True) == []


def test_objects_of_two_clusters_have_nothing_to_do_with_each_other():
    def kueue(provider):
        manifest = deployment("kueue", "kueue:v1")
        return Node(urn("kubernetes:apps/v1:Deployment", provider), manifest, provider=urn("provider", provider))

    assert violations(Graph([kueue("east"), kueue("west")])) == []


def annotated(manifest, **annotations):
    return {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations}}


AUTONAMED = annotated(objects.webhooks("hooks-1a2b", "elsewhere", "other"), **{"pulumi.com/autonamed": "true"})
HOOK = annotated(objects.job("prune"), **{"helm.sh/hook": "post-delete"})


@pytest.mark.parametrize(
    ("added", "rule", "stops_destroy"),
    [
        (resource(AUTONAMED), "delete-before-replace", None),
        (resource(kinds.CONFIG_MAP.new("fixed"), delete_before_replace=False), "delete-before-replace", None),
        (resource(HOOK), "no-hook-jobs", False),
        (resource(objects.crd("kueue.x-k8s.io", "Cohort")), "guarded-crds", True),
        (resource(deployment("second", "mirror/kueue:v1"), "namespace"), "one-nfd-one-kueue", False),
    ],
)
def test_hazards(added, rule, stops_destroy):
    program = {**safe_program(), "added": added}
    assert broken(program) == [(rule, True)]
    assert broken(program, stored=True) == ([] if stops_destroy is None else [(rule, stops_destroy)])


def test_what_only_looks_like_a_hazard_passes():
    harmless = {
        "deleted-first": resource(AUTONAMED, delete_before_replace=True),
        "job": resource(objects.job("migrate")),
        "plain-crd": resource(objects.crd("nobody.example.com", "Note")),
        "viewer": resource(deployment("viewer", "kueueviz-backend:v1"), "namespace"),
    }
    assert broken({**safe_program(), **harmless}) == []


def test_a_helm_release_of_an_operator_hides_its_crds():
    def release(chart, **options):
        return [
            each.rule.name for each in violations(Graph([Node(urn(HELM_RELEASE, "r"), {"chart": chart}, **options)]))
        ]

    assert release("oci://registry.invalid/charts/kueue") == ["guarded-crds"]
    assert release("kueue", protect=True) == release("nginx") == []


SPARING = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}]}


@pytest.mark.parametrize(
    ("settings", "advised"),
    [
        ({}, True),
        ({"namespaceSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}}, True),
        ({"failurePolicy": "Ignore"}, False),
        ({"namespaceSelector": SPARING}, False),
        ({"namespaceSelector": {"matchLabels": {"queued": "true"}}}, False),
        ({"objectSelector": {"matchLabels": {"queued": "true"}}}, False),
    ],
)
def test_a_fail_closed_webhook_over_kube_system_is_only_advised_against(settings, advised):
    program = safe_program()
    program["webhook"]["manifest"]["webhooks"][0] |= {"rules": [{"apiGroups": [""], "resources": ["pods"]}], **settings}
    assert broken(program) == [("webhook-spares-system", False)] * advised
