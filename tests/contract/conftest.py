"""Each test here runs on the fake and on one shared real control plane. `-m sandbox` chooses the real half."""

import itertools
from dataclasses import dataclass

import pytest

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.sandbox.supervisor import Options
from tests.support.clusters import Box

_NUMBERS = itertools.count()


@dataclass(frozen=True)
class Place:
    """A test has a namespace and an API group of its own, so that nothing needs cleaning up."""

    cluster: Cluster
    namespace: str

    @property
    def group(self):
        return f"{self.namespace}.example"


@pytest.fixture(scope="module")
def shared_box(tmp_path_factory):
    box = Box(tmp_path_factory.mktemp("contract") / "sandbox")
    box.start(Options(nodes=("cpu", "nvidia")))
    yield box
    box.stop()


@pytest.fixture(params=["fake", pytest.param("shared_box", id="real", marks=pytest.mark.sandbox)])
def place(request):
    cluster, namespace = request.getfixturevalue(request.param).cluster, f"contract-{next(_NUMBERS)}"
    cluster.create(kinds.NAMESPACE.new(namespace))
    return Place(cluster, namespace)
