"""States of the in-memory cluster that several tests start from."""

import json
from contextlib import contextmanager

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from tests.fake import addons
from tests.support.objects import WORKLOAD, cluster_queue, flavor, pod

KUEUE = kinds.DEPLOYMENT.named("kueue-controller-manager", "kueue-system")
AN_HOUR = 3600


def kueue_with(*queues, **options):
    listed = [flavor("plain"), *(cluster_queue(name, "plain") for name in queues)]
    return {"kueue": {"manifests": addons.kueue(**options), "objects": listed, "timeout": 60}}


def admit(fake, queue):
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": "train"}
    owner = fake.create(kinds.JOB.new("train", "default", spec={"template": {"spec": {"containers": []}}}))
    metadata = {"ownerReferences": [{**job, "uid": owner["metadata"]["uid"]}]}
    admission = {"admission": {"clusterQueue": queue}}
    return Ref.of(fake.create(WORKLOAD.new("train", "default", metadata=metadata, status=admission)))


def gpu_pod(fake):
    return Ref.of(fake.create(pod("trainer", nodeName="gpu-0", resources={"limits": {"nvidia.com/gpu": "1"}})))


def lists(plural):
    return lambda request: request.method == "GET" and request.path.endswith(f"/{plural}")


@contextmanager
def no_writes(fake):
    before = fake.writes()
    yield
    assert [(write.verb, str(write.ref)) for write in fake.writes()[len(before) :]] == []


def backed_up(fake):
    files = fake.backups.glob("*/*.json")
    return {Ref.of(obj) for file in files for obj in json.loads(file.read_text())["items"]}
