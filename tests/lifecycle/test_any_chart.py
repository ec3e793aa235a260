"""Charts that the catalog does not know go through the real engine, its policies and a real control plane."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, holds
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from tests.decisions.test_every_render import rendered
from tests.support.clusters import eventually
from tests.support.sources import upstream

pytestmark = pytest.mark.long


def install(stack, addons):
    stack.configure(addons).cli("up", "--stack", stack.name, "--yes").ok()
    stack.assert_no_changes()


def test_three_charts_install_and_leave_nothing_though_a_controller_is_dead(box, stack):
    before = box.inventory()
    install(stack, rendered("volcano", "jobset", "prometheus-adapter"))
    assert box.cluster.get(kinds.SECRET.named("volcano-admission-secret", "volcano-system"))
    assert holds(box.cluster.get(kinds.API_SERVICE.named("v1beta1.custom.metrics.k8s.io")), "Available")

    # JobSet's webhooks fail closed.
    [pod] = map(Ref.of, box.cluster.each(kinds.POD, "jobset-system"))
    box.patch(pod, {"metadata": {"annotations": {FAULT_ANNOTATION: "CrashLoopBackOff"}}})
    eventually("the crash", lambda: not holds(box.cluster.get(pod), "Ready"))

    stack.destroy().ok()
    box.assert_as_before(before)


@pytest.mark.exhaustive
def test_one_stack_holds_the_add_ons_of_a_whole_gpu_cluster(box, stack):
    before = box.inventory()
    built_in = {"nvidia": upstream("nvidia", "nvidia-gpu-operator/v26.7.0-no-nfd"), "kueue": upstream("kueue")}
    install(stack, built_in | rendered("nfd", "network-operator", "dra-driver", "kuberay", "prometheus"))
    assert len(list(box.cluster.each(kinds.CRD))) > 30

    stack.destroy().ok()
    box.assert_as_before(before)
