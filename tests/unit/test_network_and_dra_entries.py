"""What the entries of the network operator and the DRA driver read from objects."""

import pytest

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Removal
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, uid_of
from tests.decisions import network_and_dra_scenes as scenes
from tests.decisions.network_and_dra_scenes import claim, image, macvlan, nic_policy, user
from tests.support.listed import Listed, node
from tests.support.plans import install_named, plan_of
from tests.support.sources import upstream

NETWORK, DRA = CATALOG["network-operator"], CATALOG["dra-driver"]
HAS_NIC = {"feature.node.kubernetes.io/pci-15b3.present": "true"}
NFD = {"nfd": {"external": True}}


def is_in_use(entry, *objects, going=(), whole=True):
    reader = Listed(*objects, *going)
    return bool(entry.teardown.in_use(reader, Removal(entry.name, going, whole, frozenset(map(uid_of, going)))))


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"networks": "fast"}, True),
        ({"networks": "bridge, fast@net2"}, True),
        ({"networks": "default/fast", "namespace": "team"}, True),
        ({"networks": ' [{"name": "fast", "namespace": "default"}]', "namespace": "team"}, True),
        ({"networks": '[{"name": "fast"}]'}, True),
        ({"limits": {"rdma/any": "1"}}, True),
        ({"limits": {"example.com/ib": "1"}}, True),
        ({"limits": {"nvidia.com/hostdev": "1"}}, True),
        ({"networks": "faster,team/fast"}, False),
        ({"networks": "fast", "namespace": "team"}, False),
        ({"networks": '[{"name": "fast"'}, False),
        ({"networks": '["fast", null]'}, False),
        ({"networks": "fast", "phase": "Failed"}, False),
        ({"networks": "fast", "nodeName": ""}, False),
        ({"limits": {"rdma/shared_a": "0"}}, False),
        ({"limits": {"nvidia.com/gpu": "1", "example.com/hostdev": "1", "myrdma/shared_a": "1"}}, False),
    ],
    ids=str,
)
def test_which_pods_use_the_network_operator(pod, expected):
    assert is_in_use(NETWORK, nic_policy(), macvlan("fast"), user(**pod)) == expected


def test_every_attachment_counts_where_the_policy_runs_multus():
    policy = nic_policy(secondaryNetwork={"multus": image("multus-cni")})
    assert is_in_use(NETWORK, policy, user(networks="bridge")) and not is_in_use(NETWORK, policy, user())


def test_a_policy_that_the_operator_ignores_serves_no_pod():
    assert not is_in_use(NETWORK, user(limits={"rdma/shared_a": "1"}), going=[nic_policy("other")], whole=False)


def test_a_network_of_the_sriov_subchart_counts_if_it_goes_too():
    network = Kind("sriovnetwork.openshift.io", "SriovNetwork").new("vf", "sriov", spec={})
    trainer = user(networks="sriov/vf")
    assert is_in_use(NETWORK, trainer, going=[network]) and not is_in_use(NETWORK, trainer, network)


@pytest.mark.parametrize("whole", [False, True])
def test_only_claims_of_a_driver_whose_device_class_goes_count(whole):
    going = [Kind("resource.k8s.io", "DeviceClass").new("compute-domain-daemon.nvidia.com")]
    assert is_in_use(DRA, claim("compute-domain.nvidia.com"), going=going, whole=whole)
    assert not is_in_use(DRA, claim("gpu.nvidia.com"), going=going, whole=whole)


@pytest.mark.parametrize("name", ["rocm/network-operator", "sriov-network-operator", "cluster-network-operator"])
def test_other_vendors_network_operators_are_not_taken_for_it(name):
    pod = {"spec": {"containers": [{"name": "network-operator", "image": f"{name}:v1", "command": ["/manager"]}]}}
    assert not NETWORK.is_controller(kinds.DEPLOYMENT.new("network-operator", "any", spec={"template": pod}))


def test_a_policys_images_and_pull_secrets_fall_back_on_its_global_section():
    shared = {"repository": "nvcr.io/shared", "version": "v2", "imagePullSecrets": ["ngc"]}
    spec = {
        "global": shared,
        "ofedDriver": image("doca-driver"),
        "secondaryNetwork": {"multus": {"image": "multus"}, "cniPlugins": {"image": "plugins", "version": "sha256:ab"}},
    }
    policy = scenes.NIC_POLICY.new("nic-cluster-policy", spec=spec)
    settings = {"imageRegistry": "mirror.example", "imagePullSecrets": [{"name": "login"}]}

    plan = plan_of(scenes.network_operator(policy) | NFD, **settings)

    (planned,) = scenes.NIC_POLICY.among(install_named(plan, NETWORK.name).objects)
    assert {(each.image, each.per_os) for each in NETWORK.operands.images(planned)} == {
        ("mirror.example/nvidia/mellanox/doca-driver:v1", True),
        ("mirror.example/shared/multus:v2", False),
        ("mirror.example/shared/plugins@sha256:ab", False),
    }
    assert planned["spec"]["secondaryNetwork"]["multus"]["imagePullSecrets"] == ["ngc", "login"]


def test_a_policy_is_awaited_only_where_a_node_has_a_card():
    states = [{"name": "state-OFED", "state": "notReady"}, {"name": "state-multus-cni", "state": "ignore"}]

    def verdict(labels, state):
        policy = nic_policy() | {"status": {"state": state, "appliedStates": states}}
        found = NETWORK.checks.readiness(Listed(policy, node("a", labels)), [Ref.of(policy)])
        return found.waiting, found.unverified

    assert verdict(HAS_NIC, "notReady") == ("NicClusterPolicy nic-cluster-policy is notReady (state-OFED)", "")
    assert verdict(HAS_NIC, "ready") == ("", "")
    assert verdict({}, "notReady") == ("", "no node has an NVIDIA network card")


def test_neither_needs_nvidia():
    plan = plan_of(scenes.network_operator() | scenes.dra_driver() | NFD)
    assert (plan.versions, plan.findings) == ({"network-operator": "26.4.1", "dra-driver": "0.4.0"}, [])


def test_the_dra_driver_warns_of_nvidias_device_plugin_and_driver():
    plan = plan_of(scenes.dra_driver() | NFD | {"nvidia": upstream("nvidia")})
    found = {(each.id, each.blocks) for each in plan.findings}
    assert found == {("duplicate-device-plugin", False), ("missing-dependency", False)}


def test_the_dra_driver_is_refused_beside_a_gpu_cluster():
    planned = {DRA.name: [], "nvidia": [Kind("nvidia.com", "GPUCluster", "v1alpha1").new("gpu-cluster")]}
    assert [(each.id, each.blocks) for each in DRA.neighbours.review(planned)] == [("duplicate-controller", True)]


def test_the_image_that_the_dra_driver_starts_its_daemons_from_is_mirrored():
    plan = plan_of(scenes.dra_driver(), imageRegistry="mirror.example")
    assert "mirror.example/dra-driver-nvidia/" in str(plan.objects) and "registry.k8s.io" not in str(plan.objects)
