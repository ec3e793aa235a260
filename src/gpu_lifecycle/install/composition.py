"""Finding conflicts between the planned add-ons and what runs on the cluster now, such as two device plugins."""

from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import BUILT_IN, CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, is_terminating, namespace_of, owners_of, refs
from gpu_lifecycle.model.ownership import INSTALL_LABEL, STACK_LABEL, is_kept, owned_by
from gpu_lifecycle.model.releases import release_of
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.model.workloads import has_ended, required_node_labels
from gpu_lifecycle.plan.coherence import plugin_switch, plugins_by_resource, shortfalls
from gpu_lifecycle.plan.installs import Install, StackPlan, adopted_releases
from gpu_lifecycle.teardown.liveness import Liveness


def live_defaults(reader: Reader, stack: str, settings: StackSettings) -> dict[Ref, bool]:
    """The objects that could displace a chart's default, and whether each is the stack's."""
    return {
        Ref.of(obj): owned_by(obj, stack)
        or release_of(obj)
        in adopted_releases(name, addon, namespace_of(obj) or addon.namespace or CATALOG[name].chart.namespace)
        for name, addon in settings.addons.items()
        for default in CATALOG[name].neighbours.defaults
        for obj in reader.each(default.kind, metadata_only=True)
        if not is_terminating(obj)
    }


def composition_findings(reader: Reader, stack: str, plan: StackPlan) -> Iterator[Finding]:
    for resource, plugins in sorted(plugins_by_resource(plan.installs).items()):
        yield from _rival_plugins(reader, stack, resource, list(plugins))
    for install in plan.installs:
        yield from _dropped_labels(reader, stack, install, plan)
        yield from () if install.entry.neighbours.may_move else _moved(reader, stack, install)
    for name in plan.external:
        yield from _handed_over(reader, stack, name)
        entry = CATALOG[name]
        for controller in Liveness(reader).running_others(entry, stack)[:1] if entry.neighbours.shortfalls else ():
            yield from shortfalls(name, reader.each(kinds.CONFIG_MAP, namespace_of(controller)), plan.versions)


def _own(reader: Reader, stack: str, install: str, kind: Kind, *, metadata_only: bool = True) -> list[Obj]:
    labels = f"{STACK_LABEL}={stack},{INSTALL_LABEL}={install}"
    return [obj for obj in reader.each(kind, labels=labels, metadata_only=metadata_only) if owned_by(obj, stack)]


def _rival_plugins(reader: Reader, stack: str, resource: str, planned: Sequence[str]) -> Iterator[Finding]:
    running = [
        (name, obj)
        for name, entry in CATALOG.items()
        if (plugin := entry.neighbours.device_plugin)
        for obj in reader.each(plugin.kind)
        if resource in plugin.resources(obj)
    ]
    newcomers = [name for name in planned if not any(name == other for other, _ in running)]
    if not newcomers:
        return
    new = newcomers[0]
    if leaving := [(name, obj) for name, obj in running if name not in planned and owned_by(obj, stack)]:
        yield Finding(
            "two-step-change",
            f"{resource} would move from {leaving[0][0]}'s device plugin to {new}'s in one run",
            cause="The new plugin would start before the old one has stopped, and the nodes' capacity would flap.",
            fix="First run `up` with the old plugin off and the new one not yet on: set "
            f"{plugin_switch(leaving[0][0])} or remove that add-on, and set {plugin_switch(new)} or leave that "
            "add-on out. Then turn the new plugin on in a second `up`.",
            objects=refs(obj for _, obj in leaving),
            addon=new,
        )
        return
    theirs = [obj for name, obj in running if name not in planned]
    if not running:
        nodes = reader.each(kinds.NODE)
        theirs = [node for node in nodes if dig(node, "status", "allocatable", resource, default="0") != "0"]
    if theirs:
        yield Finding(
            "duplicate-device-plugin",
            f"Another device plugin already offers {resource}",
            cause="The kubelet alternates between two plugins for one resource, and the node's capacity flaps.",
            fix=f"Turn the other plugin off and wait until the nodes no longer offer {resource}; or set "
            f"{plugin_switch(new)}.",
            objects=refs(theirs),
            addon=new,
        )


def _moved(reader: Reader, stack: str, install: Install) -> Iterator[Finding]:
    kind = kinds.DEPLOYMENT if install.entry.controller.crd_groups else kinds.DAEMON_SET
    running = _own(reader, stack, install.name, kind)
    planned = {namespace_of(obj) for obj in kind.among(install.objects)}
    if running and planned and planned.isdisjoint(map(namespace_of, running)):
        yield Finding(
            "two-step-change",
            f"{install.name} would move from {namespace_of(running[0])} to {some(sorted(planned))}",
            cause="For a while two copies would run, and nothing would check what still depends on the old one.",
            fix=f"Keep its `namespace`. Or set `keepCrds: true` and run `up`, remove {install.name} from the stack "
            "file and run `up`, then add it again with `adopt: true`.",
            objects=refs(running),
            addon=install.name,
        )


def _handed_over(reader: Reader, stack: str, name: str) -> Iterator[Finding]:
    groups = CATALOG[name].controller.crd_groups
    own = (crd for crd in _own(reader, stack, name, kinds.CRD) if not is_kept(crd))
    if crds := [crd for crd in own if group_of(crd) in groups or name not in BUILT_IN]:
        yield Finding(
            "two-step-change",
            f"{name} is now marked as external, but this stack still owns its CRDs",
            cause="The stack would delete the CRDs when it uninstalls its own copy, and the external copy needs them.",
            fix="First set `keepCrds: true` on the add-on that installs them, and run `up`. Then make it external.",
            objects=refs(crds),
            addon=name,
        )


def _dropped_labels(reader: Reader, stack: str, install: Install, plan: StackPlan) -> Iterator[Finding]:
    lost = install.entry.neighbours.lost_labels
    live = _own(reader, stack, install.name, kinds.CONFIG_MAP, metadata_only=False) if lost else []
    if not (lost and (dropped := lost(reader, live, install.objects))):
        return
    users = {ref: used for ref, labels in _label_users(reader, stack, plan) if (used := labels & dropped)}
    if users:
        yield Finding(
            "label-in-use",
            f"The new settings of {install.name} remove node labels that are used by {count(len(users), 'object')}: "
            f"{some(sorted(set().union(*users.values())))}",
            cause="When a label is removed, DaemonSets that select it lose their pods, and other pods that need it "
            "cannot be scheduled.",
            fix="Keep the settings that produce these labels, or first change these objects to select other labels.",
            objects=tuple(sorted(users)),
            addon=install.name,
        )


def _label_users(reader: Reader, stack: str, plan: StackPlan) -> Iterator[tuple[Ref, set[str]]]:
    """The stack's own objects count as they are planned, not as they are."""
    selecting = {kind: field for entry in CATALOG.values() for kind, field in entry.neighbours.node_selectors}
    live = (
        obj
        for kind in (*kinds.WORKLOADS, *selecting)
        for obj in reader.each(kind)
        if not owned_by(obj, stack) and not (kind == kinds.POD and (owners_of(obj) or has_ended(obj)))
    )
    for obj in (*live, *plan.objects):
        if Kind.of(obj) in kinds.WORKLOADS:
            yield Ref.of(obj), required_node_labels(obj)
        elif field := selecting.get(Kind.of(obj)):
            yield Ref.of(obj), set(dig(obj, "spec", field, default={}))
