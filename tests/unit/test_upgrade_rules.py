"""What the catalog says of routes, running upgrades, driver restarts and readiness."""

import pytest

from gpu_lifecycle.catalog import CATALOG, gpustack, nvidia
from gpu_lifecycle.install.edits import edit_findings
from gpu_lifecycle.install.field_changes import changed_paths
from gpu_lifecycle.install.transitions import Pair, Transition
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Waiver
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.managed import parse_path, path_text
from gpu_lifecycle.model.scheduling import daemon_lag
from gpu_lifecycle.model.settings import AddonSettings
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.plan.routes import route_findings
from gpu_lifecycle.plan.secrets import Secrets
from tests.support import objects
from tests.support.listed import node


@pytest.mark.parametrize(
    ("addon", "running", "wanted", "kubernetes", "expected"),
    [
        ("nvidia", "v25.3.4", "v25.10.1", "v1.34.3", []),
        ("nvidia", "v25.10.0", "v25.10.1", "v1.34.3-eks-1", []),
        ("nvidia", "v25.3.4", "v26.3.3", "v1.34.3", ["blocker"]),
        ("nvidia", "v25.10.1", "v26.3.3", "v1.31.0", ["blocker"]),
        ("nvidia", "", "v23.9.0", "v1.34.3", ["warning"]),
        ("nvidia", "v23.9.0", "v23.9.0", "v1.34.3", []),
        ("nvidia", "v26.3.3", "v26.7.0", "v1.37.0", []),
        ("nvidia", "v25.10.1", "v26.7.0", "v1.34.3", ["blocker"]),
        ("nvidia", "v26.3.3", "v26.7.0", "v1.32.9", ["blocker"]),
        ("amd", "v1.2.0", "v1.3.0", "v1.34.3", ["blocker"]),
        ("kueue", "0.14.8", "0.17.0", "v1.34.3", []),
        ("kueue", "0.17.0", "0.9.0", "v1.34.3", ["blocker"]),
        ("kueue", "", "0.19.2", "v1.37.0", []),
        ("kueue", "0.19.1", "0.19.2", "v1.29.0", []),
        ("kueue", "0.19.1", "0.19.2", "v1.28.9", ["blocker"]),
        ("cert-manager", "v1.20.2", "v1.21.1", "v1.36.1", []),
        ("cert-manager", "v1.20.2", "v1.21.1", "v1.37.0", ["warning"]),
        ("cert-manager", "v1.20.2", "v1.21.1", "v1.32.0", ["warning"]),
        ("cert-manager", "v1.21.1", "v1.21.1", "v1.37.0", []),
        ("cert-manager", "v1.21.1", "v1.20.2", "v1.34.3", ["blocker"]),
        ("nfd", "0.17.4", "0.19.0", "v1.37.0", []),
        ("nfd", "unknown", "0.19.0", "v1.34.3", []),
    ],
)
def test_routes(addon, running, wanted, kubernetes, expected):
    assert [each.severity for each in route_findings(CATALOG[addon], running, wanted, kubernetes)] == expected


def test_skipping_a_release_of_cert_manager_warns_with_the_route():
    [finding] = route_findings(CATALOG["cert-manager"], "v1.18.2", "v1.21.1", "v1.33.0")

    assert (finding.id, finding.blocks) == ("unsupported-upgrade", False)
    assert "v1.18.2 -> v1.19.x -> v1.20.x -> v1.21.1" in finding.fix


@pytest.mark.parametrize(
    ("running", "wanted", "topics"),
    [
        ("0.14.8", "0.19.2", ["kube-system", "waitForPodsReady"]),
        ("0.17.0", "0.18.0", ["kube-system"]),
        ("0.18.4", "0.19.2", ["waitForPodsReady"]),
        ("0.19.2", "0.20.0", ["v1beta1"]),
    ],
)
def test_kueue_may_skip_releases_and_warns_of_what_each_changes(running, wanted, topics):
    found = route_findings(CATALOG["kueue"], running, wanted, "v1.34.3")

    for finding, topic in zip(found, topics, strict=True):
        assert (finding.id, finding.severity) == ("behaviour-changed", "warning")
        assert topic in finding.cause


@pytest.mark.parametrize(
    ("change", "restarts"),
    [
        ({"driver": {"version": "2"}}, True),
        ({"daemonsets": {"tolerations": [{"operator": "Exists"}]}}, True),
        ({"daemonsets": {"podSecurityContext": {"runAsUser": 1}}}, True),
        ({"hostPaths": {"rootFS": "/host"}}, True),
        ({"sandboxWorkloads": {"enabled": True}}, True),
        ({"gds": {"enabled": True}}, True),
        ({"gds": {"enabled": False, "version": "2"}}, False),
        ({"driver": {"version": "1", "upgradePolicy": {"maxParallelUpgrades": 2}}}, False),
        ({"dcgm": {"version": "2"}}, False),
    ],
)
def test_what_restarts_nvidias_driver(change, restarts):
    live, planned = (
        nvidia.CLUSTER_POLICY.new("policy", spec={"driver": {"version": "1"}, **more}) for more in ({}, change)
    )
    sections = nvidia.ENTRY.upgrades.rollout.fields(planned, live)
    assert any(path for section in sections for path in changed_paths(planned, live, *section)) == restarts


def test_a_charts_daemon_set_is_awaited_only_where_its_controller_wants_it():
    status = {"desiredNumberScheduled": 1, "updatedNumberScheduled": 1, "numberReady": 1}
    daemons, nodes = {**objects.workload(kinds.DAEMON_SET, "worker"), "status": status}, [node("a"), node("b")]

    assert daemon_lag(daemons, nodes) == ""
    assert daemon_lag(daemons, nodes, follows_labels=True) == "has 1 of 2 pods ready"


def test_look_alikes_of_what_a_controller_makes_are_not_its_own():
    def is_made(name):
        footprint = Footprint(install="gpustack", namespace="ns")
        return any(
            made.covers(kinds.SECRET.new(name, "ns"), footprint) for made in gpustack.ENTRY.teardown.runtime_objects
        )

    assert [is_made(f"gpustack-cert-{end}") for end in ("0123456789abcdef", "x7k2p", "prod", "stage")] == [
        True,
        True,
        False,
        False,
    ]
    pooled = node("a", {nvidia.PRESENT: "true", f"{nvidia.DEPLOY_PREFIX}driver": "true"})
    pooled["metadata"]["managedFields"] = [
        {"manager": "kubelet", "fieldsV1": {"f:metadata": {"f:labels": {f"f:{nvidia.PRESENT}": {}}}}}
    ]
    assert nvidia.ENTRY.teardown.node_marks(pooled).labels == {f"{nvidia.DEPLOY_PREFIX}driver"}


def test_a_waiver_for_one_addon_does_not_let_other_owners_objects_be_deleted():
    lost = Finding("ownership-lost", "", "", "")
    assert [waiver.covers(lost) for waiver in (Waiver(lost.id), Waiver(lost.id, "csi-nfs"))] == [True, False]


def test_a_hand_edit_is_named_without_the_credential_in_it():
    planned, live = (objects.workload(kinds.DEPLOYMENT, "worker") for _ in range(2))
    live["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "HUB", "value": "hunter2"}]
    fields = {"f:containers": {'k:{"name":"main"}': {"f:env": {'k:{"name":"HUB"}': {".": {}, "f:value": {}}}}}}
    live["metadata"]["managedFields"] = [
        {"manager": "kubectl-set", "fieldsV1": {"f:spec": {"f:template": {"f:spec": fields}}}}
    ]
    install = Install("nfd", "nfd", "1.0.0", "default", AddonSettings(version="1.0.0"))

    (finding,) = edit_findings(Transition(install, [Pair(planned, live, changes=True)]), Secrets())

    assert "containers[main].env[HUB].value" in finding.fix
    assert "hunter2" not in finding.text()


def test_field_paths():
    text = 'spec.containers[main].labels["a.example/b"]'
    assert path_text(parse_path(text)) == text
    for wrong in ("", "spec..a", "spec.containers[0].image", "spec.containers[main]", "/spec/replicas"):
        with pytest.raises(ValueError, match=r"not a field path|list item"):
            parse_path(wrong)
