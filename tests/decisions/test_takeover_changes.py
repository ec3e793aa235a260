"""A takeover from Helm says which fields it changes."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.workloads import containers
from tests.decisions.charts import CONTROLLER, HOME, widgets


def taken_over(fake, fake_stack, running, planned):
    fake.helm_install(running, "widgets", HOME)
    return fake_stack.configure({"widgets": {"manifests": planned, "adopt": True}}).up().ok().text


def with_container(**fields):
    objects = widgets()
    containers(kinds.DEPLOYMENT.among(objects)[0])[0].update(fields)
    return objects


def test_the_same_values_change_nothing(fake, fake_stack):
    running, planned = (with_container(resources={"limits": {"cpu": cpu}}) for cpu in ("1", "1000m"))
    assert "adoption-changes" not in taken_over(fake, fake_stack, running, planned)


def test_a_changed_and_a_dropped_field_are_named_with_the_pods_that_restart(fake, fake_stack):
    text = taken_over(fake, fake_stack, widgets(nodeSelector={"kubernetes.io/os": "linux"}), widgets(tag="2.0.0"))

    assert "changes 2 fields of 1 object, and restarts the pods of Deployment widgets/widgets" in text
    image = "registry.example/widgets/operator"
    assert f'spec.template.spec.containers[manager].image: "{image}:1.0.0" -> "{image}:2.0.0"' in text
    assert 'spec.template.spec.nodeSelector: {"kubernetes.io/os": "linux"} -> absent' in text


@pytest.mark.parametrize(
    ("running", "planned"),
    [
        ({"securityContext": {"runAsUser": 0}}, {"securityContext": {}}),
        ({}, {"automountServiceAccountToken": False}),
        ({"tolerations": [{"key": "a", "effect": "NoSchedule"}]}, {"tolerations": [{"key": "a"}]}),
    ],
)
def test_zero_values_and_the_parts_of_a_list_count_too(fake, fake_stack, running, planned):
    text = taken_over(fake, fake_stack, widgets(**running), widgets(**planned))
    assert "restarts the pods" in text and f"spec.template.spec.{next(iter(planned))}" in text


def test_what_an_autoscaler_has_set_is_no_change(fake, fake_stack):
    objects = widgets()
    kinds.DEPLOYMENT.among(objects)[0]["spec"]["replicas"] = 1
    fake.helm_install(objects, "widgets", HOME)
    fake.patch(CONTROLLER, {"spec": {"replicas": 3}}, "kube-controller-manager")

    result = fake_stack.configure({"widgets": {"manifests": objects, "adopt": True}}).up().ok()

    assert "adoption-changes" not in result.text


def test_a_secret_is_said_to_change_and_never_shown(fake, fake_stack):
    def holding(word, encoded):
        keys = kinds.SECRET.new("keys", HOME, data={"key": encoded})
        return [*with_container(env=[{"name": "LOGIN", "value": word}]), keys]

    text = taken_over(fake, fake_stack, holding("hunter2", "c2VzYW1lMQ=="), holding("hunter3", "c2VzYW1lMg=="))

    assert "Secret widgets/keys: data.key\n" in text and "env[LOGIN].value\n" in text
    assert "hunter" not in text and "c2VzYW1l" not in text
