"""Other people put these things into a cluster, and no run may harm them."""

from contextlib import contextmanager

from gpu_lifecycle.model import kinds, ownership
from gpu_lifecycle.model.objects import Kind, Ref, finalizers_of, uid_of
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.fake.program import PROJECT
from tests.fake.programs import GPU, GPU_NODE, IN_USE
from tests.fake.store import PRODUCT
from tests.support import objects

TEAM = "team-a"
NAMESPACES = {
    "kueue": "kueue-system",
    "nfd": "node-feature-discovery",
    "nvidia": "gpu-operator",
    "csi-nfs": "kube-system",
}
KUEUE = kinds.DEPLOYMENT.named("kueue-controller-manager", NAMESPACES["kueue"])
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields")


def look_alikes():
    """Each shares a name, a label or an API group with something of an add-on's. The webhook is alive."""
    backend, widget = ("kueue-webhook-service", TEAM), Kind("nvidia.com", "Widget")
    labels = {ownership.STACK_LABEL: ownership.stack_id(PROJECT, "test"), ownership.INSTALL_LABEL: "kueue"}
    copied = {"labels": labels, "annotations": {ownership.IDENTITY: kinds.CLUSTER_ROLE.named(KUEUE.name).key}}
    return [
        kinds.NAMESPACE.new(TEAM),
        objects.workload(kinds.DEPLOYMENT, "policy", TEAM),
        addons.service(*backend, "policy"),
        objects.webhooks("kueue-policy", *backend),
        kinds.CLUSTER_ROLE.new(f"{KUEUE.name}-copy", metadata=copied, rules=[]),
        addons.crd(widget),
        widget.new("precious"),
    ]


def claim(addon):
    return objects.claim("data", NAMESPACES[addon])


def gpu_pod():
    return objects.pod("training", TEAM, nodeName=GPU_NODE, resources={"limits": {GPU: "1"}})


def volume():
    return objects.volume("shared", "nfs.csi.k8s.io")


def admitted_workload(job, queue="main"):
    """Kueue makes one for a Job, so only the work that it stands for speaks against deleting it."""
    metadata, status = {"ownerReferences": [owner_reference(job)]}, {"admission": {"clusterQueue": queue}}
    return objects.WORKLOAD.new("job-batch", TEAM, metadata=metadata, spec={}, status=status)


def essence(obj):
    """This leaves out what changes by itself: a status, a storage version, the renewal of a Lease."""
    if obj is None:
        return None
    skipped = ("apiVersion", "status", "spec" if obj["kind"] == kinds.LEASE.name else "")
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
    return {**{key: value for key, value in obj.items() if key not in skipped}, "metadata": metadata}


@contextmanager
def noting(fake, theirs):
    """Adds to `theirs` the Ref of all that the block creates, and of all that controllers make for it."""
    known = set(map(uid_of, fake.store.everything()))
    yield
    theirs.update(Ref.of(obj) for obj in fake.store.everything() if uid_of(obj) not in known)


def is_strip(write):
    had, has = (IN_USE in finalizers_of(obj) if obj else False for obj in (write.before, write.after))
    return write.who == PRODUCT and had and not has
