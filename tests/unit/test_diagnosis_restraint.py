"""What `repair` must leave alone, and what no output may show."""

import base64
import copy
import json

import pytest

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.checks import helm, nodes, orphans, registrations
from gpu_lifecycle.doctor.diagnosis import Criteria, Diagnosis
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, namespace_of
from gpu_lifecycle.model.redaction import redact
from gpu_lifecycle.review.masking import masked
from tests.support import objects

LONG_AGO = "2020-01-01T00:00:00Z"
LOST_RELEASE = {"meta.helm.sh/release-name": "gone", "meta.helm.sh/release-namespace": "team"}


class Frozen:
    def __init__(self, listed):
        self.listed = copy.deepcopy(listed)
        for obj in self.listed:
            obj["metadata"] |= {"uid": obj["metadata"]["name"], "creationTimestamp": LONG_AGO}

    def each(self, kind, namespace="", **options):
        return (copy.deepcopy(obj) for obj in kind.among(self.listed) if namespace in ("", namespace_of(obj)))

    def get(self, ref):
        return next((obj for obj in self.listed if Ref.of(obj) == ref), None)

    def version(self):
        return "v1.34.3"

    def rediscover(self):
        return {}

    def lookup(self, refs):
        return {}


def actions(check, *listed):
    snapshot = Snapshot(Frozen(listed))
    snapshot.answers["kinds"] = sorted({(o["apiVersion"], o["kind"]) for o in listed if kinds.is_built_in(Kind.of(o))})
    return [str(step.action) for problem in check(Diagnosis(snapshot, Criteria())) for step in problem.remedies]


@pytest.mark.parametrize(
    ("waiting", "expected"), [("ImagePullBackOff", ["delete", "uninstall"]), ("CrashLoopBackOff", []), (None, [])]
)
def test_a_pre_delete_hook_that_has_run_is_not_overridden(waiting, expected):
    content = {
        "name": "db",
        "namespace": "db",
        "info": {"status": "uninstalling"},
        "hooks": [{"kind": "Job", "name": "guard"}],
    }
    labels = {"owner": "helm", "name": "db", "version": "1", "status": "uninstalling"}
    data = {"release": base64.b64encode(base64.b64encode(json.dumps(content).encode())).decode()}
    record = kinds.SECRET.new("sh.helm.release.v1.db.v1", "db", metadata={"labels": labels}, data=data)
    job = kinds.JOB.new("guard", "db", metadata={"annotations": {"helm.sh/hook": "pre-delete"}})
    status = {
        "containerStatuses": [
            {"name": "main", "state": {"waiting": {"reason": waiting}} if waiting else {"running": {}}}
        ]
    }
    pod = kinds.POD.new(
        "guard-1", "db", metadata={"ownerReferences": [{"uid": "guard", "kind": "Job"}]}, spec={}, status=status
    )

    assert actions(helm.releases_and_hooks, record, job, pod) == expected


def test_rbac_of_a_lost_release_stays_while_a_pod_uses_it_or_argo_cd_manages_it():
    def rbac(**more):
        metadata = {"annotations": {**LOST_RELEASE, **more}}
        grant = {
            "subjects": [{"kind": "ServiceAccount", "name": "spark"}],
            "roleRef": {"kind": "ClusterRole", "name": "edit"},
        }
        return kinds.SERVICE_ACCOUNT.new("spark", "team", metadata=metadata), kinds.ROLE_BINDING.new(
            "spark", "team", metadata=metadata, **grant
        )

    pod = {**objects.pod("driver", "team", serviceAccountName="spark"), "status": {"phase": "Running"}}

    assert actions(orphans.stale_ownership, *rbac()) == ["delete"]
    assert actions(orphans.stale_ownership, *rbac(), pod) == []
    assert actions(orphans.stale_ownership, *rbac(**{"argocd.argoproj.io/tracking-id": "team:x"})) == []


@pytest.mark.parametrize(
    ("finalizer", "expected"), [("foregroundDeletion", ["stop-converting"]), ("example.com/hold", [])]
)
def test_conversion_stays_on_where_turning_it_off_would_free_nothing(finalizer, expected):
    crd, dying = objects.crd("example.com", "Database"), {"deletionTimestamp": LONG_AGO}
    crd["spec"]["conversion"] = {"webhook": {"clientConfig": {"service": {"name": "converter", "namespace": "gone"}}}}
    crd["status"] = {"storedVersions": ["v1beta1", "v1"], "conditions": [{"type": "Established", "status": "True"}]}
    held = Kind("example.com", "Database").new("main", "team", metadata={**dying, "finalizers": [finalizer]})

    assert actions(registrations.converters, crd, kinds.NAMESPACE.new("team", metadata=dying), held) == expected


@pytest.mark.parametrize(("manager", "expected"), [("gpu-operator", ["clear"]), ("kubelet", [])])
def test_a_node_pools_label_is_no_residue(manager, expected):
    written = [{"manager": manager, "fieldsV1": {"f:metadata": {"f:labels": {f"f:{nvidia.PRESENT}": {}}}}}]
    node = kinds.NODE.new("a", metadata={"labels": {nvidia.PRESENT: "true"}, "managedFields": written})
    assert actions(nodes.residue, node) == expected


def test_credentials_that_were_never_in_git_are_shown_nowhere():
    machine = {
        "cloudInitNoCloud": {"userData": "root:hunter2", "userDataBase64": "hunter2"},
        "extraArgs": ["--api-key", "hunter2"],
    }
    edited = [
        "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----",
        "Bearer hunter2hunter2",
        "nvapi-" + "hunter2" * 4,
    ]
    assert "hunter2" not in str([redact(machine), masked(edited)])
