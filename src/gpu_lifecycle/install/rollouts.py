"""Making way for a new version, where Pulumi would delete the old objects too late or not at all."""

from collections.abc import Collection

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import Obj, Ref, dig
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, install_of, owned_by
from gpu_lifecycle.model.workloads import selector_of
from gpu_lifecycle.teardown.controllers import await_pods_gone, reap_registrations
from gpu_lifecycle.teardown.delete import reap
from gpu_lifecycle.teardown.safety import permit_own


def reap_dropped_registrations(session: Session, install: str, wanted: Collection[str]) -> None:
    """Pulumi deletes last, so they would call the new version while it is being created."""
    listed = (obj for kind in kinds.REGISTRATIONS for obj in session.cluster.each(kind, metadata_only=True))
    dropped = [obj for obj in listed if install_of(obj) == install and Ref.of(obj).key not in wanted]
    reap(session.cluster, permit_own(session.stack, dropped, "the new version no longer has it"))


def missing_webhooks(session: Session, planned: Collection[Obj]) -> list[Obj]:
    return [obj for obj in planned if not session.cluster.get(Ref.of(obj), metadata_only=True)]


def register_idle(session: Session, configuration: Obj) -> None:
    """Create a webhook configuration that has no rules yet. With no digest, a later step applies the whole one."""
    metadata = configuration["metadata"]
    annotations = {key: value for key, value in metadata["annotations"].items() if key != CONTENT_DIGEST}
    session.cluster.apply({**configuration, "metadata": {**metadata, "annotations": annotations}})


def make_way(session: Session, footprint: Footprint, recreating: Collection[str], timeout: float) -> None:
    """Pulumi knows no old selector of an adopted workload, so it would not replace it."""
    live = {key: session.cluster.get(Ref.from_key(key)) for key in footprint.selectors}
    own = {key: obj for key, obj in live.items() if obj and owned_by(obj, session.stack)}
    if outgrown := {key: obj for key, obj in own.items() if selector_of(obj) != footprint.selectors[key]}:
        reap_registrations(session, footprint, "its backend is being replaced")
        reap(
            session.cluster,
            permit_own(session.stack, outgrown.values(), "its selector is immutable and changes, so it is recreated"),
        )
        await_pods_gone(session, {key: selector_of(obj) for key, obj in outgrown.items()}, timeout)
    for key in own.keys() - outgrown.keys():
        # The server's default for it has no owner, so no apply would take it away.
        if key in recreating and dig(own[key], "spec", "strategy", "rollingUpdate"):
            session.cluster.patch(own[key], {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}})
