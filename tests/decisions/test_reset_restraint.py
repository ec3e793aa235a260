"""`reset` deletes only what is proven to be the install's, and refuses while anything that stays relies on it."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, labels_of
from gpu_lifecycle.model.workloads import pod_spec
from tests.decisions.scenes import gpu_pod, no_writes
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.fake.programs import GPU_NODE, PCI_LABEL
from tests.support import objects

NODE, PRESENT = kinds.NODE.named(GPU_NODE), "nvidia.com/gpu.present"


def reset(fake, namespace, *flags):
    return fake.cli("reset", "--namespace", namespace, "--yes", *flags)


def install_nvidia(fake):
    fake.helm_install(addons.nfd(), "nfd", "node-feature-discovery", chart="node-feature-discovery")
    fake.helm_install(addons.nvidia(), "gpu-operator", "gpu-operator")


def exporter(label):
    return objects.workload(kinds.DAEMON_SET, "exporter", nodeSelector={label: "true"})


@pytest.mark.parametrize("image", ["registry.k8s.io/sig-storage/nfsplugin", "gpustack/mirrored-csi-nfs-driver"])
@pytest.mark.parametrize("has_driver_object", [True, False])
def test_a_csi_driver_from_kubectl_is_refused_under_a_volume_and_then_goes_whole(fake, has_driver_object, image):
    fake.kubectl_apply([obj for obj in addons.csi_nfs(image=image) if has_driver_object or obj["kind"] != "CSIDriver"])
    data = Ref.of(fake.create(objects.volume("data", "nfs.csi.k8s.io")))

    with no_writes(fake):
        reset(fake, "kube-system").refused("volumes-in-use", str(data))
    result = reset(fake, "kube-system", "--allow", "volumes-in-use:csi-nfs").ok()

    assert not any(map(fake.all, (kinds.DEPLOYMENT, kinds.DAEMON_SET, kinds.CSI_DRIVER, kinds.CLUSTER_ROLE_BINDING)))
    assert fake.get(data)
    assert "is gone, except for ClusterRole csi-nfs." in result.stdout


def test_another_products_crd_in_the_same_api_group_stays_and_is_listed(fake):
    install_nvidia(fake)
    theirs = Ref.of(fake.create(addons.crd(Kind("nvidia.com", "DynamoGraph"))))

    result = reset(fake, "gpu-operator").ok()

    assert [Ref.of(crd) for crd in fake.all(kinds.CRD) if "nvidia" in Ref.of(crd).name] == [theirs]
    assert f"except for {theirs}" in result.stdout


def test_a_release_with_a_crd_in_nvidias_group_is_not_nvidia(fake):
    fake.create(addons.crd(Kind("nvidia.com", "ClusterPolicy")))
    fake.helm_install([addons.crd(Kind("nvidia.com", "DynamoGraph"))], "dynamo", "dynamo")

    reset(fake, "dynamo", "--release", "dynamo").ok()

    assert fake.get(kinds.CRD.named("clusterpolicies.nvidia.com"))


def test_an_administrators_label_stays_with_the_pods_that_it_places(fake):
    fake.patch(NODE, {"metadata": {"labels": {PRESENT: "true"}}}, manager="kubectl-label")
    install_nvidia(fake)
    fake.create(exporter(PRESENT))
    (pod,) = fake.all(kinds.POD, "default")

    reset(fake, "gpu-operator").ok()

    assert PRESENT in labels_of(fake.get(NODE))
    assert fake.all(kinds.POD, "default") == [pod]


def test_the_operators_label_is_not_taken_from_another_teams_daemon_set(fake):
    install_nvidia(fake)
    fake.create(exporter(PRESENT))

    with no_writes(fake):
        reset(fake, "gpu-operator").refused("workloads-running", "DaemonSet default/exporter")


@pytest.mark.parametrize("label", [PRESENT, PCI_LABEL])
def test_nor_does_a_destroy_take_it(fake, fake_stack, label):
    fake_stack.configure(addons.all_four()).up().ok()
    fake.create(exporter(label))

    with no_writes(fake):
        fake_stack.destroy().refused("workloads-running", "DaemonSet default/exporter")


def test_nfd_is_not_removed_under_an_operator_that_needs_it(fake):
    install_nvidia(fake)
    gpu_pod(fake)

    with no_writes(fake):
        reset(fake, "node-feature-discovery").refused("workloads-running", "nvidia needs nfd, and is not being removed")


def test_crds_stay_while_a_renamed_controller_elsewhere_serves_them(fake):
    fake.helm_install(addons.kueue(), "kueue", "kueue-system")
    fake.kubectl_apply(kinds.DEPLOYMENT.among(addons.kueue(namespace="batch", image="mirror.example/renamed")))

    with no_writes(fake):
        reset(fake, "kueue-system").refused("foreign-owner", "Deployment batch/kueue-controller-manager is running")


def test_a_daemon_set_of_another_product_in_the_same_api_group_is_no_operand(fake):
    install_nvidia(fake)
    theirs = Kind("nvidia.com", "NIMService")
    owner = fake.create(addons.crd(theirs), theirs.new("llama"))
    daemons = exporter("nvidia.com/gpu.deploy.device-plugin")
    daemons["metadata"]["ownerReferences"] = [owner_reference(owner)]
    fake.create(daemons)

    with no_writes(fake):
        reset(fake, "gpu-operator").refused("workloads-running", str(Ref.of(daemons)))


def test_a_strangers_webhook_whose_service_is_still_to_come_stays_and_is_listed(fake):
    fake.helm_install(addons.csi_nfs(), "csi-driver-nfs", "kube-system")
    policy = addons.webhooks(kinds.VALIDATING_WEBHOOKS, "policy", ("engine", "kube-system"), ("apps", ["statefulsets"]))
    fake.create(policy)

    result = reset(fake, "kube-system", "--release", "csi-driver-nfs").ok()

    assert "[objects-kept]" in result.text and fake.get(Ref.of(policy))


@pytest.mark.parametrize("args", [["--drivername", "nfs.example"], ["-driver-name=$(DRIVER)"]])
def test_a_csi_drivers_name_is_read_in_each_form_of_its_flag(fake, args):
    driver = addons.csi_nfs()
    for workload in (obj for obj in driver if Kind.of(obj) in kinds.LONG_RUNNING):
        pod_spec(workload)["containers"][1].update(args=args, env=[{"name": "DRIVER", "value": "nfs.example"}])
    fake.kubectl_apply([*driver, objects.volume("data", "nfs.example")])

    with no_writes(fake):
        reset(fake, "kube-system").refused("volumes-in-use", "nfs.example")


def test_a_workload_that_shares_only_a_sidecar_with_the_controller_stays(fake):
    kueue, proxy = addons.kueue(), {"name": "proxy", "image": "example.com/kube-rbac-proxy:v0.18"}
    pod_spec(kinds.DEPLOYMENT.among(kueue)[0])["containers"].append(proxy)
    theirs = addons.workload(kinds.DEPLOYMENT, "team-proxy", "kueue-system", proxy)
    fake.kubectl_apply([*kueue, theirs])

    reset(fake, "kueue-system").ok()

    assert list(map(Ref.of, fake.all(kinds.DEPLOYMENT))) == [Ref.of(theirs)]


def test_nfd_stays_under_an_operator_that_is_scaled_to_zero(fake):
    install_nvidia(fake)
    fake.patch(kinds.DEPLOYMENT.named("gpu-operator", "gpu-operator"), {"spec": {"replicas": 0}})

    with no_writes(fake):
        reset(fake, "node-feature-discovery").refused("workloads-running", "nvidia needs nfd")
