"""What state holds of the providers depends neither on the Python nor on the Kubernetes SDK that ran the program."""

import json
import pickle
from pathlib import Path
from unittest.mock import patch

import pulumi
import pytest

from gpu_lifecycle.toolchain.tools import PROVIDER
from tests.fake import addons
from tests.fake.engine import FakeStack
from tests.support import objects

FROZEN = json.loads((Path(__file__).parent / "format-1/state.json").read_text())["deployment"]["resources"]
KUBERNETES = "pulumi:providers:kubernetes"


@pytest.fixture
def declared(fake, request):
    """A function that installs a stack, under a name for which no graph is memoised, and gives each type's inputs."""

    def install():
        kueue = {"manifests": addons.kueue(), "objects": objects.queue_chain()}
        stack = FakeStack(fake, request.node.name[-20:].replace("_", "")).configure({"kueue": kueue})
        stack.up().ok()
        return {each.type: json.loads(each.inputs) for each in stack.state.values()}

    return install


def test_pickles_are_the_stored_ones_under_the_default_protocol_of_python_3_14(declared, monkeypatch):
    monkeypatch.setattr(pickle, "DEFAULT_PROTOCOL", 5)
    stored = {each["type"]: each["inputs"]["__provider"] for each in FROZEN if "__provider" in each.get("inputs", {})}

    inputs = declared()

    assert len(stored) == 10
    assert {name: inputs[name]["__provider"] for name in stored} == stored


def test_the_kubernetes_provider_keeps_its_plugin_and_settings_under_a_newer_sdk(declared, monkeypatch):
    monkeypatch.setattr("pulumi_kubernetes._utilities._version_str", "4.34.2")
    [stored] = [each["inputs"] for each in FROZEN if each["type"] == KUBERNETES]
    real = pulumi.ProviderResource.__init__

    with patch.object(pulumi.ProviderResource, "__init__", autospec=True, side_effect=real) as made:
        inputs = declared()[KUBERNETES]

    assert made.call_args.args[0]._version == PROVIDER.version
    assert inputs.pop("upsertExistingObjects") == "true"
    # With deleteUnreachable unset, the plugin heeds PULUMI_K8S_DELETE_UNREACHABLE.
    assert inputs.keys() == stored.keys() - {"__internal", "version", "deleteUnreachable"}
    assert {key for key in inputs if inputs[key] != stored[key]} == {"kubeconfig", "clusterIdentifier"}
