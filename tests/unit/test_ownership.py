import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Ref
from gpu_lifecycle.model.ownership import is_aggregation_ghost, marked, owned_by, stack_id, with_metadata
from gpu_lifecycle.teardown.safety import permit_registrations
from tests.support import objects

OURS = marked(kinds.CONFIG_MAP.new("settings", "gpu"), "fleet.prod", "nfd")


def test_a_marker_proves_ownership_of_its_own_object_only():
    assert owned_by(OURS, "fleet.prod")
    assert not owned_by(OURS, "fleet.prod-2")
    for change in ({"name": "copy"}, {"namespace": "gpu-2"}):
        assert not owned_by({**OURS, "metadata": {**OURS["metadata"], **change}}, "fleet.prod")
    assert not owned_by({**OURS, "kind": "Secret"}, "fleet.prod")
    assert not owned_by(with_metadata(OURS, "annotations", {"meta.helm.sh/release-name": "nfd"}), "fleet.prod")


def test_a_registration_is_ours_only_if_it_calls_nothing_but_our_services():
    def is_ours(registration):
        footprint = Footprint(install="kueue", namespace="gpu", services=["Service/gpu/hooks"])
        live = {**registration, "metadata": {**registration["metadata"], "uid": "1"}}
        return bool(permit_registrations("fleet.prod", footprint, [live], "").objects)

    own, look_alike = objects.webhooks("a", "hooks", "gpu"), objects.webhooks("a", "hooks", "gpu-2")
    by_url = {"name": "b", "clientConfig": {"url": "https://hooks.example.com"}}

    assert is_ours(own)
    assert not is_ours(look_alike)
    assert not is_ours({**own, "webhooks": [*own["webhooks"], by_url]})
    assert not is_ours({**own, "webhooks": []})


@given(st.text(min_size=1), st.text(min_size=1), st.text(min_size=1))
def test_a_stack_id_is_a_label_value_and_tells_stacks_apart(project, first, second):
    assert re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", stack_id(project, first))
    assert (stack_id(project, first) == stack_id(project, second)) == (first == second)


@pytest.mark.parametrize(
    ("ref", "key"),
    [
        (kinds.NAMESPACE.named("gpu"), "Namespace/gpu"),
        (kinds.DEPLOYMENT.named("a", "gpu"), "Deployment.apps/gpu/a"),
        (kinds.CLUSTER_ROLE.named("system:a"), "ClusterRole.rbac.authorization.k8s.io/system:a"),
        (Kind("nvidia.com", "ClusterPolicy", "v9").named("a"), "ClusterPolicy.nvidia.com/a"),
    ],
)
def test_the_stored_form_of_an_identity(ref, key):
    assert ref.key == key
    assert Ref.from_key(key) == ref


def test_an_aggregated_role_that_came_back_without_rules_has_no_manager():
    assert is_aggregation_ghost(kinds.CLUSTER_ROLE.new("kueue-batch-admin-role", rules=None))
    assert not is_aggregation_ghost(kinds.CLUSTER_ROLE.new("ancient", rules=[{"verbs": ["get"]}]))
    assert not is_aggregation_ghost(kinds.CLUSTER_ROLE.new("labelled", metadata={"labels": {"team": "a"}}))
