"""This module defines `adopt` and `handback`, which move an add-on from Helm into a stack and out again."""

from dataclasses import asdict
from pathlib import Path

import click

from gpu_lifecycle.cli import common


@click.command()
@click.argument("release")
@click.option("--namespace", "-n", required=True, metavar="NS", help="The release's namespace.")
@click.option("--version", metavar="VERSION", help="Upgrade to this chart version with the takeover.")
@click.option("--chart", metavar="PATH", help="Use this archive, folder or oci:// address, not the published chart.")
@click.option("--repo", metavar="URL", help="The repository of a chart that is not built in.")
@click.option("--name", metavar="ADDON", help="What the stack calls such a chart. By default the release's name.")
@common.stack_options
@common.dialog_options
def adopt(release: str, namespace: str, stack: str, folder: Path, dialog: common.Dialog, **given: str) -> None:
    """Write the stack entry for a Helm release. The next `up` takes the release over."""
    from gpu_lifecycle.automation.adopt import Adoption, write_entry
    from gpu_lifecycle.model.releases import Release

    result, overrides = Adoption(), {key: value for key, value in given.items() if value}
    with common.reporting(dialog.output, lambda: asdict(result)):
        project = common.project_around(folder)
        write_entry(project, stack, Release(namespace, release), overrides, dialog.confirm, result)


@click.command()
@click.argument("addon")
@common.stack_options
@common.dialog_options
def handback(addon: str, stack: str, folder: Path, dialog: common.Dialog) -> None:
    """Make an add-on a Helm release again, with no restart. The stack then lists it as external."""
    from gpu_lifecycle.automation.handback import Handback, hand_back

    result = Handback()
    with common.reporting(dialog.output, lambda: asdict(result)):
        hand_back(common.project_around(folder), stack, addon, dialog.confirm, result)
