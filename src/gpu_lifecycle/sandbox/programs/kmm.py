"""These programs stand in for Kernel Module Management. Its worker pods succeed, but load no kernel module."""

from collections.abc import Sequence

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    dig,
    has_labels,
    holds,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
)
from gpu_lifecycle.sandbox.nodes import boot_id, kernel_of
from gpu_lifecycle.sandbox.programs.base import Leader
from gpu_lifecycle.sandbox.programs.daemons import container
from gpu_lifecycle.sandbox.programs.serving import ServingProgram

MODULE, NODE_CONFIG = (Kind("kmm.sigs.x-k8s.io", name, "v1beta1") for name in ("Module", "NodeModulesConfig"))
KERNEL_VARIABLE = "${KERNEL_FULL_VERSION}"
_PREFIX = "kmm.node.kubernetes.io/"


def ready_label(module: Obj) -> str:
    return f"{_PREFIX}{namespace_of(module)}.{name_of(module)}.ready"


def version_label(module: Obj, part: str = "module") -> str:
    """Name the label that picks a node's version. KMM follows it with one for `worker-pod` and `device-plugin`."""
    return f"{'' if part == 'module' else 'beta.'}{_PREFIX}version-{part}.{namespace_of(module)}.{name_of(module)}"


def image_for(module: Obj, node: Obj) -> str:
    loader = module["spec"]["moduleLoader"]["container"]
    image = loader["kernelMappings"][0].get("containerImage") or loader.get("containerImage", "")
    return str(image).replace(KERNEL_VARIABLE, kernel_of(node))


def recorded_image(record: Obj | None, section: str, module: Obj) -> str:
    """Return the image that a NodeModulesConfig wants (`spec`) or has loaded (`status`), or ""."""
    return str(dig(_entry(record, section, module), "config", "containerImage", default=""))


def _is_about(entry: Obj, module: Obj) -> bool:
    return (entry["namespace"], entry["name"]) == (namespace_of(module), name_of(module))


def _entry(record: Obj | None, section: str, module: Obj) -> Obj:
    return next((each for each in dig(record, section, "modules", default=[]) if _is_about(each, module)), {})


def _new_entry(module: Obj, node: Obj, image: str) -> Obj:
    config = {"containerImage": image, "imagePullPolicy": "IfNotPresent", "insecurePull": False}
    names = {"name": name_of(module), "namespace": namespace_of(module), "serviceAccountName": "default"}
    modprobe = module["spec"]["moduleLoader"]["container"]["modprobe"]
    return {**names, "config": {**config, "kernelVersion": kernel_of(node), "modprobe": modprobe}}


class Controller(Leader):
    """The controller loads each Module on its nodes through worker pods, and holds it until it is unloaded."""

    manager = "manager"
    lease = "kmm.sigs.x-k8s.io"

    def reconcile(self) -> None:
        modules = self.world.all(MODULE)
        in_use = {namespace_of(module) for module in modules if not is_terminating(module)}
        for namespace in self.world.all(kinds.NAMESPACE):
            self.label(namespace, {"kmm.node.k8s.io/contains-modules": "" if name_of(namespace) in in_use else None})
        for module in modules:
            nodes = self.world.all(kinds.NODE)
            involved = [self._reconcile_node(module, node) for node in nodes]
            module = self.guard(module, f"{_PREFIX}module-finalizer", in_use=any(involved))
            if not is_terminating(module):
                self._count(module, nodes)

    def _reconcile_node(self, module: Obj, node: Obj) -> bool:
        """Take the next step on one node, and tell whether the Module still has anything there."""
        record = self.world.get(NODE_CONFIG.named(name_of(node)))
        loaded = recorded_image(record, "status", module)
        node = (
            self.label(node, {ready_label(module): "" if loaded else None}) if not self._worker(module, node) else node
        )
        node = self._follow_version(module, node, is_loaded=bool(loaded) or ready_label(module) in labels_of(node))
        wanted = self._wanted_image(module, node, recorded_image(record, "spec", module))
        if record is None:
            if wanted:
                self.ensure(NODE_CONFIG.new(name_of(node), spec={"modules": [_new_entry(module, node, wanted)]}), node)
            return bool(wanted)
        if wanted != recorded_image(record, "spec", module):
            record = self._record(record, "spec", module, wanted and _new_entry(module, node, wanted))
        if worker := self._worker(module, node):
            self._collect(worker, record, module, node)
        elif loaded and loaded != wanted:
            self._start_worker(record, module, ["unload", loaded])
        elif wanted and holds(node, "Ready") and _entry(record, "status", module).get("bootId") != boot_id(node):
            self._start_worker(record, module, ["load", wanted])
        return bool(wanted or loaded or worker or ready_label(module) in labels_of(node))

    def _follow_version(self, module: Obj, node: Obj, *, is_loaded: bool) -> Obj:
        """Take the old version's labels off, and put the new one's on once the old module is unloaded."""
        version = labels_of(node).get(version_label(module))
        worker, plugin = version_label(module, "worker-pod"), version_label(module, "device-plugin")
        for label in (plugin, worker):
            if labels_of(node).get(label, version) != version:
                node = self.label(node, {label: None})
        if version and (worker in labels_of(node) or not is_loaded):
            for label in (worker, plugin):
                node = self.label(node, {label: version})
        return node

    def _wanted_image(self, module: Obj, node: Obj, present: str) -> str:
        if is_terminating(module) or not has_labels(node, module["spec"]["selector"]):
            return ""
        version = dig(module, "spec", "moduleLoader", "container", "version")
        chosen = labels_of(node).get(version_label(module, "worker-pod"))
        if not version or chosen == version:
            return image_for(module, node)
        return present if chosen else ""  # A node that is labelled for another version keeps what it has.

    def _record(self, record: Obj, section: str, module: Obj, entry: Obj | str) -> Obj:
        others = [each for each in dig(record, section, "modules", default=[]) if not _is_about(each, module)]
        listed = [*others, entry] if entry else others
        return self.update(record, {section: {"modules": listed or None}}, "status" if section == "status" else "")

    def _worker(self, module: Obj, node: Obj) -> Obj | None:
        return self.world.get(_worker_ref(module, node))

    def _start_worker(self, record: Obj, module: Obj, arguments: list[str]) -> None:
        ref = _worker_ref(module, record)
        spec = {
            "nodeName": name_of(record),
            "restartPolicy": "OnFailure",
            "containers": [container("kmm-worker", args=arguments)],
        }
        metadata = {"finalizers": [f"{_PREFIX}nodemodulesconfig-reconciler"]}
        self.ensure(kinds.POD.new(ref.name, ref.namespace, metadata=metadata, spec=spec), record)

    def _collect(self, worker: Obj, record: Obj, module: Obj, node: Obj) -> None:
        """Record what a worker has done, and then let it go."""
        if dig(worker, "status", "phase") == "Succeeded":
            action, image = worker["spec"]["containers"][0]["args"]
            entry = {**_new_entry(module, node, image), "bootId": boot_id(node)}
            self._record(record, "status", module, entry if action == "load" else "")
        elif not is_terminating(worker):
            return
        self.world.cluster.delete(self.update(worker, {"metadata": {"finalizers": None}}))

    def _count(self, module: Obj, nodes: Sequence[Obj]) -> None:
        records = [self.world.get(NODE_CONFIG.named(name_of(node))) for node in nodes]
        images = [[recorded_image(each, section, module) for section in ("spec", "status")] for each in records]
        counts = {
            "nodesMatchingSelectorNumber": sum(has_labels(node, module["spec"]["selector"]) for node in nodes),
            "desiredNumber": sum(bool(wanted) for wanted, _ in images),
            "availableNumber": sum(bool(wanted) and wanted == loaded for wanted, loaded in images),
        }
        self.update(module, {"status": {"moduleLoader": {key: n or None for key, n in counts.items()}}}, "status")


def _worker_ref(module: Obj, node: Obj) -> Ref:
    return kinds.POD.named(f"kmm-worker-{name_of(node)}-{name_of(module)}", namespace_of(module))


class Webhook(ServingProgram):
    """The webhook denies each request about a namespace, as the real one does for one that holds a Module."""

    def objection(self, request: Obj) -> str:
        return "this namespace holds a Module" if request["kind"]["kind"] == kinds.NAMESPACE.name else ""
