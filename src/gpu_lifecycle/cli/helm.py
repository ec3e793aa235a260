"""`adopt` and `handback`: from Helm into a stack, and out again."""

from dataclasses import asdict
from pathlib import Path

import click

from gpu_lifecycle.cli import common


@click.command()
@click.argument("release")
@click.option("--namespace", "-n", required=True, metavar="NS", help="The release's namespace.")
@click.option("--version", metavar="VERSION", help="Upgrade to this chart version with the takeover.")
@click.option("--chart", metavar="PATH", help="Use this archive, folder or oci:// address, not the published chart.")
@common.stack_option
@common.folder_option
@common.yes_option
@common.dry_run_option
@common.output_option
def adopt(
    release: str, namespace: str, stack: str, folder: Path, yes: bool, dry_run: bool, output: str, **given: str
) -> None:
    """Write the stack entry for a Helm release. The next `up` takes the release over."""
    from gpu_lifecycle.automation.adopt import Adoption, write_entry
    from gpu_lifecycle.model.releases import Release
    from gpu_lifecycle.program.project import Project

    result, overrides = Adoption(), {key: value for key, value in given.items() if value}
    with common.reporting(output, lambda: asdict(result)):
        confirm = common.confirmer(yes=yes, dry_run=dry_run)
        write_entry(Project.around(folder), stack, Release(namespace, release), overrides, confirm, result)


@click.command()
@click.argument("addon")
@common.stack_option
@common.folder_option
@common.yes_option
@common.dry_run_option
@common.output_option
def handback(addon: str, stack: str, folder: Path, yes: bool, dry_run: bool, output: str) -> None:
    """Make an add-on a Helm release again, with no restart. The stack then lists it as external."""
    from gpu_lifecycle.automation.handback import Handback, hand_back
    from gpu_lifecycle.program.project import Project

    result = Handback()
    with common.reporting(output, lambda: asdict(result)):
        hand_back(Project.around(folder), stack, addon, common.confirmer(yes=yes, dry_run=dry_run), result)
