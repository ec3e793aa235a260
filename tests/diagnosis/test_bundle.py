import base64
import json
import zipfile

import pytest
import yaml

from gpu_lifecycle.catalog.nvidia import CLUSTER_POLICY
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import name_of
from tests.support import objects
from tests.support.admin import Admin, blockers, findings, our_command
from tests.support.clusters import eventually
from tests.support.front import fronted
from tests.support.sick import sick_pod
from tests.support.sources import SAMPLES

CANARY = "canary"


@pytest.fixture(scope="module")
def front(shared_box, tmp_path_factory):
    """A wedged cluster with a secret in every place that one is known to turn up."""
    admin, home = Admin(shared_box, tmp_path_factory.mktemp("admin")), "gpu-operator"
    admin.install("nfd", SAMPLES["nfd"], "nfd").ok()
    admin.install(home, SAMPLES["nvidia"], home, "--set", "unmarked=canary-in-helm-values").ok()
    copy = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "canary-applied", "a": "canary-noted"}}
    data = {"key": "canary-stored", "place": home}
    admin.create(kinds.SECRET.new("license", home, stringData=data))
    admin.create(
        kinds.SECRET.new(
            "sh.helm.release.v1.odd.v1",
            "default",
            metadata={**copy, "labels": {"owner": "helm", "name": "odd", "version": "1"}},
        )
    )
    settings = "url: https://me:canary-in-url@mirror\npassword: canary-in-file\nlicence: canary-stored\nlevel: debug"
    admin.create(kinds.CONFIG_MAP.new("settings", home, data={"settings.yaml": settings, "apiKey": "canary-keyed"}))
    for namespace, arguments in ((home, ["--token", "canary-flag", "-v=2"]), ("default", ["canary-positional"])):
        app = objects.workload(kinds.DEPLOYMENT, "app", namespace)
        app["spec"]["template"]["spec"]["containers"][0] |= {
            "args": arguments,
            "env": [{"name": "X", "value": "canary-env"}],
        }
        admin.create(app)
    admin.create(objects.webhooks("dead", "gone", "lost"))
    sick_pod(admin, "driver", home, "main", {"waiting": {"reason": "CrashLoopBackOff"}}, event="bad canary-stored")
    eventually("the operands", lambda: "Reconciled" in str(next(admin.cluster.each(CLUSTER_POLICY)).get("status")))
    with fronted(admin) as running:
        running.logs["driver", False] = "using canary-stored\nAuthorization: Bearer canary-bearer\nnouveau is loaded\n"
        running.logs["driver", True] = "before the crash\n"
        yield running


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@pytest.mark.parametrize("syntax", ["json", "yaml"])
def test_a_bundle_has_no_secret_and_gives_the_same_diagnosis_offline(front, tmp_path, syntax):
    path = tmp_path / "bundle.zip"
    with front.admin.no_writes():
        front.admin.cli("bundle", "--to", path, "--format", syntax).ok()

    files = members(path)
    assert path.stat().st_mode & 0o077 == 0
    assert [
        name for name, text in files.items() if CANARY in text or base64.b64encode(b"canary").decode() in text
    ] == []
    wanted = ["versions", "findings", "objects/Node", "objects/Event", "objects/ClusterPolicy.nvidia.com"]
    wanted += ["objects/APIService.apiregistration.k8s.io", "objects/ResourceSlice.resource.k8s.io"]
    wanted += ["releases/gpu-operator/sh.helm.release.v1.gpu-operator.v1", "namespaces/gpu-operator/ConfigMap"]
    assert {f"{name}.{syntax}" for name in wanted} <= files.keys()
    assert yaml.safe_load(files[f"versions.{syntax}"])["kubernetes"] == front.admin.cluster.version()
    assert "level: debug" in str(yaml.safe_load(files[f"namespaces/gpu-operator/ConfigMap.{syntax}"]))
    assert files["logs/gpu-operator/driver/main.previous.log"] == "before the crash\n"

    live, offline = front.admin.doctor(), our_command(tmp_path, "doctor", "--bundle", path, "-o", "json").fails(code=3)
    assert blockers(offline) == ["dead-webhook", "unhealthy-pod"]
    assert offline.json["steps"] == live.json["steps"]
    assert [{**f, "evidence": None} for f in findings(offline)] == [{**f, "evidence": None} for f in findings(live)]
    assert "nouveau" in findings(offline, "unhealthy-pod")[0]["cause"]


def test_a_bundle_of_named_nodes_leaves_the_others_out(front, tmp_path):
    front.admin.cli("bundle", "--to", tmp_path / "one.zip", "--node", "nvidia-1").ok()

    files = members(tmp_path / "one.zip")
    assert list(map(name_of, json.loads(files["objects/Node.json"]))) == ["nvidia-1"]
    pods = json.loads(files["namespaces/gpu-operator/Pod.json"])
    assert {pod["spec"]["nodeName"] for pod in pods if name_of(pod).startswith("nvidia-")} == {"nvidia-1"}
    assert any(name_of(pod).startswith("gpu-operator-") for pod in pods)


def test_bad_input_loses_nothing_and_leaves_nothing(front, tmp_path):
    path = tmp_path / "bundle.zip"
    front.admin.cli("bundle", "--to", path, "--node", "nvidia1").fails("Did you mean 'nvidia-1'?", code=2)
    assert not path.exists()
    path.write_text("precious")
    front.admin.cli("bundle", "--to", path).fails("File exists", code=2)
    assert path.read_text() == "precious"
    our_command(tmp_path, "doctor", "--bundle", path).fails("is not a complete bundle", code=2)
    front.admin.cli("doctor", "--bundle", path).fails("reads a file instead of a cluster", code=2)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("bundle.json", '{"format": 2}')
    our_command(tmp_path, "doctor", "--bundle", path).fails("format 2", "Upgrade", code=2)
