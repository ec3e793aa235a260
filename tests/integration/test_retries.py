"""What the client makes of a conflict, a lost answer, an expired token and a false "not found"."""

from types import SimpleNamespace

import pytest

from gpu_lifecycle.backup.restore import restore
from gpu_lifecycle.cluster import client, transport
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.apply import apply_unless_edited
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import Refused, Unreadable
from gpu_lifecycle.model.objects import Ref, refs
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.model.target import Connection
from tests.support import objects
from tests.support.clusters import eventually
from tests.support.faults import REFUSALS, faulty_proxy

SETTINGS = kinds.CONFIG_MAP.new("settings", "default")


@pytest.fixture
def proxy(box, tmp_path):
    with faulty_proxy(box, tmp_path / "proxied") as proxy:
        yield proxy


@pytest.fixture
def cluster(proxy):
    return Cluster.connect(Connection(context="sandbox", kubeconfig=str(proxy.kubeconfig)))


def test_a_passing_conflict_is_retried_and_a_successor_is_spared(box, proxy, cluster):
    first = box.create(SETTINGS)

    proxy.arm("conflict", 1)
    assert cluster.patch(first, {"data": {"a": "1"}}, unchanged=True)["data"] == {"a": "1"}
    assert cluster.patch(first, {"data": {"a": "2"}}, unchanged=True) is None
    assert not cluster.delete(first, unchanged=True)

    proxy.arm("conflict", 1)
    assert cluster.delete(first)
    second = box.create(SETTINGS)
    assert not cluster.delete(first)
    assert cluster.patch(first, {"data": {"a": "3"}}) is None
    assert box.cluster.get(Ref.of(second)) == second
    box.remove(Ref.of(second))


@pytest.mark.parametrize("fault", ["dropped", *REFUSALS])
def test_each_kind_of_write_succeeds_through_one_fault_and_says_so(box, proxy, cluster, fault):
    def faulted(write, *arguments, **options):
        proxy.arm(fault, 1)
        answer = write(*arguments, **options)
        assert proxy.has_struck
        return answer

    def live():
        return box.cluster.get(Ref.of(SETTINGS))

    held = kinds.CONFIG_MAP.new("settings", "default", metadata={"finalizers": ["example.com/held"]})
    assert faulted(cluster.create, held) == live()
    assert faulted(cluster.apply, {**SETTINGS, "data": {"a": "1"}})["data"] == {"a": "1"}
    assert faulted(cluster.patch, live(), {"data": {"a": None, "b": "2"}}, unchanged=True)["data"] == {"b": "2"}
    assert faulted(cluster.delete, live(), unchanged=True)
    assert faulted(cluster.patch, live(), {"metadata": {"finalizers": []}}, unchanged=True)
    assert live() is None
    assert faulted(cluster.delete, box.create(SETTINGS))


def test_a_lost_answer_does_not_make_a_failed_write_succeed(box, proxy, cluster):
    stale = box.create({**SETTINGS, "data": {"a": "0"}})
    box.patch(Ref.of(stale), {"data": {"a": "theirs"}})
    theirs = box.cluster.get(Ref.of(stale))

    proxy.arm("dropped", 1)
    with pytest.raises(ApiError, match="already exists"):
        cluster.create(SETTINGS)
    proxy.arm("dropped", 1)
    assert cluster.patch(stale, {"data": {"a": "ours"}}, unchanged=True) is None
    proxy.arm("dropped", 1)
    assert not cluster.delete(stale, unchanged=True)

    assert box.cluster.get(Ref.of(stale)) == theirs
    box.remove(Ref.of(stale))


def test_only_a_conflict_over_a_field_is_someone_elses_edit(box, proxy, cluster):
    session = Session(cluster, target=None)
    proxy.arm("conflict", 1)
    apply_unless_edited(session, {**SETTINGS, "data": {"a": "ours"}})

    box.patch(Ref.of(SETTINGS), {"data": {"a": "theirs"}})
    with pytest.raises(Refused, match="live-edits"):
        apply_unless_edited(session, {**SETTINGS, "data": {"a": "ours"}})
    box.remove(Ref.of(SETTINGS))


def test_restore_creates_its_object_despite_a_conflict(box, proxy, cluster):
    proxy.arm("conflict", 1)

    assert restore(Session(cluster, target=None), [SETTINGS]) == {}

    assert box.cluster.get(Ref.of(SETTINGS))
    box.remove(Ref.of(SETTINGS))


def test_a_busy_server_gets_the_pause_it_asks_for(box, proxy, cluster, monkeypatch):
    pauses = []
    proxy.arm("429", 1)
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=pauses.append))

    cluster.create(SETTINGS)

    assert pauses == [1]
    box.remove(Ref.of(SETTINGS))


def test_not_found_neither_empties_nor_shortens_the_contents_of_a_crd(box, proxy, cluster, monkeypatch):
    crd = box.create(marked(objects.crd("example.com", "Widget", scope="Cluster"), "ours"))
    widgets = [eventually("a widget", lambda n=name: box.accepts(stored_kind(crd).new(n))) for name in "ab"]

    once = iter([True])
    proxy.is_hidden = lambda path: "/v1/widgets?" in path and next(once, False)
    assert refs(cluster.each(stored_kind(crd))) == refs(widgets)

    thrice = iter([True] * 3)
    proxy.is_hidden = lambda path: "/v1/widgets?" in path and next(thrice, False)
    assert refs(cluster.contents(crd)) == refs(widgets)

    proxy.is_hidden = lambda path: "continue=" in path
    with pytest.raises(Unreadable):
        list(cluster.each(stored_kind(crd), page_size=1))

    proxy.is_hidden = lambda path: "/v1/widgets?" in path
    monkeypatch.setattr(client, "_UNLISTED_SECONDS", 0)
    with pytest.raises(Unreadable, match="discovery lists it"):
        cluster.contents(crd)

    monkeypatch.undo()
    box.remove(Ref.of(crd))
    assert cluster.contents(crd) == []
