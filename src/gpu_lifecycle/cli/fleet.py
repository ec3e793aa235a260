"""This module defines the `fleet` commands: `list`, `plan`, `up`, `soak`, `status` and `doctor`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.cli.diagnosis import stuck_after_option
from gpu_lifecycle.cli.plan import CHANGES_PENDING, exitcode_option, page_option, show
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.review.page import Section, as_text

if TYPE_CHECKING:
    from gpu_lifecycle.automation.fleet.outcomes import Results
    from gpu_lifecycle.automation.fleet.rollout import Rollout


def _labels(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    labels: dict[str, list[str]] = {}
    for text in texts:
        key, _, value = text.partition("=")
        if not key or not value:
            raise click.BadParameter(f"'{text}' is not KEY=VALUE.")
        labels.setdefault(key, []).append(value)
    return labels


_fleet_options = common.option_group(
    common.folder_option,
    click.option("--stack", "-s", "patterns", multiple=True, metavar="PATTERN", help="Only stacks that match."),
    click.option("--label", "-l", "labels", multiple=True, metavar="KEY=VALUE", callback=_labels, help="Only these."),
    click.option("--wave", "waves", multiple=True, metavar="NAME", help="Only this wave."),
    click.option("--changed-since", metavar="REF", help="Only stacks whose files differ from this Git revision."),
    click.option("--concurrency", type=click.IntRange(1), metavar="N", help="At most N stacks at once."),
    page_option,
)


@contextmanager
def _rollout(
    title: str,
    *,
    folder: Path,
    patterns: tuple[str, ...],
    labels: dict[str, list[str]],
    waves: tuple[str, ...],
    changed_since: str | None,
    concurrency: int | None,
    output: str,
    allow: tuple[str, ...] = (),
    detailed_exitcode: bool = False,
) -> Iterator[tuple["Rollout", "Results"]]:
    """Select the stacks for a command. After it, print the results and exit with their code."""
    from gpu_lifecycle.automation.fleet import changed
    from gpu_lifecycle.automation.fleet.file import Selector, read_fleet
    from gpu_lifecycle.automation.fleet.outcomes import Results
    from gpu_lifecycle.automation.fleet.rollout import Rollout
    from gpu_lifecycle.automation.workspace import Interrupted
    from gpu_lifecycle.model.waivers import parse_waivers

    results = Results()
    with common.reporting(output, results.to_json):
        try:
            selected = read_fleet(common.project_around(folder)).selecting(Selector(patterns, labels), waves)
            selected = selected if changed_since is None else changed.changed_since(selected, changed_since)
            selected = selected.capped(concurrency) if concurrency else selected
            results.begin(selected)
            yield Rollout(selected, results, parse_waivers(allow, "--allow")), results
        except LifecycleError as error:
            if isinstance(error, Interrupted):
                show(output, f"{title} {results.verdict()}", results.sections())
            elif output == "markdown":
                show(output, f"{title} the fleet: failed", [Section("Error", [str(error)])])
            raise
        show(output, f"{title} {results.verdict()}", results.sections())
    sys.exit(results.exit_code or (CHANGES_PENDING if detailed_exitcode and results.pending else 0))


def _with_progress(results: "Results", work: Callable[[], None]) -> None:
    from gpu_lifecycle.cli.board import showing_progress

    with showing_progress(results):
        work()


@click.group()
def fleet() -> None:
    """Many stacks, in the waves of stacks/fleet.yaml."""


@fleet.command("list")
@_fleet_options
def list_stacks(**options: Any) -> None:
    """Show the waves and their stacks. It needs no cluster and no backend."""
    with _rollout("Fleet of", **options):
        pass


@fleet.command()
@_fleet_options
@common.allow_option
@exitcode_option
@click.option("--drift", is_flag=True, help="Show what others have changed since each stack's last `up`.")
def plan(drift: bool, **options: Any) -> None:
    """Show what `fleet up` would do. It changes no cluster."""
    with _rollout("Drift of" if drift else "Plan for", **options) as (rollout, results):
        _with_progress(results, lambda: rollout.plan(drift=drift))


@fleet.command()
@_fleet_options
@common.allow_option
@common.yes_option
@common.dry_run_option
def up(yes: bool, dry_run: bool, **options: Any) -> None:
    """Update the stacks wave by wave, and halt at the first wave that fails.

    Without --yes, it first plans every stack and asks, and then applies only those plans.
    """
    with _rollout("Plan for" if dry_run else "Update of", **options) as (rollout, results):
        if yes and not dry_run:
            _with_progress(results, rollout.up)
            return
        with rollout.holding_plans():
            _with_progress(results, rollout.plan)
            if results.exit_code and not dry_run:
                say("Nothing was changed, as not every stack could be planned.")
            elif results.pending and not dry_run:
                say(as_text(f"Plan for {results.verdict()}", results.sections()))
                common.Dialog().confirm("Change these clusters, wave by wave?")
                _with_progress(results, rollout.up)


@fleet.command()
@_fleet_options
def soak(**options: Any) -> None:
    """Watch the stacks for what is left of their wave's soak time, as `fleet up` does after each wave."""
    with _rollout("Soak of", **options) as (rollout, results):
        _with_progress(results, rollout.soak)


@fleet.command()
@_fleet_options
def status(**options: Any) -> None:
    """Show each stack's versions and health."""
    with _rollout("Status of", **options) as (rollout, results):
        _with_progress(results, rollout.status)


@fleet.command()
@_fleet_options
@stuck_after_option
def doctor(stuck_after: int, **options: Any) -> None:
    """Run `doctor` on each stack's cluster. One that cannot be read in full is unknown, and fails the command."""
    with _rollout("Diagnosis of", **options) as (rollout, results):
        _with_progress(results, lambda: rollout.doctor(stuck_after))
