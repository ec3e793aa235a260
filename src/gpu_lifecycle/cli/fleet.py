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
    click.option(
        "--stack",
        "-s",
        "patterns",
        multiple=True,
        metavar="PATTERN",
        help="Select the stacks whose names match this glob pattern. You can repeat this option.",
    ),
    click.option(
        "--label",
        "-l",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_labels,
        help="Select the stacks that have this label in fleet.yaml. You can repeat this option.",
    ),
    click.option(
        "--wave",
        "waves",
        multiple=True,
        metavar="NAME",
        help="Select the stacks of this wave. You can repeat this option.",
    ),
    click.option("--changed-since", metavar="REF", help="Select the stacks whose files differ from this Git revision."),
    click.option(
        "--concurrency",
        type=click.IntRange(1),
        metavar="N",
        help="Work on at most N stacks at once. This can only lower the limits in fleet.yaml.",
    ),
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
    """Work on many stacks at once.

    The file stacks/fleet.yaml lists the stacks, one for each cluster, and sorts them into waves. A wave is a group of
    stacks that are updated together, before the next group starts.
    """


@fleet.command("list")
@_fleet_options
def list_stacks(**options: Any) -> None:
    """List the waves and their stacks.

    This command needs no cluster and no Pulumi backend.
    """
    with _rollout("Fleet of", **options):
        pass


@fleet.command()
@_fleet_options
@common.allow_option
@exitcode_option
@click.option("--drift", is_flag=True, help="Show what others have changed on each cluster since its last `up`.")
def plan(drift: bool, **options: Any) -> None:
    """Show what `fleet up` would change.

    A change that is the same on several stacks is shown once. No cluster is changed.
    """
    with _rollout("Drift of" if drift else "Plan for", **options) as (rollout, results):
        _with_progress(results, lambda: rollout.plan(drift=drift))


@fleet.command()
@_fleet_options
@common.allow_option
@common.yes_option
@common.dry_run_option
def up(yes: bool, dry_run: bool, **options: Any) -> None:
    """Update the stacks, one wave after another.

    The rollout stops at the first wave that fails. Without --yes, it first plans every stack and asks for
    confirmation, and then applies only those plans.
    """
    with _rollout("Plan for" if dry_run else "Update of", **options) as (rollout, results):
        if yes and not dry_run:
            _with_progress(results, rollout.up)
            return
        with rollout.holding_plans():
            _with_progress(results, rollout.plan)
            if results.exit_code and not dry_run:
                say("Nothing was changed, because not every stack could be planned.")
            elif results.pending and not dry_run:
                say(as_text(f"Plan for {results.verdict()}", results.sections()))
                common.Dialog().confirm("Change these clusters, wave by wave?")
                _with_progress(results, rollout.up)


@fleet.command()
@_fleet_options
def soak(**options: Any) -> None:
    """Check that the stacks stay healthy after an update.

    A wave's soak time is how long it must stay healthy before the next wave starts. This command watches the stacks
    for the rest of that time, as `fleet up` does after each wave.
    """
    with _rollout("Soak of", **options) as (rollout, results):
        _with_progress(results, rollout.soak)


@fleet.command()
@_fleet_options
def status(**options: Any) -> None:
    """Show each stack's versions, health and last run."""
    with _rollout("Status of", **options) as (rollout, results):
        _with_progress(results, rollout.status)


@fleet.command()
@_fleet_options
@stuck_after_option
def doctor(stuck_after: int, **options: Any) -> None:
    """Run `doctor` on every stack's cluster.

    The results are shown in one table. A cluster that cannot be read completely is reported as unknown, and makes the
    command fail.
    """
    with _rollout("Diagnosis of", **options) as (rollout, results):
        _with_progress(results, lambda: rollout.doctor(stuck_after))
