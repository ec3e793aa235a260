"""These programs stand in for Kernel Module Management. No kernel module is ever loaded."""

from gpu_lifecycle.catalog import kmm
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, has_labels, is_terminating, labels_of, name_of, namespace_of
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.serving import ServingProgram


def ready_label(module: Obj) -> str:
    return f"{kmm.PREFIX}{namespace_of(module)}.{name_of(module)}.ready"


class Controller(Program):
    """The controller labels each Module's nodes and namespace, and holds its finalizer."""

    manager = "kmm"

    def step(self) -> None:
        self.hold_lease(kmm.GROUP)
        modules, nodes = self.world.all(kmm.MODULE), self.world.all(kinds.NODE)
        for module in modules:
            label = ready_label(module)
            for node in nodes:
                is_loaded = has_labels(node, module["spec"]["selector"]) and not is_terminating(module)
                self.label(node, {label: "" if is_loaded else None})
                if is_loaded:
                    self.ensure(kmm.NODE_CONFIG.new(name_of(node), spec={}))
            self.guard(module, kmm.MODULE_FINALIZER, in_use=any(label in labels_of(node) for node in nodes))
        for namespace in self.world.all(kinds.NAMESPACE):
            has_modules = name_of(namespace) in map(namespace_of, modules)
            self.label(namespace, {kmm.CONTAINS_MODULES: "" if has_modules else None})


class Webhook(ServingProgram):
    """The webhook denies each request about a namespace, as the real one does for one that holds a Module."""

    def objection(self, request: Obj) -> str:
        return "this namespace holds a Module" if request["kind"]["kind"] == kinds.NAMESPACE.name else ""
