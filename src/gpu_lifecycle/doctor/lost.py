"""What belongs to a stack whose state is lost. Its markers prove that, so nothing has to be inferred."""

from gpu_lifecycle.catalog import BUILT_IN
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.doctor.unmanaged import UnmanagedInstall, in_stopping_order
from gpu_lifecycle.install import lease
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Ref, annotations_of, uid_of
from gpu_lifecycle.model.ownership import STACK_LABEL, install_of
from gpu_lifecycle.model.text import suggest
from gpu_lifecycle.teardown.inventory import take_inventory

_READ_WHOLE = (*kinds.WORKLOADS, kinds.SERVICE, *kinds.REGISTRATIONS)


def install_of_lost_stack(session: Session) -> UnmanagedInstall:
    """The session's stack is the lost one. Its Lease is its record, which goes last."""
    cluster = session.cluster
    inventory = take_inventory(cluster, session.stack, [kind.key for kind in cluster.stored_kinds()])
    objects = [(cluster.get(Ref.of(obj)) if Kind.of(obj) in _READ_WHOLE else None) or obj for obj in inventory.objects]
    records = list(filter(None, [cluster.get(lease.lease_of(session.stack))]))
    if not objects and not records:
        others = {annotations_of(each).get(STACK_LABEL, "") for each in cluster.each(kinds.LEASE, "kube-system")} - {""}
        hint = suggest(session.stack, others) if others else "Pass the value of the label gpu-lifecycle/stack."
        raise ConfigError(f"--lost-stack: no object on this cluster belongs to the stack '{session.stack}'. {hint}")
    owners = {uid_of(obj): install_of(obj) for obj in objects}
    # The order of a stack's own charts was in its state. It still shows in when their workloads were made.
    running = (obj for obj in objects if Kind.of(obj) in kinds.LONG_RUNNING and install_of(obj) not in BUILT_IN)
    started = dict(sorted(((install_of(obj), obj["metadata"]["creationTimestamp"]) for obj in running), reverse=True))
    installs = in_stopping_order(owners.values(), started)
    return UnmanagedInstall("", objects, owners, installs, records, [], is_total=True)
