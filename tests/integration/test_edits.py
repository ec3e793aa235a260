"""Whose edit is it? The fake owns a list as a whole, so only a real server shows this."""

from types import SimpleNamespace

import pytest

from gpu_lifecycle.install.edits import edit_findings
from gpu_lifecycle.install.transitions import Pair
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.plan.secrets import Secrets


def configuration(policy, **client):
    hook = {
        "name": "mesh.example.org",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": policy,
        "clientConfig": {"service": {"name": "mesh", "namespace": "default"}, **client},
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return {**kind, "metadata": {"name": "mesh"}, "webhooks": [hook]}


@pytest.mark.parametrize(
    ("manager", "client", "expected"),
    [
        ("mesh-controller", {"caBundle": "Y2E="}, []),
        ("mesh-controller", {}, ["live-edits"]),
        ("kubectl-edit", {"caBundle": "Y2E="}, ["live-edits"]),
    ],
)
def test_what_the_injector_of_its_ca_sets_in_a_webhook_is_no_hand_edit(box, manager, client, expected):
    planned = configuration("Ignore")
    live = box.cluster.patch(box.create(planned), configuration("Fail", **client), manager=manager)
    box.remove(Ref.of(planned))
    transition = SimpleNamespace(changing=[Pair(planned, live, changes=True)], install=SimpleNamespace(name="mesh"))

    assert [finding.id for finding in edit_findings(transition, Secrets())] == expected
