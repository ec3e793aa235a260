"""These programs stand in for GPUStack's worker and device manager."""

import time

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, is_terminating, labels_of, name_of, namespace_of
from gpu_lifecycle.model.workloads import containers
from gpu_lifecycle.sandbox.nodes import hardware_of
from gpu_lifecycle.sandbox.programs import kueue, nfd
from gpu_lifecycle.sandbox.programs.base import DevicePlugin
from gpu_lifecycle.sandbox.programs.nfd import node_feature
from gpu_lifecycle.sandbox.programs.serving import ServingProgram, authority_bundle
from gpu_lifecycle.sandbox.world import World

_GROUP = "worker.gpustack.ai"
_INSTANCE, _INSTANCE_TYPE, _DEVICES = (Kind(_GROUP, name, "") for name in ("Instance", "InstanceType", "Devices"))
_API_SERVICES = ("v1.gpustack.ai", f"v1.{_GROUP}")
_WEBHOOKS = (
    kinds.MUTATING_WEBHOOKS.named("gpustack-worker-mutation"),
    kinds.VALIDATING_WEBHOOKS.named("gpustack-worker-validation"),
)
_INSTALL_LEASE = f"applications.{_GROUP}"
_CONTROLLED = "gpustack.ai/controlled"
_PART_OF_LABEL = "app.kubernetes.io/part-of"
_PLURALS = {_INSTANCE: "instances", _INSTANCE_TYPE: "instancetypes", _DEVICES: "devices"}
_PART_OF = {_PART_OF_LABEL: "gpustack-operator"}
_CHECK, _TOPOLOGY = "gpustack-node-devices", "gpustack-fnv64-87bf574bea2a4f23"
_MANAGED = "gpustack.ai/managed"


def fnv64(text: str) -> str:
    digest = 0xCBF29CE484222325
    for byte in text.encode():
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return f"gpustack-fnv64-{digest:016x}"


def _crd(kind: Kind, plural: str) -> Obj:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "names": {"kind": kind.name, "plural": plural},
        "scope": "Namespaced" if kind == _INSTANCE else "Cluster",
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    return kinds.CRD.new(f"{plural}.{kind.group}", spec=spec)


def _api_service(name: str, service: Ref) -> Obj:
    version, _, group = name.partition(".")
    spec = {"group": group, "version": version, "groupPriorityMinimum": 2000, "versionPriority": 200}
    backend = {"service": {"name": service.name, "namespace": service.namespace}, "insecureSkipTLSVerify": True}
    return kinds.API_SERVICE.new(name, spec={**spec, **backend})


def _webhooks(configuration: Ref, service: Ref, authority: str) -> Obj:
    def hook(name: str, group: str, version: str, resources: list[str], operations: list[str]) -> Obj:
        return {
            "name": f"{name}.{_GROUP}",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"name": service.name, "namespace": service.namespace}, "caBundle": authority},
            "rules": [
                {"apiGroups": [group], "apiVersions": [version], "resources": resources, "operations": operations}
            ],
        }

    queued = {"objectSelector": {"matchExpressions": [{"key": f"{kueue.GROUP}/queue-name", "operator": "Exists"}]}}
    hooks = [
        hook("own", _GROUP, "v1alpha1", ["instances", "instancetypes"], ["CREATE", "UPDATE"]),
        hook("pods", "", "v1", ["pods"], ["CREATE"]) | queued,
    ]
    return configuration.kind.new(configuration.name, webhooks=hooks)


def _typed(kind: Kind, name: str, resource_type: str, spec: Obj) -> Obj:
    return kind.new(name, metadata={"labels": {"resource.gpustack.ai/type": resource_type}}, spec=spec)


def _pool_of(node: Obj) -> str:
    return f"gpustack--{hardware_of(node).product.lower().replace('_', '-') or 'generic'}-linux-amd64"


class Worker(ServingProgram):
    """The worker registers CRDs, APIServices and webhooks, builds Kueue's queues, and holds finalizers."""

    manager = "gpustack-operator"

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        variables = {each["name"]: each.get("value") for each in containers(pod)[0].get("env", [])}
        self._ensure_seconds = float(variables.get("ENSURE_SECONDS") or 30)
        self._ensured_at = 0.0
        self._has_booted = False
        self._registered: set[Ref] = set()

    def is_ready(self) -> bool:
        return self._has_booted

    def is_crashing(self) -> bool:
        """Crash while another pod holds the install Lease."""
        lease = self.world.get(kinds.LEASE.named(_INSTALL_LEASE, self.namespace))
        holder = dig(lease, "spec", "holderIdentity", default=name_of(self.pod))
        return holder != name_of(self.pod) and bool(self.world.get(kinds.POD.named(holder, self.namespace)))

    def api_resources(self, group_version: str) -> list[Obj]:
        """List the aggregated API, which has the same kinds again at a version that discovery prefers."""
        view = {
            "name": "instancetypes",
            "singularName": "",
            "kind": "InstanceType",
            "namespaced": False,
            "verbs": ["get"],
        }
        return [view] if group_version == f"{_GROUP}/v1" else []

    def step(self) -> None:
        if not self._has_booted:
            self._has_booted = not self.is_crashing() and self._boot()
            return
        if time.monotonic() - self._ensured_at > self._ensure_seconds:
            self._register()
        self.hold_lease(_GROUP)
        self._finalize()
        self._describe_nodes()
        self._build_queues()

    def _register(self) -> None:
        """Create the CRDs and APIServices that are missing. Those that exist are never corrected."""
        self._registered = self.services or self._registered  # Even once its Service is gone.
        apis = [_api_service(name, service) for name in _API_SERVICES for service in self._registered]
        for obj in (*(_crd(kind, plural) for kind, plural in _PLURALS.items()), *apis):
            if not self.world.get(Ref.of(obj)):
                self.ensure(obj)
        self._ensured_at = time.monotonic()

    def _boot(self) -> bool:
        """Register the APIs and webhooks, which comes before the port opens, and tell whether that is done."""
        self._register()
        for service in self.services:
            for configuration in _WEBHOOKS:
                self.ensure(_webhooks(configuration, service, authority_bundle(self.world)))
        self.hold_lease(_INSTALL_LEASE)
        for name in ("gpustack-settings", "gpustack-cert-0123456789abcdef"):
            self.ensure(kinds.SECRET.new(name, self.namespace))
        if not self.services or not all(map(self.world.serves, (*_PLURALS, nfd.RULE, kueue.ADMISSION_CHECK))):
            return False
        self.ensure(nfd.RULE.new("gpustack-cpu-info", metadata={"labels": _PART_OF}, spec={"rules": []}))
        return True

    def _finalize(self) -> None:
        for instance in self.world.all(_INSTANCE):
            spec = {"containers": [{"name": "main", "image": "stand-in/instance"}]}
            pod = kinds.POD.new(name_of(instance), namespace_of(instance), spec=spec)
            if not is_terminating(instance) and not self.world.get(Ref.of(pod)):
                self.ensure(pod, instance)
            self.guard(instance, _CONTROLLED, in_use=is_terminating(instance) and self.remove(Ref.of(pod)))
        for pool in self.world.all(_INSTANCE_TYPE):
            has_queue = is_terminating(pool) and self.remove(kueue.CLUSTER_QUEUE.named(name_of(pool)))
            self.guard(pool, _CONTROLLED, in_use=has_queue)

    def _describe_nodes(self) -> None:
        for node in self.world.all(kinds.NODE):
            feature = node_feature(
                f"{name_of(node)}-gpustack-worker", self.namespace, name_of(node), {_MANAGED: "true"}
            )
            feature["metadata"]["labels"][_PART_OF_LABEL] = "gpustack-operator-worker"
            self.ensure(feature, node)
            self.label(node, {"topology.gpustack.ai/profile": _TOPOLOGY})
            if node["status"]["allocatable"].get("nvidia.com/gpu", "0") != "0":
                self.update(node, {"status": {"capacity": {"nvidia.com/gpu.sliced.units": "12800k"}}}, "status")

    def _build_queues(self) -> None:
        check = kueue.ADMISSION_CHECK.new(_CHECK, metadata={"labels": _PART_OF}, spec={"controllerName": _GROUP})
        if live := self.ensure(check):
            self.report(live, {"Active": (True, "Active")})
        self.ensure(
            _typed(kueue.TOPOLOGY, _TOPOLOGY, "topology", {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]})
        )
        flavor = {"nodeLabels": {_MANAGED: "true"}, "topologyName": _TOPOLOGY}
        for name in sorted({_pool_of(node) for node in self.world.all(kinds.NODE) if _MANAGED in labels_of(node)}):
            self.ensure(_typed(kueue.FLAVOR, name, "nodes", flavor))
            self.ensure(
                _INSTANCE_TYPE.new(name, metadata={"labels": {"schedule.gpustack.ai/derived-from-node": "true"}})
            )
        for pool in self.world.all(_INSTANCE_TYPE):
            if not is_terminating(pool):
                self._build_queue(name_of(pool))

    def _build_queue(self, name: str) -> None:
        quota = {"name": name, "resources": [{"name": "cpu", "nominalQuota": "64"}]}
        spec = {
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [quota]}],
            "admissionChecksStrategy": {"admissionChecks": [{"name": _CHECK}]},
        }
        queue = self.ensure(_typed(kueue.CLUSTER_QUEUE, name, "instancetypes", spec))
        for namespace in self.world.all(kinds.NAMESPACE) if queue and not is_terminating(queue) else ():
            if name_of(namespace) not in (self.namespace, "kube-system") and not is_terminating(namespace):
                metadata = {"annotations": {"schedule.gpustack.ai/queue": name}}
                mirror = kueue.LOCAL_QUEUE.new(
                    fnv64(name), name_of(namespace), metadata=metadata, spec={"clusterQueue": name}
                )
                self.ensure(mirror, queue)


class DeviceManager(DevicePlugin):
    """The device manager advertises one manufacturer's GPUs, and publishes them as a NodeFeature and Devices."""

    manager = "gpustack-operator"

    def __init__(self, world: World, pod: Obj) -> None:
        super().__init__(world, pod)
        self.resource = f"{labels_of(pod).get('gpustack.ai/manufacturer')}.com/gpu"

    def step(self) -> None:
        super().step()
        labels = {"acceleratable.feature.gpustack.ai/product": hardware_of(self.node).product}
        feature = node_feature(f"{self.node_name}-gpustack-device-manager", self.namespace, self.node_name, labels)
        feature["metadata"]["labels"][_PART_OF_LABEL] = "gpustack-operator-device-manager"
        self.ensure(feature)
        if self.world.serves(_DEVICES):
            self.ensure(_DEVICES.new(self.node_name))
