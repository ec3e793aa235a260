"""The pack in real previews. Only there can an unknown value turn a policy into a mere advisory."""

import json
import random
import re
import shlex
import shutil
from dataclasses import replace
from itertools import product

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.ordering.graph import DRAIN, GATE, REAPER, RESIDUE_CHECK, Graph
from gpu_policies.rules import RULES, violations
from tests.support import objects
from tests.support.programs import UNKNOWN, deployment, resource, safe_program, without_edges
from tests.support.sources import CHECKOUT, CURRENT, samples, upstream

LONG_RUNNING = kinds.LONG_RUNNING
OWN_PROGRAM = f"""
import json, pathlib, pulumi, pulumi.dynamic, pulumi_kubernetes

class Later(pulumi.dynamic.ResourceProvider):
    def create(self, props):
        return pulumi.dynamic.CreateResult("later", {{"value": "YQ=="}})

class Pending(pulumi.dynamic.Resource):
    pass

def filled(value):
    if isinstance(value, dict):
        return {{key: filled(child) for key, child in value.items()}}
    return list(map(filled, value)) if isinstance(value, list) else later.value if value == {UNKNOWN!r} else value

given, made = json.loads(pathlib.Path("program.json").read_text()), {{}}
later = Pending(Later(), "later", {{"value": None}})
provider = pulumi_kubernetes.Provider("cluster", kubeconfig=given["kubeconfig"])
for name, each in given["resources"].items():
    options = pulumi.ResourceOptions(provider=provider, depends_on=[made[n] for n in each["after"]], **each["options"])
    made[name] = pulumi.CustomResource(each["type"], name, filled(each["manifest"]), options)
"""
DRAIN_WITHOUT_EDGES = """
import pulumi, gpu_components

def cut(args):
    if args.type_.endswith(":FinalizerDrain"):
        args.opts.depends_on = []
        return pulumi.ResourceTransformationResult(args.props, args.opts)

pulumi.runtime.register_stack_transformation(cut)
gpu_components.run()
"""


def preview(stack, *arguments, pack=None):
    pack = pack or shutil.which("gpu-lifecycle-policies", path=stack.variables["PATH"])
    return stack.pulumi("preview", "--policy-pack", pack, *arguments)


def reported(result):
    assert "can't run policy" not in result.text, result.text
    return {(rule, level) for level, rule in re.findall(r"\[(mandatory|advisory)\] +([a-z-]+)", result.text)}


def folder_form(stack):
    """What a current language host runs for `--policy-pack policies`. The one built from Go modules cannot."""
    script = stack.root / "pack"
    script.write_text(f'#!/bin/sh\nexec python -u -m pulumi.policy "$1" {shlex.quote(str(CHECKOUT / "policies"))}\n')
    script.chmod(0o755)
    return script


def write_own_program(stack, resources):
    (stack.root / "__main__.py").write_text(OWN_PROGRAM)
    (stack.root / "program.json").write_text(json.dumps({"kubeconfig": str(stack.kubeconfig), "resources": resources}))


def worker(strategy):
    manifest = deployment("worker", "registry.invalid/gpustack-operator:v0.12.2")
    manifest["spec"]["template"]["spec"]["containers"][0]["command"] = ["gpustack-operator", "worker"]
    manifest["spec"]["strategy"] = {"type": strategy}
    return resource(manifest, "namespace", "kueue")


def test_a_users_own_program_passes_and_each_rule_stops_one_that_breaks_it(stack):
    driver = {"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "spec": {"attachRequired": False}}
    program = {**safe_program(), "driver": resource(driver, delete_before_replace=True), "worker": worker("Recreate")}
    write_own_program(stack, program)
    assert reported(preview(stack).ok()) == set()

    cut = [("webhook", "operator"), ("widget", "crd"), ("operator", "role"), ("operator", "settings")]
    program = without_edges(program, *cut, ("service", "namespace"))
    program["driver"]["options"] = program["crd"]["options"] = {}
    program["webhook"]["manifest"]["webhooks"][0]["rules"][0] |= {"apiGroups": [""], "resources": ["pods"]}
    hook = objects.job("prune")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "post-delete", "other": UNKNOWN}
    second = deployment("second", "registry.invalid/kueue:v0.17.0")
    program |= {"hook": resource(hook), "second": resource(second, "namespace"), "worker": worker("RollingUpdate")}
    write_own_program(stack, program)

    result = preview(stack).fails(
        "ValidatingWebhookConfiguration widgets must be deleted before Deployment widgets/operator",
        "Add 'operator' to `depends_on` of 'webhook'",
    )
    others = [rule for rule in RULES if rule.name != "guards-bracket-installs"]
    assert reported(result) == {(rule.name, "mandatory" if rule.mandatory else "advisory") for rule in others}


def test_a_platform_whose_guards_lost_their_edges_is_stopped_before_any_write(box, stack):
    writes = box.writes()
    (stack.configure(samples("csi-nfs")).root / "__main__.py").write_text(DRAIN_WITHOUT_EDGES)

    assert reported(preview(stack, pack=folder_form(stack)).fails()) == {("guards-bracket-installs", "mandatory")}
    refused = stack.cli("up", "--stack", stack.name, "--yes", "--output", "json").fails(code=3)
    assert {(each["id"], each["addon"]) for each in refused.json["findings"]} == {("policy-violation", "csi-nfs")}
    assert box.writes() == writes

    waiver = {"id": "policy-violation", "addon": "csi-nfs", "version": "4.13.4", "reason": "a test"}
    assert reported(preview(stack.configure(samples("csi-nfs"), allow=[waiver])).ok()) == set()


def test_destroy_judges_the_stored_graph(box, stack):
    """State can hold what no pack ever saw, as plain `pulumi up` attaches none."""
    before, whole = box.inventory(), safe_program()
    program = {name: whole[name] for name in ("namespace", "account", "role", "binding", "settings", "operator")}
    write_own_program(stack, without_edges(program, ("operator", "account"), ("operator", "settings")))
    stack.up().ok()
    writes = box.writes()

    for command in (("plan", "--destroy"), ("destroy", "--yes")):
        stack.cli(*command, "--stack", stack.name).refused("policy-violation", "Add 'account' to `depends_on`")
    assert box.writes() == writes

    write_own_program(stack, program)
    stack.up().ok()
    stack.cli("destroy", "--yes", "--stack", stack.name).ok()
    box.assert_as_before(before)


def is_needed(first, second):
    """Worked out from the design's phases, with no help from the rules."""
    alike = first.install and first.install == second.install
    if first.guard:
        return (first.guard, second.guard) == (GATE, DRAIN) or (alike and first.guard == DRAIN and second.obj)
    if not first.obj:
        return False
    if second.guard:
        return alike and (second.guard == RESIDUE_CHECK or (second.guard == REAPER and first.kind in LONG_RUNNING))
    return second.obj and (alike or second.kind in (kinds.NAMESPACE, kinds.CRD)) and names(first, second)


def names(first, second):
    if second.kind == kinds.NAMESPACE:
        return first.ref.namespace == second.ref.name
    if second.kind == kinds.CRD:
        return (second.obj["spec"]["group"], second.obj["spec"]["names"]["kind"]) == (first.kind.group, first.kind.name)
    text = json.dumps(first.obj)
    if first.kind in kinds.REGISTRATIONS:
        return second.kind == kinds.SERVICE and f'"name": "{second.ref.name}"' in text
    is_account = second.kind == kinds.SERVICE_ACCOUNT and f'"serviceAccountName": "{second.ref.name}"' in text
    return is_account and first.kind in LONG_RUNNING


def with_queues(stack, addon):
    return {**addon, "objects": [stack.objects_file(objects.queue_chain())]}


STACKS = {
    "current": lambda stack: {
        **{name: upstream(name) for name in CURRENT},
        "kueue": with_queues(stack, upstream("kueue")),
    },
    "gpustack": lambda stack: samples("gpustack"),
    "amd": lambda stack: {"cert-manager": upstream("cert-manager"), "amd": upstream("amd", "amd-gpu-operator/v1.5.1")},
    "older-with-two-vendors": lambda stack: {
        **{name: upstream(name) for name in ("cert-manager", "amd")},
        "kueue": upstream("kueue", "kueue/v0.14.8"),
        "nfd": upstream("nfd", "node-feature-discovery/v0.17.4"),
        "nvidia": upstream("nvidia", "nvidia-gpu-operator/v25.10.1-no-nfd"),
    },
    "bundled-nfd": lambda stack: {"nvidia": upstream("nvidia", "nvidia-gpu-operator/v25.3.4")},
}


@pytest.mark.parametrize("name", STACKS)
def test_the_products_graph_passes_and_fails_without_any_needed_edge(stack, name):
    stack.configure(STACKS[name](stack))
    previewed = preview(stack, "--json")
    graph = Graph.of_state([step["newState"] for step in previewed.json["steps"]])
    assert "\n".join(each.message for each in violations(graph) if each.rule.mandatory) == ""
    assert previewed.code == 0, previewed.json["diagnostics"]

    edges = [pair for pair in product(graph.nodes.values(), repeat=2) if is_needed(*pair)]
    by_sort = {}
    for first, second in random.Random(5).sample(edges, len(edges)):
        by_sort.setdefault(tuple(node.guard or node.kind.name for node in (first, second)), (first, second))
    assert len(by_sort) > 20
    for first, second in by_sort.values():
        assert second.urn in first.dependencies, f"{first} needs {second}"
        cut = replace(first, dependencies=first.dependencies - {second.urn})
        found = violations(Graph({**graph.nodes, first.urn: cut}.values()))
        blocking = [tuple(node.urn for node in each.hazard.nodes) for each in found if each.blocks]
        assert (first.urn, second.urn) in blocking, f"{first} before {second}"
