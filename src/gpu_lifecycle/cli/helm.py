"""This module defines `adopt` and `handback`, which move an add-on from Helm into a stack and out again."""

from dataclasses import asdict
from pathlib import Path

import click

from gpu_lifecycle.cli import common


@click.command()
@click.argument("release")
@click.option("--namespace", "-n", required=True, metavar="NS", help="Look for the release in this namespace.")
@click.option(
    "--version",
    metavar="VERSION",
    help="Upgrade to this chart version during the takeover. The default is the installed version.",
)
@click.option(
    "--chart",
    metavar="PATH",
    help="Use this chart archive, directory or oci:// address in place of the published chart.",
)
@click.option(
    "--repo",
    metavar="URL",
    help="Fetch the chart from this repository. Use it for a chart that is not a built-in add-on.",
)
@click.option(
    "--name",
    metavar="ADDON",
    help="Give a chart that is not built in this name in the stack file. The default is the release's name.",
)
@common.stack_options
@common.dialog_options
def adopt(release: str, namespace: str, stack: str, folder: Path, dialog: common.Dialog, **given: str) -> None:
    """Prepare a stack to take over a Helm release.

    RELEASE is the name of the Helm release. This command writes an entry for it, with its version and values, into
    the stack file. It does not change the cluster: the next `up` takes the release over.
    """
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
    """Turn an add-on back into a Helm release.

    ADDON is the add-on's name in the stack file. No pod restarts. Afterwards Helm manages the add-on, and the stack
    file lists it as external.
    """
    from gpu_lifecycle.automation.handback import Handback, hand_back

    result = Handback()
    with common.reporting(dialog.output, lambda: asdict(result)):
        hand_back(common.project_around(folder), stack, addon, dialog.confirm, result)
