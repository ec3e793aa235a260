import errno
import os

import pytest

from gpu_lifecycle.backup.files import read_backups, write_backup
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.target import ClusterTarget, Connection

SITE = ClusterTarget(stack="prod", connection=Connection(context="prod"), cluster_uid="uid")
QUEUE = {"apiVersion": "example.com/v1", "kind": "Queue", "metadata": {"name": "a", "uid": "1"}}


def test_a_backup_is_one_private_file(tmp_path):
    path = write_backup(SITE, tmp_path, "queues", [QUEUE])

    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600
    assert read_backups(tmp_path)[0].items == [QUEUE]


@pytest.mark.parametrize("step", ["json.dump", "os.fsync", "pathlib.Path.replace"])
@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), LifecycleError),
        (KeyboardInterrupt(), KeyboardInterrupt),
        (MemoryError(), MemoryError),
    ],
)
def test_a_failed_backup_leaves_no_file(tmp_path, monkeypatch, step, failure, raised):
    def fail(*_, **__):
        raise failure

    with monkeypatch.context() as patch, pytest.raises(raised):
        patch.setattr(step, fail)
        write_backup(SITE, tmp_path, "queues", [QUEUE])

    assert list(tmp_path.iterdir()) == []
