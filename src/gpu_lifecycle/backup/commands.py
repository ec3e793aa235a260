"""The commands `backup` and `restore`, which need a cluster but no stack."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpu_lifecycle.backup.files import read_backups, run_folder_in, write_backup
from gpu_lifecycle.backup.restore import plan_restore, restore
from gpu_lifecycle.catalog import serving
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of
from gpu_lifecycle.model.errors import ClusterError, Unreadable
from gpu_lifecycle.model.findings import Finding, Waiver, apply_waivers
from gpu_lifecycle.model.objects import Obj, Ref, name_of
from gpu_lifecycle.model.ownership import install_of, marking_stack
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.target import ClusterTarget, Connection
from gpu_lifecycle.model.text import count


@dataclass
class Outcome:
    """What a backup or a restore did, for its JSON output."""

    findings: list[Finding] = field(default_factory=list)
    backups: list[Path] = field(default_factory=list)
    objects: list[Ref] = field(default_factory=list)
    skipped: dict[Ref, str] = field(default_factory=dict)
    rejected: dict[Ref, str] = field(default_factory=dict)
    applied: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "backups": list(map(str, self.backups)),
            "objects": [ref.to_json() for ref in self.objects],
            "skipped": [{"object": ref.to_json(), "reason": why} for ref, why in self.skipped.items()],
            "rejected": [{"object": ref.to_json(), "reason": why} for ref, why in self.rejected.items()],
            "applied": self.applied,
        }


def _target(cluster: Cluster, connection: Connection) -> ClusterTarget:
    return ClusterTarget(stack="", connection=connection, cluster_uid=cluster.uid())


def back_up_all(cluster: Cluster, connection: Connection, parent: Path, outcome: Outcome) -> None:
    """Save the custom resources of the catalog's add-ons, whoever installed them, and of any stack's other charts."""
    target, unreadable = _target(cluster, connection), []
    by_addon: dict[str, list[Obj]] = defaultdict(list)
    for listed in cluster.each(kinds.CRD, metadata_only=True):
        entry = serving(group_of(listed))
        addon = entry.name if entry else marking_stack(listed) and install_of(listed)
        if addon and (crd := cluster.get(Ref.of(listed))):
            try:
                by_addon[addon] += cluster.contents(crd)
            except Unreadable as error:
                unreadable.append(f"  {name_of(crd)}: {error.reason}")
    folder = run_folder_in(parent, re.sub(r"[^\w-]", "-", connection.name)[-80:])
    for name, objects in sorted(by_addon.items()):
        if objects:
            outcome.backups.append(write_backup(target, folder, name, objects))
            outcome.objects += map(Ref.of, objects)
    if unreadable:
        raise ClusterError(
            "\n".join(["The backup lacks these unreadable kinds. Fix the cause, then run again.", *unreadable])
        )
    outcome.applied = True
    if not outcome.backups:
        say(f"Cluster {connection.name} has no custom resource of any add-on. Nothing was written.")


def restore_all(
    cluster: Cluster,
    connection: Connection,
    source: Path,
    waivers: Sequence[Waiver],
    confirm: Callable[[str], bool],
    outcome: Outcome,
) -> None:
    backups = read_backups(source)
    session = Session(cluster, _target(cluster, connection), waivers)
    planned = plan_restore(session, backups)
    outcome.backups, outcome.skipped = [backup.path for backup in backups], planned.skipped
    outcome.objects, outcome.findings = list(map(Ref.of, planned.objects)), apply_waivers(planned.findings, waivers)
    session.judge(planned.findings)
    steps = [
        *(f"  skip {ref}: {why}" for ref, why in planned.skipped.items()),
        *(f"  create {r}" for r in outcome.objects),
    ]
    say("\n".join([f"On cluster {connection.name}:", *steps]))
    if not planned.objects:
        say("There is nothing to restore.")
    elif confirm(f"Create {count(len(planned.objects), 'object')} on cluster {connection.name}?"):
        outcome.rejected, outcome.applied = restore(session, planned.objects), True
        if outcome.rejected:
            reasons = (f"  {ref}: {why}" for ref, why in outcome.rejected.items())
            raise ClusterError(
                "\n".join(["All objects but these were restored. Fix the cause, then run again.", *reasons])
            )
