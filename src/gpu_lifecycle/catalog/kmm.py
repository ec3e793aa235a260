"""This module describes Kernel Module Management (KMM). It must outlive AMD's operator to unload the driver."""

from gpu_lifecycle.catalog.entry import (
    Chart,
    Checks,
    CleanupPolicy,
    Controller,
    Entry,
    Neighbours,
    NodeMarks,
    Operands,
    Role,
    RuntimeObject,
    Teardown,
    Tier,
)
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, labels_of
from gpu_lifecycle.model.workloads import runs_image

GROUP = "kmm.sigs.x-k8s.io"
MODULE = Kind(GROUP, "Module", "")
NODE_CONFIG = Kind(GROUP, "NodeModulesConfig", "")
PREFIX = "kmm.node.kubernetes.io/"
MODULE_FINALIZER = PREFIX + "module-finalizer"
# Its webhook refuses to delete a namespace that has this label.
CONTAINS_MODULES = "kmm.node.k8s.io/contains-modules"
CONTROLLER_IMAGE = "kernel-module-management-operator"
WEBHOOK_IMAGE = "kernel-module-management-webhook-server"
_POD_FINALIZERS = ("nodemodulesconfig-reconciler", "node-labeler", "gc-delay", "job-event-finalizer")


def _node_marks(node: Obj) -> NodeMarks:
    return NodeMarks(labels=frozenset(key for key in labels_of(node) if key.startswith((PREFIX, f"beta.{PREFIX}"))))


ENTRY = Entry(
    name="kmm",
    role=Role.OPERATOR,
    tier=Tier.KERNEL_MODULES,
    timeout=1800,
    chart=Chart(name="kmm", is_subchart=True),
    neighbours=Neighbours(
        requires=("cert-manager",),
        privileged=True,
    ),
    controller=Controller(
        crd_groups=(GROUP,),
        other_kinds=(NODE_CONFIG.name, "PreflightValidation"),
        services=("kmm-webhook-service", "kmm-operator-webhook-service"),
        # Releasing a Module is an update, which must pass the webhook.
        runs_in=lambda each: runs_image(each, CONTROLLER_IMAGE) or runs_image(each, WEBHOOK_IMAGE),
        webhook_probe=MODULE.new(
            "gpu-lifecycle-probe",
            "default",
            spec={
                "selector": {"gpu-lifecycle/probe": "never"},
                "moduleLoader": {
                    "container": {
                        "modprobe": {"moduleName": "probe"},
                        "kernelMappings": [{"literal": "0", "containerImage": "probe:0"}],
                    }
                },
            },
        ),
    ),
    operands=Operands(kinds=(kinds.DAEMON_SET, kinds.POD)),
    teardown=Teardown(
        drain_order=(MODULE,),
        finalizers=frozenset({MODULE_FINALIZER}),
        pod_finalizers=frozenset(PREFIX + name for name in _POD_FINALIZERS),
        # Each records what is loaded on a node, which a KMM that comes back needs to know.
        runtime_objects=(
            RuntimeObject.named(kinds.LEASE, GROUP),
            RuntimeObject(NODE_CONFIG, lambda config, _: True, CleanupPolicy.WITH_CRD),
        ),
        node_marks=_node_marks,
        namespace_labels=frozenset({CONTAINS_MODULES}),
    ),
    checks=Checks(status_kinds=(MODULE,)),
)
