"""This module defines the `backup` and `restore` commands."""

from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.cli.target import Target, target_options


@click.command()
@click.option("--to", "parent", required=True, metavar="DIR", type=common.FOLDER)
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
@common.dialog_options
def restore(source: Path, target: Target, allow: tuple[str, ...], dialog: common.Dialog) -> None:
    """Create the saved custom resources that the cluster lacks. DIR may also be one backup file."""
    from gpu_lifecycle.backup.commands import Outcome, restore_all

    outcome = Outcome()
    with common.reporting(dialog.output, outcome.to_json):
        waivers = common.waivers(allow)
        restore_all(*target.connect(), source, waivers, dialog.confirm, outcome)
