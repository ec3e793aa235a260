"""This module names the built-in Kubernetes kinds that get special treatment."""

from gpu_lifecycle.model.objects import Kind

NAMESPACE = Kind("", "Namespace")
NODE = Kind("", "Node")
POD = Kind("", "Pod")
SERVICE = Kind("", "Service")
SERVICE_ACCOUNT = Kind("", "ServiceAccount")
SECRET = Kind("", "Secret")
CONFIG_MAP = Kind("", "ConfigMap")
ENDPOINTS = Kind("", "Endpoints")
ENDPOINT_SLICE = Kind("discovery.k8s.io", "EndpointSlice")
EVENT = Kind("", "Event")
VOLUME = Kind("", "PersistentVolume")
CLAIM = Kind("", "PersistentVolumeClaim")
RESOURCE_QUOTA = Kind("", "ResourceQuota")
LIMIT_RANGE = Kind("", "LimitRange")
PRIORITY_CLASS = Kind("scheduling.k8s.io", "PriorityClass")
DEPLOYMENT = Kind("apps", "Deployment")
STATEFUL_SET = Kind("apps", "StatefulSet")
DAEMON_SET = Kind("apps", "DaemonSet")
REPLICA_SET = Kind("apps", "ReplicaSet")
CONTROLLER_REVISION = Kind("apps", "ControllerRevision")
JOB = Kind("batch", "Job")
CRON_JOB = Kind("batch", "CronJob")
LEASE = Kind("coordination.k8s.io", "Lease")
RUNTIME_CLASS = Kind("node.k8s.io", "RuntimeClass")
CSI_DRIVER = Kind("storage.k8s.io", "CSIDriver")
STORAGE_CLASS = Kind("storage.k8s.io", "StorageClass")
ROLE = Kind("rbac.authorization.k8s.io", "Role")
ROLE_BINDING = Kind("rbac.authorization.k8s.io", "RoleBinding")
CLUSTER_ROLE = Kind("rbac.authorization.k8s.io", "ClusterRole")
CLUSTER_ROLE_BINDING = Kind("rbac.authorization.k8s.io", "ClusterRoleBinding")
CRD = Kind("apiextensions.k8s.io", "CustomResourceDefinition")
API_SERVICE = Kind("apiregistration.k8s.io", "APIService")
MUTATING_WEBHOOKS = Kind("admissionregistration.k8s.io", "MutatingWebhookConfiguration")
VALIDATING_WEBHOOKS = Kind("admissionregistration.k8s.io", "ValidatingWebhookConfiguration")
ADMISSION_POLICY = Kind("admissionregistration.k8s.io", "ValidatingAdmissionPolicy")
ADMISSION_POLICY_BINDING = Kind("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding")

CONTROLLERS = (DEPLOYMENT, STATEFUL_SET)
LONG_RUNNING = (*CONTROLLERS, DAEMON_SET)
WORKLOADS = (*LONG_RUNNING, JOB, CRON_JOB, POD)
WEBHOOKS = (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)
REGISTRATIONS = (*WEBHOOKS, API_SERVICE)
RBAC = (SERVICE_ACCOUNT, ROLE, ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING)
STORAGE = (CLAIM, VOLUME)
EVENTS = (EVENT, Kind("events.k8s.io", "Event"))

# Fields that Kubernetes refuses to update. pulumi-kubernetes knows only some of them.
IMMUTABLE_FIELDS = {
    **{kind: ["spec.selector"] for kind in (*CONTROLLERS, DAEMON_SET)},
    **{kind: ["roleRef"] for kind in (ROLE_BINDING, CLUSTER_ROLE_BINDING)},
    CSI_DRIVER: ["spec.attachRequired", "spec.volumeLifecycleModes"],
    JOB: ["spec.template"],
    RUNTIME_CLASS: ["handler"],
    SECRET: ["type"],
    STORAGE_CLASS: ["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"],
}

BUILT_IN_GROUPS = frozenset(
    f"{name}.k8s.io"
    for name in (
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    )
) | {"", "apps", "autoscaling", "batch", "policy"}


def is_built_in(kind: Kind) -> bool:
    return kind.group in BUILT_IN_GROUPS


# For a plan that has no cluster to ask.
CLUSTER_SCOPED = (
    *(NAMESPACE, NODE, VOLUME, PRIORITY_CLASS, RUNTIME_CLASS, CSI_DRIVER, STORAGE_CLASS, CRD, *REGISTRATIONS),
    *(CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ADMISSION_POLICY, ADMISSION_POLICY_BINDING),
    *(Kind("flowcontrol.apiserver.k8s.io", name) for name in ("FlowSchema", "PriorityLevelConfiguration")),
    Kind("networking.k8s.io", "IngressClass"),
    Kind("resource.k8s.io", "DeviceClass"),
)
