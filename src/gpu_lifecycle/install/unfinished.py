"""Undoing what a killed `up` wrote, once the stack file has gone back.

pulumi-kubernetes compares the program with its state. A write that took effect and never reached state is in neither.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.apply import apply_unless_edited
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, refs, stored_data
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, owned_by
from gpu_lifecycle.model.progress import announce
from gpu_lifecycle.model.text import count
from gpu_lifecycle.plan.secrets import placed_values
from gpu_lifecycle.teardown.inventory import own_live
from gpu_lifecycle.teardown.resources import remove_own
from gpu_lifecycle.teardown.sweep import sweep


def count_rotations(
    counts: Mapping[str, int], keys: Iterable[str], before: Mapping[str, str], now: Mapping[str, str]
) -> dict[str, int]:
    """By object, how many runs have begun with other secrets than the run before. No count is ever dropped."""
    changed = (key for key in keys if before.get(key) != now.get(key))
    return {**counts, **{key: counts.get(key, 0) + 1 for key in changed}}


@dataclass(frozen=True)
class Finished:
    """The last run that reached its end. What the plan changes against that run is Pulumi's to do."""

    keys: Collection[str]
    digests: Mapping[str, str]
    rotations: Mapping[str, float]

    def untracked(self, unwanted: Iterable[Ref]) -> frozenset[Ref]:
        return frozenset(ref for ref in unwanted if ref.key not in self.keys)

    def altered(self, changing: Iterable[Obj]) -> list[Obj]:
        return [obj for obj in changing if self.digests.get(Ref.of(obj).key) == _digest_of(obj)]

    def rotated_back(self, objects: Iterable[Obj], rotations: Mapping[str, int]) -> list[Obj]:
        """No digest on the cluster covers secrets. One change is this run's own; a second was an unfinished run's."""
        twice = {key for key, times in rotations.items() if times - self.rotations.get(key, 0) > 1}
        return [obj for obj in objects if Ref.of(obj).key in twice]


@dataclass(frozen=True)
class Unfinished:
    """What a killed run wrote that Pulumi's state does not record, and that this run must undo."""

    untracked: frozenset[Ref] = frozenset()
    altered: Sequence[Obj] = ()  # As planned.
    rotated: Sequence[Obj] = ()  # As planned. Their secrets may be an unfinished run's.

    def warnings(self) -> Iterator[Finding]:
        if self.untracked:
            yield Finding(
                "strays",
                f"This run deletes {count(len(self.untracked), 'object')} left by an unfinished run",
                cause="They have this stack's ownership label, but are in neither the stack file nor the last "
                "successful run. A hook that no longer runs can also leave such objects.",
                fix="To keep one, remove its label gpu-lifecycle/stack.",
                objects=tuple(sorted(self.untracked)),
                severity=Severity.WARNING,
            )
        if changed := sorted({*refs(self.altered), *refs(self.rotated)}):
            yield Finding(
                "set-back",
                f"This run reverts {count(len(changed), 'object')} that an unfinished run changed",
                cause="The stack file no longer contains that run's changes, and Pulumi's state may not have recorded "
                "them.",
                fix="Nothing.",
                objects=tuple(changed),
                severity=Severity.WARNING,
            )

    def set_back(self, session: Session) -> None:
        """Those that Pulumi has not updated meanwhile."""
        for obj in self.altered:
            live = own_live(session.cluster, session.stack, Ref.of(obj))
            if live and _digest_of(live) != _digest_of(obj):
                session.cluster.apply(obj, force=True)
                announce("restore", obj, "an unfinished run had changed it")
        for obj in self.rotated:
            live = session.cluster.get(Ref.of(obj))
            # Preflight has not looked at others' edits of these.
            if live and owned_by(live, session.stack) and _secrets_of(live) != _secrets_of(obj):
                apply_unless_edited(session, obj)
                announce("restore", obj, "an unfinished run had changed its secrets")

    def sweep(self, session: Session, timeout: float) -> None:
        if self.untracked:
            sweep(session, [ref.kind.key for ref in self.untracked], lambda obj: Ref.of(obj) in self.untracked, timeout)


def skipped_updates(session: Session, digests: Mapping[str, str]) -> list[str]:
    """What a run that has ended left as it was, as with `--exclude`. That is still Pulumi's to do."""
    live = session.cluster.lookup(map(Ref.from_key, digests))
    return sorted(
        ref.key for ref, obj in live.items() if owned_by(obj, session.stack) and _digest_of(obj) != digests[ref.key]
    )


def clear_the_way(session: Session, outgrown: Iterable[Ref], timeout: float) -> None:
    """Delete objects that the last run made as replacements, and that this run replaces again.

    If that run was killed, Pulumi has not heard of them, and its create would run into them.
    """
    remove_own(session, outgrown, timeout, "an immutable field changes, so it is recreated")


def _secrets_of(obj: Obj) -> object:
    return stored_data(obj) if Kind.of(obj) == kinds.SECRET else list(placed_values(obj))


def _digest_of(obj: Obj) -> str:
    return annotations_of(obj).get(CONTENT_DIGEST, "")
