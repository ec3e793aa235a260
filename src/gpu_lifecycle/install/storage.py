"""Moving a CRD's objects to its storage version, so that the older versions can be dropped."""

import base64
import hashlib

from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.discovery import read
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model.crds import may_hold_old_versions, stored_kind
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of, refs, uid_of
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.text import count, some


def store_as(session: Session, crd: Obj, version: str, timeout: float) -> None:
    versions = [{**each, "storage": each["name"] == version} for each in crd["spec"]["versions"]]
    migrate(session, session.cluster.patch(crd, {"spec": {"versions": versions}}) or crd, timeout)


def migrate(session: Session, crd: Obj, timeout: float) -> None:
    cluster, kind = session.cluster, stored_kind(crd)
    wait_until(f"{name_of(crd)} to store {kind.version}", lambda: _still_old(session, kind), timeout)
    objects = cluster.contents(crd, metadata_only=True)
    try:
        # A write that changes nothing is still stored, if its encoding differs.
        rewritten = {uid_of(obj) for obj in concurrently(lambda obj: cluster.patch(obj, {}), objects) if obj}
    except ApiError as error:
        raise ClusterError(f"Could not rewrite a {kind.name} as {kind.version}: {error}") from error
    missed = set(map(uid_of, objects)) - rewritten
    if missed and (left := refs(obj for obj in cluster.contents(crd, metadata_only=True) if uid_of(obj) in missed)):
        raise ClusterError(
            f"Could not rewrite {some(left)} as {kind.version}: the API server answered that it was not found."
        )
    cluster.patch(crd, {"status": {"storedVersions": [kind.version]}}, subresource="status")
    announce("migrate", crd, f"{count(len(rewritten), 'object')} now stored as {kind.version} only")


def _still_old(session: Session, kind: Kind) -> str | None:
    expected = base64.b64encode(hashlib.sha256(f"{kind.api_version}/{kind.name}".encode()).digest()[:8]).decode()
    listed = read(session.cluster.transport, f"/apis/{kind.api_version}")["resources"]
    is_current = any(each["kind"] == kind.name and each.get("storageVersionHash") == expected for each in listed)
    return None if is_current else "the API server has not switched yet"


def trim_stored_versions(session: Session, crd: Obj, install: str, timeout: float) -> None:
    """Once the new controller converts. The upgrade itself has worked, so a failure only warns."""
    try:
        if may_hold_old_versions(crd):
            migrate(session, crd, timeout)
    except ClusterError as error:
        summary = f"Objects of {name_of(crd)} may still be stored in an older version"
        fix = "Fix that cause. The storage version migration runs again with the next `up` that changes something."
        session.judge(
            [Finding("storage-not-migrated", summary, str(error), fix, (Ref.of(crd),), install, Severity.WARNING)]
        )
