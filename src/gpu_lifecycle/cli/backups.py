"""`backup` and `restore`."""

from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.cli.target import Target, target_options


@click.command()
@click.option("--to", "parent", required=True, metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@target_options
@common.output_option
def backup(parent: Path, target: Target, output: str) -> None:
    """Save the custom resources of all add-ons in a new folder under DIR."""
    from gpu_lifecycle.backup.commands import Outcome, back_up_all

    outcome = Outcome()
    with common.reporting(output, outcome.to_json):
        back_up_all(*target.connect(), parent, outcome)


@click.command()
@click.argument("source", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@target_options
@common.allow_option
@common.yes_option
@common.dry_run_option
@common.output_option
def restore(source: Path, target: Target, allow: tuple[str, ...], yes: bool, dry_run: bool, output: str) -> None:
    """Create the saved custom resources that the cluster lacks. DIR may also be one backup file."""
    from gpu_lifecycle.backup.commands import Outcome, restore_all
    from gpu_lifecycle.model.waivers import environment_waivers, parse_waivers

    outcome = Outcome()
    with common.reporting(output, outcome.to_json):
        waivers = [*parse_waivers(allow, "--allow"), *environment_waivers()]
        restore_all(*target.connect(), source, waivers, common.confirmer(yes=yes, dry_run=dry_run), outcome)
