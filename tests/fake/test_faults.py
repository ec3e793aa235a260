"""Each fault reaches the product through its real transport, and a snapshot takes back all that followed it."""

import pytest

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.target import Connection
from tests.fake.faults import FAILURES


@pytest.fixture
def product(fake):
    cluster = Cluster.connect(Connection(context="fake"))
    cluster.rediscover()
    return cluster


@pytest.mark.parametrize("failure", FAILURES)
def test_a_fault_for_good_strikes_its_url_until_it_is_healed(fake, product, failure):
    fake.fail(failure, read=fake.api.reads + 1, for_good=True)
    for _ in range(2):
        with pytest.raises(ClusterError):
            page = product.transport.request("GET", "/api/v1/nodes", params={"limit": "5"})
            product.transport.request("GET", "/api/v1/nodes", params={"continue": page["metadata"]["continue"]})
    assert product.uid()
    fake.heal()
    assert len(product.transport.request("GET", "/api/v1/nodes", params={"limit": "5"})["items"]) == 2


@pytest.mark.parametrize("failure", ["429", "500", "503", "timeout"])
def test_the_transport_retries_past_a_single_fault_in_virtual_time(fake, product, failure):
    started = fake.clock.elapsed
    fault = fake.fail(failure, when=lambda request: request.path.endswith("/nodes"))
    assert len(list(product.each(kinds.NODE))) == 2
    assert len(fault.struck) == 1
    assert fake.clock.elapsed > started


def test_a_restored_snapshot_has_neither_the_later_objects_nor_their_answers(fake, product):
    snapshot, before = fake.snapshot(), fake.inventory()
    product.create(kinds.NAMESPACE.new("later"))
    assert product.get(kinds.NAMESPACE.named("later"))
    fake.restore(snapshot)
    assert product.get(kinds.NAMESPACE.named("later")) is None
    assert (fake.inventory(), fake.writes()) == (before, [])
