import os
import socket
import subprocess

import pytest
from pulumi.automation.errors import conflict_text

from gpu_lifecycle.automation.locks import explain_lock


def lock(host, pid):
    return (
        f"  postgres://me:hunter2@db/.pulumi/locks/a.json: created by ci@{host} (pid {pid}) at 2026-01-09T10:15:00Z\n"
    )


@pytest.fixture
def ended():
    with subprocess.Popen(["true"]) as process:
        return process.pid


def test_only_a_dead_process_of_this_machine_makes_a_lock_stale(ended):
    here, stale = socket.gethostname(), lock(socket.gethostname(), ended)
    for printed, advice in (
        (stale, "has a stale lock"),
        (lock(here, os.getpid()), "That process is still running"),
        (stale + lock(here, os.getpid()), "That process is still running"),
        (lock("elsewhere", ended), f"(ci on elsewhere, process {ended}, since 2026-01-09T10:15:00Z)"),
        (stale + lock("elsewhere", ended), "If it was killed"),
    ):
        told = explain_lock("prod", printed)
        assert advice in told
        assert "hunter2" not in told


def test_the_advice_says_what_cancel_does_to_a_live_run_on_that_backend(ended):
    on_cloud, self_managed = explain_lock("prod", f"error: {conflict_text}"), explain_lock("prod", lock("far", ended))

    assert "stops a live run" in on_cloud
    assert "release the lock" not in on_cloud.lower()
    assert "two runs could change the cluster at once" in self_managed
