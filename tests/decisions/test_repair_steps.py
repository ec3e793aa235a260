"""A step of `repair` whose object changes between the last read and the write."""

import pytest

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.doctor.problems import Action, Remedy
from gpu_lifecycle.doctor.steps import Outcome, take
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.target import ClusterTarget, Connection
from tests.fake import addons
from tests.support.objects import LOCAL_QUEUE


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [({"status": {"pendingWorkloads": 1}}, Outcome.DONE), ({"spec": {"clusterQueue": "new"}}, Outcome.CHANGED)],
)
def test_only_a_change_of_status_does_not_stop_a_delete(fake, monkeypatch, changes, outcome):
    queue = fake.create(
        addons.crd(LOCAL_QUEUE, "Namespaced"), LOCAL_QUEUE.new("old", "default", spec={"clusterQueue": "old"})
    )
    target = ClusterTarget(
        stack="", connection=Connection(context="fake"), cluster_uid="", backup_dir=str(fake.backups)
    )
    session = Session(fake.cluster, target)
    delete = session.cluster.delete

    def raced(obj, **options):
        fake.patch(Ref.of(queue), changes)
        return delete(obj, **options)

    monkeypatch.setattr(session.cluster, "delete", raced)

    assert take(session, [Remedy(Action.DELETE, queue, "it is an orphan", frozenset())], 10) == [(outcome, "")]
    assert bool(fake.get(Ref.of(queue))) == (outcome is Outcome.CHANGED)
