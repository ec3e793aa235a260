"""Moving objects between Helm and a stack. Only their metadata changes, so nothing restarts."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial

from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.helm_records import RETIRED, is_left_by, records_of, revision_of
from gpu_lifecycle.model import kinds, managed, ownership, releases
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.releases import Release

_SECONDS = 60


def rewrite_metadata(session: Session, ref: Ref, changes: Callable[[Obj], Obj], manager: str) -> None:
    """`managedFields` are replaced whole, so the write holds only for the object as it was read."""

    def changed_meanwhile() -> str | None:
        live = session.cluster.get(ref.at_any_version(), metadata_only=True)
        is_done = not live or session.cluster.patch(live, {"metadata": changes(live)}, unchanged=True, manager=manager)
        return None if is_done else "something else keeps writing it"

    wait_until(f"the ownership of {ref} to be transferred", changed_meanwhile, _SECONDS)


def _from_helm(live: Obj) -> list[Obj]:
    return managed.with_manager_renamed(live, managed.HELM_MANAGER.__eq__, ownership.FIELD_MANAGER)


def fold_helms_fields(session: Session, ref: Ref) -> None:
    rewrite_metadata(session, ref, lambda live: {"managedFields": _from_helm(live)}, ownership.FIELD_MANAGER)


def adoptable(session: Session, wanted: Sequence[Release], keys: Iterable[str]) -> list[Obj]:
    live = session.cluster.lookup(map(Ref.from_key, keys)).values() if wanted else ()
    return [obj for obj in live if is_left_by(session.cluster, obj, wanted) and not ownership.deployer_of(obj)]


def _retire(session: Session, release: Release) -> str | None:
    """Several installs can come from one release, and each of them tries."""
    records = records_of(session.cluster, release)
    for record in records:
        if session.cluster.patch(record, {"metadata": {"labels": {"owner": RETIRED}}}, unchanged=True):
            announce("retire", record, "Helm no longer sees it")
    return "Helm still has a record of it" if records else None


def adopt(session: Session, install: str, wanted: Sequence[Release], keys: Iterable[str]) -> None:
    """The records go first: while Helm finds one, `helm uninstall` deletes all that it names."""
    objects = adoptable(session, wanted, keys)
    # A release that gives nothing to the stack, as one that serves an external add-on, stays Helm's.
    for release in sorted(set(wanted).intersection(map(releases.release_of, objects))):
        wait_until(f"{release} to be removed from Helm's records", partial(_retire, session, release), _SECONDS)

    def take(obj: Obj) -> None:
        markers = ownership.marked({**obj, "metadata": {**Ref.of(obj).to_json()}}, session.stack, install)["metadata"]
        annotations = markers["annotations"] | dict.fromkeys((ownership.HELM_RELEASE, ownership.HELM_NAMESPACE))
        changes = {"labels": markers["labels"], "annotations": annotations}
        rewrite_metadata(
            session, Ref.of(obj), lambda live: {**changes, "managedFields": _from_helm(live)}, ownership.FIELD_MANAGER
        )
        announce("adopt", obj, f"from {releases.release_of(obj) or wanted[0]}")

    concurrently(take, objects)


def hand_over(session: Session, obj: Obj, release: Release | None) -> None:
    """To a release, or with None to nobody."""

    def changes(live: Obj) -> Obj:
        own = [key for key in annotations_of(live) if key.startswith(("gpu-lifecycle/", "pulumi.com/"))]
        labels: Obj = dict.fromkeys((ownership.STACK_LABEL, ownership.INSTALL_LABEL))
        annotations: Obj = dict.fromkeys(own)
        if release:
            labels["app.kubernetes.io/managed-by"] = "Helm"
            annotations |= {ownership.HELM_RELEASE: release.name, ownership.HELM_NAMESPACE: release.namespace}
        fields = managed.with_manager_renamed(live, managed.is_ours, managed.HELM_MANAGER)
        return {"labels": labels, "annotations": annotations, "managedFields": fields}

    rewrite_metadata(session, Ref.of(obj), changes, managed.HELM_MANAGER)
    announce("hand", obj, f"to {release}" if release else "to no owner, because no Helm release includes it")


def write_record(session: Session, release: Release, content: Obj) -> None:
    """`content` has the chart, the values and the manifest. Retired records stay retired."""
    if records_of(session.cluster, release):
        return
    revision = max(map(revision_of, records_of(session.cluster, release, RETIRED)), default=0) + 1
    now = datetime.now(UTC).isoformat()
    info = {"first_deployed": now, "last_deployed": now, "status": "deployed", "description": "Handed back to Helm"}
    whole = {**content, "name": release.name, "namespace": release.namespace, "version": revision, "info": info}
    labels = {"name": release.name, "owner": "helm", "status": "deployed", "version": str(revision)}
    name = f"sh.helm.release.v1.{release.name}.v{revision}"
    record = kinds.SECRET.new(name, release.namespace, metadata={"labels": labels}, type="helm.sh/release.v1")
    session.cluster.create({**record, "data": {"release": releases.encode(record, {**whole, "apply_method": "ssa"})}})
    announce("create", record, f"revision {revision} of {release}")
