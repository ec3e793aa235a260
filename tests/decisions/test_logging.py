"""`-v` shows each decision with its evidence, and `-vv` every request too."""

import logging

import pytest

from gpu_lifecycle.model.objects import uid_of
from tests.decisions.scenes import KUEUE, kueue_with
from tests.fake import addons
from tests.support.objects import CLUSTER_QUEUE, flavor

RESET = ("reset", "--namespace", "kueue-system", "--yes")


@pytest.fixture(autouse=True)
def own_logger(monkeypatch):
    logger = logging.getLogger("gpu_lifecycle")
    monkeypatch.setenv("GPU_LIFECYCLE_LOG", "")
    yield
    logger.handlers = []
    logger.setLevel(logging.NOTSET)


def test_each_v_adds_a_level(fake):
    fake.helm_install(addons.kueue(), "kueue", "kueue-system")
    fake.create(flavor("tenant"))

    quiet, decisions, requests = (fake.cli(*RESET, *flags).stderr for flags in ((), ["-v"], ["-vv"]))

    assert "INFO" not in quiet
    assert "refused by user-objects-at-risk" in decisions and "DEBUG" not in decisions
    assert "GET /api/v1/namespaces: 200" in requests


def test_under_pulumi_a_variable_has_deletes_and_strips_logged_with_uid_and_evidence(fake, fake_stack, monkeypatch):
    fake_stack.configure(kueue_with("main")).up().ok()
    queue = f"ClusterQueue main (UID {uid_of(fake.get(CLUSTER_QUEUE.named('main')))})"
    fake.break_pods(KUEUE)
    monkeypatch.setenv("GPU_LIFECYCLE_LOG", "info")

    log = fake_stack.destroy().ok().stderr

    assert f"deleted {queue}: the removal checks found no obstacle" in log
    assert f"resource-in-use from {queue}: kueue's controller is stopped" in log


def test_an_unknown_level_is_named(fake):
    fake.cli("doctor", GPU_LIFECYCLE_LOG="loud").fails("GPU_LIFECYCLE_LOG is 'loud'", code=2)
