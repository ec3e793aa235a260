"""The session that every install and teardown step works with."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.catalog import CATALOG, Catalog
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model.errors import Refused
from gpu_lifecycle.model.findings import Finding, Waiver, apply_waivers
from gpu_lifecycle.model.progress import record, say
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.model.text import some

# Several steps recheck the same thing. Its finding is shown once.
_shown: set[Finding] = set()
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    """One run's access to its cluster, with the waivers that are in force."""

    cluster: Cluster
    target: ClusterTarget
    waivers: Sequence[Waiver] = ()
    # Whether this run provably removes an install as a whole. Only then may its controller be stopped.
    is_leaving: Callable[[str], bool] = lambda install: False
    catalog: Catalog = field(default_factory=lambda: CATALOG)  # With the entries of the stack's own charts.

    @property
    def stack(self) -> str:
        return self.target.stack

    def judge(self, findings: Iterable[Finding]) -> None:
        report(findings, self.waivers)


def report(findings: Iterable[Finding], waivers: Sequence[Waiver]) -> None:
    """Show warnings and waived findings. Raise if any blocks."""
    judged = apply_waivers(findings, waivers)
    for finding in judged:
        if not finding.blocks and finding not in _shown:
            _shown.add(finding)
            say(finding.text())
            record(finding=finding.to_json())
    if blockers := [finding for finding in judged if finding.blocks]:
        for finding in blockers:
            _log.info(
                "refused by %s: %s. %s Objects: %s",
                finding.id,
                finding.summary,
                finding.cause,
                some(finding.objects, 100),
            )
        raise Refused(blockers)
