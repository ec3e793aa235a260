"""This module defines the `tools install` and `tools env` commands."""

import shlex
from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.toolchain.tools import FOR_RUNS, PROVIDER, TOOLS


@click.group()
def tools() -> None:
    """Install Pulumi, Helm and the sandbox's programs."""


@tools.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice(list(TOOLS)))
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also install the programs of the sandbox: the control planes, Kueue and nfd-master.",
)
@click.option(
    "--from",
    "offline",
    metavar="DIR",
    type=common.EXISTING_FOLDER,
    help="Install without a network, from the official release files or the programs in this directory.",
)
def install(names: tuple[str, ...], everything: bool, offline: Path | None) -> None:
    """Install the pinned versions of the external programs.

    With no NAME, it installs what a real cluster needs: helm, pulumi and pulumi-kubernetes. Each program is taken
    from the first source that has it: your PATH, its official release, conda-forge, or a build from its Go modules.
    """
    from gpu_lifecycle.toolchain.install import install_missing
    from gpu_lifecycle.toolchain.locate import find, link_plugin

    wanted = list(TOOLS.values()) if everything else [TOOLS[name] for name in names] or list(FOR_RUNS)
    with common.reporting():
        install_missing(wanted, offline)
        for tool in wanted:
            common.tell(f"{tool.name}: {find(tool)}")
        if PROVIDER in wanted:
            link_plugin()


@tools.command()
def env() -> None:
    """Print the shell exports that plain `pulumi` needs.

    To apply them, run: eval "$(gpu-lifecycle tools env)"
    """
    from gpu_lifecycle.toolchain.locate import link_plugin, pulumi_environment

    with common.reporting():
        variables = pulumi_environment()
        link_plugin()
        for name, value in variables.items():
            click.echo(f"export {name}={shlex.quote(value)}")
