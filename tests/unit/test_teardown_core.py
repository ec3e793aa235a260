"""Only `teardown/` deletes or strips, only with a permit, and only `safety` makes one."""

import ast

import pytest
import yaml

from gpu_lifecycle.catalog import defining, serving
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.teardown import safety
from gpu_lifecycle.teardown.delete import delete
from gpu_lifecycle.teardown.finalizers import strip
from gpu_lifecycle.teardown.liveness import Health, State
from gpu_lifecycle.teardown.order import batches
from tests.support import objects
from tests.support.sources import CHECKOUT, CURRENT, render_path


def files_with(is_match):
    """The sandbox and the demo play Kubernetes and its users, and the client only sends what it is told to."""
    sources = (path for top in ("src", "components", "policies") for path in (CHECKOUT / top).rglob("*.py"))
    return {
        f"{path.parent.name}/{path.name}"
        for path in sources
        if "sandbox" not in path.parts
        and path.name != "demo.py"
        and any(map(is_match, ast.walk(ast.parse(path.read_text()))))
    }


def test_one_module_sends_deletes():
    def deletes(node):
        is_clusters = isinstance(node, ast.Attribute) and ast.unparse(node).endswith("cluster.delete")
        return is_clusters or (isinstance(node, ast.Constant) and node.value == "DELETE")

    assert files_with(deletes) == {"teardown/delete.py", "cluster/client.py"}


def test_one_module_writes_finalizers():
    def writes(node):
        return isinstance(node, ast.Dict) and any(getattr(key, "value", "") == "finalizers" for key in node.keys)

    # The other only prints the kubectl command.
    assert files_with(writes) == {"teardown/finalizers.py", "doctor/problems.py"}


def test_one_module_makes_permits():
    def makes(node):
        return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("Permit", "_permit"))

    assert files_with(makes) == {"teardown/safety.py"}


def live(obj, uid="1"):
    return {**obj, "metadata": {**obj["metadata"], "uid": uid}}


@pytest.mark.parametrize("act", [delete, lambda *arguments: strip(*arguments, ["a"])])
def test_a_permit_does_not_cover_a_successor_of_the_same_name(act):
    first, second = (live(marked(objects.pod("a"), "ours"), uid) for uid in "12")

    with pytest.raises(LifecycleError, match="not covered by the removal checks"):
        act(None, safety.permit_own("ours", [first], ""), second)


@pytest.mark.parametrize(
    "obj", [objects.claim("a", "b"), objects.volume("a", "b"), kinds.NAMESPACE.new("a"), objects.crd("a.b", "C")]
)
def test_no_plain_proof_covers_data_or_what_holds_it(obj):
    own = live(marked(obj, "ours"))
    permits = safety.permit_own("ours", [own], ""), safety.permit_leftover(own, ""), safety.permit_approved(own, "")

    assert [permit.objects for permit in permits] == [[], [], []]


@pytest.mark.parametrize("own_replicas", [None, 0, 1])
@pytest.mark.parametrize("others", State)
def test_a_strip_needs_every_controller_to_be_out_of_the_way(own_replicas, others):
    own = [] if own_replicas is None else [kinds.DEPLOYMENT.new("kueue", spec={"replicas": own_replicas})]

    permit = safety.permit_strip("kueue", [live(objects.flavor("a"))], own, Health(others))

    assert bool(permit.objects) == (others is State.ABSENT and not own_replicas)


def test_objects_are_deleted_from_the_custom_resources_down_to_the_namespace():
    order = [
        *objects.queue_chain(),
        objects.webhooks("a", "b", "c"),
        objects.workload(kinds.DEPLOYMENT, "a"),
        kinds.CLUSTER_ROLE.new("a"),
        objects.crd("a.b", "C"),
        kinds.NAMESPACE.new("a"),
    ]

    assert batches(reversed(order)) == [[obj] for obj in order]


@pytest.mark.parametrize("render", [*CURRENT.values(), "amd-gpu-operator/v1.5.1", "cert-manager/v1.21.1"])
def test_the_catalog_names_each_kind_that_a_chart_defines_in_its_api_groups(render):
    documents = filter(None, yaml.load_all(render_path(render).read_text(), yaml.CBaseLoader))
    defined = {stored_kind(crd) for crd in kinds.CRD.among(documents)}

    assert [kind for kind in defined if serving(kind.group) != defining(kind)] == []
