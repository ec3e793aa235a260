"""Which versions of each add-on the stack has run, and so whether a run goes back to one of them.

The record is an annotation of the stack's Lease, which is written before any object. So it outlasts a killed run, a
replaced controller and a lost state. An add-on has none until its version first changes.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, TypeAdapter, ValidationError

from gpu_lifecycle.install.helm_records import adopted_version, former_versions
from gpu_lifecycle.install.lease import lease_of
from gpu_lifecycle.install.transitions import Transition
from gpu_lifecycle.model.objects import annotations_of
from gpu_lifecycle.model.ownership import HISTORY, stamped_versions
from gpu_lifecycle.model.view import Reader


class History(BaseModel, frozen=True):
    """This is what the Lease holds of one add-on. It is a stored format."""

    version: str  # The one that the last run set out to install, whether or not it got there.
    newest: str  # The highest that any run set out to install. CRDs on the cluster can be as new as that.
    ran: dict[str, str] = {}  # Each version that was upgraded from, with the Kubernetes that it ran on, if known.
    installs: list[str] = []  # Those that `version` has.
    kept_crds: list[str] = []  # Those that stay newer than `version`, by name.


@dataclass(frozen=True)
class Move:
    """A move is where a run takes one add-on: from the versions that run now to the planned one."""

    parts: Sequence[Transition]  # One for each of its installs.
    running: Sequence[str] = ()  # Oldest first. After a run that failed halfway there are several.
    before: History | None = None
    after: History | None = None
    is_way_back: bool = False  # To a version that the stack ran, from one that runs or that a run had begun to install.

    @property
    def addon(self) -> str:
        return self.parts[0].install.addon

    @property
    def wanted(self) -> str:
        return self.parts[0].install.version

    @property
    def main(self) -> Transition:
        """Return the install of the add-on's own controller."""
        return next((part for part in self.parts if part.install.name == self.addon), self.parts[0])

    @property
    def origin(self) -> str:
        """Return the running version that is farthest from the wanted one in the run's direction, or ""."""
        if not self.running:
            return ""
        return self.running[-1] if Version(self.running[-1]) > Version(self.wanted) else self.running[0]

    def with_transitions(self, transitions: Sequence[Transition]) -> "Move":
        return replace(self, parts=[each for each in transitions if each.install.addon == self.addon])


def moves(reader: Reader, stack: str, transitions: Sequence[Transition], kubernetes: str) -> list[Move]:
    recorded = _recorded(reader, stack)
    by_addon = groupby(sorted(transitions, key=lambda t: t.install.addon), lambda t: t.install.addon)
    return [_move(reader, Move(list(parts)), recorded.get(addon), kubernetes) for addon, parts in by_addon]


def to_annotation(histories: Mapping[str, History]) -> str:
    plain = {addon: history.model_dump() for addon, history in histories.items()}
    return json.dumps(plain, sort_keys=True) if plain else ""


def _recorded(reader: Reader, stack: str) -> dict[str, History]:
    """A record that someone has spoilt counts as none, which refuses every downgrade."""
    lease = reader.get(lease_of(stack))
    with suppress(ValidationError):
        text = annotations_of(lease).get(HISTORY, "{}") if lease else "{}"
        found = TypeAdapter(dict[str, History]).validate_json(text)
        return {addon: h for addon, h in found.items() if all(map(_is_version, (h.version, h.newest, *h.ran)))}
    return {}


def _move(reader: Reader, move: Move, before: History | None, kubernetes: str) -> Move:
    if not _is_version(move.wanted):
        return move
    live = (pair.live for part in move.parts for pair in part.pairs)
    found = stamped_versions(live, move.addon) or {adopted_version(reader, move.main.install)}
    running, wanted = sorted(filter(_is_version, found), key=Version), Version(move.wanted)
    if not before and all(Version(each) == wanted for each in running):
        return Move(move.parts, running)
    ran = dict(before.ran) if before else {}
    # Of several, only the oldest is sure to have run whole. With no record, it is where an upgrade stopped halfway.
    if running and (Version(running[0]) < wanted or (not before and len(running) > 1)):
        ran[running[0]] = kubernetes
    is_downgrade = any(Version(each) > wanted for each in running)
    if is_downgrade:
        by_helm = filter(_is_version, former_versions(reader, move.main.install))
        ran = dict.fromkeys(by_helm, "") | ran
    has_run, installs = wanted in map(Version, ran), sorted(part.install.name for part in move.parts)
    if is_downgrade and not has_run:
        # This takes a waiver, and may be a chart that has begun to count anew, so no CRD counts as newer.
        return Move(
            move.parts, running, None, History(version=move.wanted, newest=move.wanted, ran=ran, installs=installs)
        )
    newest = max([move.wanted, *running, *([before.newest] if before else [])], key=Version)
    is_way_back = has_run and (is_downgrade or (before is not None and Version(before.version) > wanted))
    after = History(version=move.wanted, newest=newest, ran=ran, installs=installs)
    return Move(move.parts, running, before, after, is_way_back)


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
