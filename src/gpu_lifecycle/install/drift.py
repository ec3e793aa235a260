"""Finding the objects that others have edited while the stack file stayed the same, and restoring them.

Every run looks for drift, but restores it only if a refresh has seen it. The program cannot read Pulumi's state, so it
prepares for both cases, and Preflight chooses.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.adoption import rewrite_metadata
from gpu_lifecycle.install.namespaces import is_current
from gpu_lifecycle.install.transitions import Pair, Transition, readable_metadata, whole_live
from gpu_lifecycle.model import kinds, managed
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.managed import FieldPath
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, is_terminating, uid_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, FIELD_MANAGER, STACK_LABEL, marked, owned_by
from gpu_lifecycle.model.packing import digest, unpack
from gpu_lifecycle.model.progress import announce, say
from gpu_lifecycle.model.secret_values import SecretValue
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.installs import is_plain
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.review.drift import Edit, is_tool, may_have_drifted, others_paths, restorable_edits

REFRESHED = "refreshed"
_MOST_EDITS_SHOWN = 25
_LONGEST_EDIT = 300


@dataclass(frozen=True)
class EditedObject:
    """One of the stack's objects that has drifted."""

    planned: Obj
    live: Obj
    install: str
    edits: Sequence[Edit]

    @property
    def ref(self) -> Ref:
        return Ref.of(self.planned)

    @property
    def as_change(self) -> Pair:
        """The restoration as an ordinary update, which the gates can judge."""
        fields = [edit.keys for edit in self.edits]
        if is_plain(self.ref.kind):  # pulumi-kubernetes drops kubectl's annotation, and so restarts the pods.
            fields.append(tuple(f"f:{step}" for step in managed.RESTARTED))
        metadata = {**self.live["metadata"], "managedFields": managed.with_fields_taken(self.live, fields)}
        return Pair(self.planned, {**self.live, "metadata": metadata}, changes=True)

    @property
    def field_markers(self) -> list[str]:
        """Mark the changed fields that pulumi-kubernetes restores on its own, once a refresh has seen them."""
        changed = [managed.path_of(edit.keys) for edit in self.edits if edit.managers and not edit.is_addition]
        paths = (path for path in others_paths(self.live) if any(path[: len(each)] == each for each in changed))
        return _field_markers(self.live, paths) if is_plain(self.ref.kind) else []


def edited_objects(
    cluster: Cluster, stack: str, namespaces: Sequence[Obj], transitions: Sequence[Transition], secrets: Secrets
) -> list[EditedObject]:
    """An object that the stack file changes too is left out. Its edits are a `live-edits` finding."""
    live = cluster.lookup(map(Ref.of, namespaces))
    settled = [
        *((obj, found, "") for obj in namespaces if (found := live.get(Ref.of(obj))) and is_current(obj, found)),
        *((p.planned, p.live, each.install.name) for each in transitions for p in each.pairs if not p.changes),
    ]
    suspects = [
        (planned, install)
        for planned, found, install in settled
        if owned_by(found, stack) and may_have_drifted(marked(planned, stack, install), found)
    ]

    def examine(suspect: tuple[Obj, str]) -> EditedObject | None:
        planned, install = suspect
        whole = whole_live(cluster, planned)
        edits = whole and restorable_edits(marked(secrets.seal(planned, SecretValue), stack, install), whole)
        return EditedObject(planned, whole, install, edits) if whole and edits else None

    return list(filter(None, concurrently(examine, suspects)))


def with_restorations(transitions: Sequence[Transition], edited: Sequence[EditedObject]) -> list[Transition]:
    changes = {each.ref: each.as_change for each in edited}
    return [replace(each, pairs=[changes.get(Ref.of(p.planned), p) for p in each.pairs]) for each in transitions]


def drift_findings(edited: Sequence[EditedObject], secrets: Secrets, *, restoring: bool) -> Iterator[Finding]:
    for install in dict.fromkeys(each.install for each in edited):
        own = [each for each in edited if each.install == install]
        texts = ((each.ref, secrets.redact(" ".join(edit.lines()))) for each in own for edit in each.edits)
        lines = [f"{ref}, {text[:_LONGEST_EDIT]}" for ref, text in texts]
        if len(lines) > _MOST_EDITS_SHOWN:
            lines[_MOST_EDITS_SHOWN:] = [f"and {len(lines) - _MOST_EDITS_SHOWN} more, which `plan --drift` lists"]
        objects = count(len(own), "object") + (f" of {install}" if install else "")
        keep = "To keep an edit, put it into the stack file or list its field in `ignoreChanges`."
        yield Finding(
            "drift-restored" if restoring else "drift",
            f"This run undoes the edits to {objects}" if restoring else f"Someone has edited {objects} on the cluster",
            cause="\n    ".join(["These fields have changed since the stack applied them:", *lines]),
            fix=keep if restoring else f"Undo the edits with `gpu-lifecycle up --refresh`. {keep}",
            objects=tuple(each.ref for each in own),
            addon=install,
            severity=Severity.WARNING,
        )


def edit_marker(live: Obj) -> str:
    """Fingerprint an object's edits from its metadata. A later run can then tell whether a refresh has seen them."""
    entries = live["metadata"].get("managedFields") or []
    writes = [entry for entry in entries if entry.get("manager") == FIELD_MANAGER or is_tool(entry.get("manager", ""))]
    return digest([uid_of(live), live["metadata"].get("generation"), writes])[:12]


def _field_markers(live: Obj, paths: Iterable[FieldPath]) -> list[str]:
    """Unlike `edit_marker`, these stay the same through further edits. pulumi-kubernetes restores those too."""
    entries = live["metadata"].get("managedFields") or []
    applied = [entry.get("time") for entry in entries if entry.get("manager") == FIELD_MANAGER]
    return [digest([uid_of(live), applied, managed.path_text(path)])[:12] for path in paths]


def edit_markers(session: Session, keys: Iterable[str]) -> list[str]:
    namespaces = session.cluster.each(kinds.NAMESPACE, labels=f"{STACK_LABEL}={session.stack}", metadata_only=True)
    live = readable_metadata(session.cluster, map(Ref.from_key, keys))
    plain = (obj for ref, obj in live.items() if is_plain(ref.kind))
    fields = (marker for obj in plain for marker in _field_markers(obj, others_paths(obj)))
    return sorted([*map(edit_marker, [*namespaces, *live.values()]), *fields])


def refreshed_markers(outputs: Obj) -> list[str]:
    """Read the `edit_markers` that a refresh stored in Preflight's outputs."""
    return list(unpack(outputs[REFRESHED])) if REFRESHED in outputs else []


def drifted_fields(session: Session, applied: Obj) -> list[str]:
    """Name the fields, and never their values, since a refresh stores the answer unencrypted."""
    live = _own_live(session, applied)
    return [edit.change.path for edit in restorable_edits(applied, live)] if live else []


@contextmanager
def fields_taken_back(session: Session, applied: Obj) -> Iterator[bool]:
    """Make the drifted fields the stack's own, so that an apply in this block restores them. Yield whether any are."""
    live = _own_live(session, applied)
    if not (live and (edits := restorable_edits(applied, live))):
        yield False
        return
    ref = Ref.of(applied)
    # Fields of our own do not count as drift. Should the run be killed now, the lost digest tells the next one.
    # A namespace with no digest is one that an earlier release made.
    lost = "restoring" if ref.kind == kinds.NAMESPACE else None

    def taken(current: Obj) -> Obj:
        fields = managed.with_fields_taken(current, (edit.keys for edit in edits))
        return {"managedFields": fields, "annotations": {CONTENT_DIGEST: lost}}

    rewrite_metadata(session, ref, taken, FIELD_MANAGER)
    announce("restore", applied, f"someone had changed {some(edit.change.path for edit in edits)}")
    try:
        yield True
    except ClusterError:
        with suppress(ClusterError):  # The first error is the one to report.
            _hand_back(session, live, lost)
        raise


def _hand_back(session: Session, edited: Obj, lost: str | None) -> None:
    """Unless the apply took effect, the edits are still there. They must show as drift again, not as ours."""
    ref = Ref.of(edited)
    live = session.cluster.get(ref, metadata_only=True)
    if live and uid_of(live) == uid_of(edited) and annotations_of(live).get(CONTENT_DIGEST) == lost:
        digests = {CONTENT_DIGEST: annotations_of(edited).get(CONTENT_DIGEST)}
        owners = {"managedFields": edited["metadata"]["managedFields"]}
        rewrite_metadata(session, ref, lambda _: {**owners, "annotations": digests}, FIELD_MANAGER)
        # That write has taken the digest from our applies, and the next one would conflict with it.
        rewrite_metadata(session, ref, lambda _: owners, FIELD_MANAGER)
        say(f"{ref} keeps its edits. If Kubernetes cannot undo one of them, put its value into the stack file.")


def restore(session: Session, objects: Iterable[Obj]) -> None:
    """pulumi-kubernetes restores only the fields that the stack sets, and overlooks those that were added."""
    for obj in objects:
        with fields_taken_back(session, obj) as has_drifted:
            if has_drifted:
                session.cluster.apply(obj, force=True)


def _own_live(session: Session, applied: Obj) -> Obj | None:
    live = whole_live(session.cluster, applied) if session.cluster.served([Kind.of(applied)]) else None
    return live if live and owned_by(live, session.stack) and not is_terminating(live) else None
