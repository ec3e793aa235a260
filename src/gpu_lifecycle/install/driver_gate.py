"""The checks of a change that restarts a driver, or that comes while one is being upgraded."""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.install.transitions import Transition
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    refs,
)
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader


def active_upgrade(reader: Reader, addon: str) -> Iterator[Finding]:
    if states := dict(sorted(CATALOG[addon].upgrades.activity(reader))):
        listed = some(f"{node.name} ({state})" for node, state in states.items())
        yield Finding(
            "driver-upgrade-active",
            f"{addon} is upgrading the driver on {count(len(states), 'node')}",
            cause=f"A change now could leave them drained or without a driver: {listed}.",
            fix="Wait until it has ended.",
            objects=tuple(states),
            addon=addon,
        )


def rollout_findings(reader: Reader, transition: Transition) -> Iterator[Finding]:
    rollout, install = transition.install.entry.upgrades.rollout, transition.install
    causes = refs(p.planned for p in transition.changing if rollout and rollout.is_caused_by(p.planned, p.live))
    nodes, pods = rollout.exposed(reader, install.objects) if rollout and causes else ((), ())
    if rollout and nodes:
        yield Finding(
            "driver-rollout",
            f"The change restarts {rollout.subject} on {count(len(nodes), 'node')}, "
            + (f"under {count(len(pods), 'running pod')}" if pods else "and no pod uses it"),
            cause=f"It changes {some(causes)}." + (" Those pods would be evicted or cut off." if pods else ""),
            fix="Pin the values that change, or wait for a window." if pods else "Nothing.",
            objects=(*refs(nodes), *refs(pods)),
            addon=install.name,
            severity=Severity.BLOCKER if pods else Severity.INFO,
        )
