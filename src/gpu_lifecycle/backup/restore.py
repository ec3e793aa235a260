"""Bringing saved custom resources back. Nothing that exists is ever overwritten."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from gpu_lifecycle.backup.files import Backup
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Kind, Obj, Ref, is_terminating, namespace_of, owner_ref, owners_of, refs, uid_of
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.progress import announce
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.teardown.order import drain_stage

# Finalizers are left out: a controller that wants one adds it again.
_RESTORED_METADATA = ("name", "namespace", "labels", "annotations")


@dataclass(frozen=True)
class Restoration:
    """What a restore would create, what it would skip, and what stands in its way."""

    objects: list[Obj]  # In the order of creation.
    skipped: dict[Ref, str]
    findings: list[Finding]


def plan_restore(session: Session, backups: Sequence[Backup]) -> Restoration:
    """Reads only."""
    # The newest copy wins, but a teardown that was resumed saved some again while they were being deleted.
    copies = [obj for backup in sorted(backups, key=lambda backup: backup.saved_at) for obj in backup.items]
    saved = {Ref.of(obj): obj for obj in sorted(copies, key=is_terminating, reverse=True)}
    live = session.cluster.lookup(saved)
    reasons = {ref: "it exists" if ref in live else _why_not(obj) for ref, obj in saved.items()}
    wanted = [obj for ref, obj in saved.items() if not reasons[ref]]
    findings = [*_other_clusters(session, backups), *_homeless(session, wanted)]
    return Restoration(_in_order(wanted), {ref: why for ref, why in sorted(reasons.items()) if why}, findings)


def _why_not(obj: Obj) -> str:
    if stack := marking_stack(obj):
        return f"stack {stack} creates it"
    for name, entry in CATALOG.items():
        if any(
            rule.covers(obj, Footprint(install=name, namespace=namespace_of(obj)))
            for rule in entry.teardown.runtime_objects
        ):
            return f"{name} recreates it automatically"
    return "it was being deleted" if is_terminating(obj) else ""


def _other_clusters(session: Session, backups: Sequence[Backup]) -> Iterator[Finding]:
    if foreign := [backup for backup in backups if backup.cluster_uid != session.target.cluster_uid]:
        yield Finding(
            "other-cluster",
            f"{count(len(foreign), 'backup')} came from a cluster other than {session.target.connection.name}",
            cause="The UID of this cluster's kube-system namespace differs from the one recorded in "
            f"{some(backup.path.name for backup in foreign)}.",
            fix="Check that you named the right context and the right backup folder.",
        )


def _homeless(session: Session, objects: Sequence[Obj]) -> Iterator[Finding]:
    served = {
        resource.kind.api_version + resource.kind.name for v in session.cluster.rediscover().values() for resource in v
    }
    namespaces = {"", *(ref.name for ref in refs(session.cluster.each(kinds.NAMESPACE, metadata_only=True)))}
    lacks = {
        "API": [obj for obj in objects if obj["apiVersion"] + obj["kind"] not in served],
        "namespace": [obj for obj in objects if namespace_of(obj) not in namespaces],
    }
    for what, homeless in lacks.items():
        if homeless:
            yield Finding(
                "missing-dependency",
                f"The cluster lacks the {what} of {count(len(homeless), 'saved object')}",
                cause="A restore creates only custom resources. If you waive this finding, it still tries to create "
                "each object.",
                fix="First install the add-on with `up`, and create the namespaces.",
                objects=refs(homeless),
            )


def _in_order(objects: Sequence[Obj]) -> list[Obj]:
    """Owners first, and otherwise the reverse of a drain."""
    by_uid = {uid_of(obj): obj for obj in sorted(objects, key=drain_stage, reverse=True)}
    order = TopologicalSorter(
        {uid: [o["uid"] for o in owners_of(obj) if o["uid"] in by_uid] for uid, obj in by_uid.items()}
    )
    try:
        return [by_uid[uid] for uid in order.static_order()]
    except CycleError as error:
        circle = some(refs(by_uid[uid] for uid in error.args[1][1:]))
        raise ConfigError(f"In the backup, {circle} own each other. Remove one `ownerReferences` entry.") from error


def restore(session: Session, objects: Sequence[Obj]) -> dict[Ref, str]:
    """Returns what the cluster rejected, and why. One rejection does not stop the rest."""
    rejected = {}
    for obj in objects:
        metadata = {key: value for key, value in obj["metadata"].items() if key in _RESTORED_METADATA}
        metadata["ownerReferences"], lost = _relinked_owners(session, obj)
        resource = session.cluster.resource(Kind.of(obj))
        if resource is None or resource.kind.version != Kind.of(obj).version:
            rejected[Ref.of(obj)] = f"the cluster does not serve {obj['kind']} as {obj['apiVersion']}"
            continue
        try:
            session.cluster.create({**{k: v for k, v in obj.items() if k != "status"}, "metadata": metadata})
        except ApiError as error:
            if not error.is_taken_name:  # Else its owner's controller was quicker.
                rejected[Ref.of(obj)] = str(error)
        else:
            announce("restore", obj, f"without its owner {some(lost)}, which is gone" if lost else "from the backup")
    return rejected


def _relinked_owners(session: Session, obj: Obj) -> tuple[list[Obj], list[Ref]]:
    """With a stale UID in a reference, Kubernetes would delete the object again at once."""
    relinked, lost = [], []
    for owner in owners_of(obj):
        if live := session.cluster.get(owner_ref(obj, owner), metadata_only=True):
            relinked.append({**owner, "uid": uid_of(live)})
        else:
            lost.append(owner_ref(obj, owner))
    return relinked, lost
