"""This module defines the `backup` and `restore` commands."""

from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.cli.target import Target, target_options


@click.command()
@click.option(
    "--to",
    "parent",
    required=True,
    metavar="DIR",
    type=common.FOLDER,
    help="Write the backup to a new directory inside this one.",
)
@target_options
@common.output_option
def backup(parent: Path, target: Target, output: str) -> None:
    """Save the add-ons' custom resources to files.

    The backup holds the custom resources of the built-in add-ons, and those of every CRD that a stack installed. It
    is not encrypted. This command needs no stack, and changes nothing on the cluster.
    """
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
    """Create the custom resources of a backup again.

    DIR is a backup directory or a single backup file. Objects that already exist are not overwritten, so it is safe
    to repeat the command. Install the add-on first, because the objects need its CRDs.
    """
    from gpu_lifecycle.backup.commands import Outcome, restore_all

    outcome = Outcome()
    with common.reporting(dialog.output, outcome.to_json):
        waivers = common.waivers(allow)
        restore_all(*target.connect(), source, waivers, dialog.confirm, outcome)
