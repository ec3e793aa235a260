"""This module defines the `tools install` and `tools env` commands."""

import shlex
from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.toolchain.tools import FOR_RUNS, PROVIDER, TOOLS


@click.group()
def tools() -> None:
    """The pinned programs: Pulumi, Helm, and those of the sandbox."""


@tools.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice(list(TOOLS)))
@click.option("--all", "everything", is_flag=True, help="Also the sandbox's control planes, Kueue and nfd-master.")
@click.option(
    "--from",
    "offline",
    metavar="DIR",
    type=common.EXISTING_FOLDER,
    help="Use no network: take the official release files, or the programs, from this folder.",
)
def install(names: tuple[str, ...], everything: bool, offline: Path | None) -> None:
    """Get what real clusters need (helm, pulumi, pulumi-kubernetes), or the named programs.

    Each comes from the first of: PATH, its official release, conda-forge, its Go modules.
    """
    from gpu_lifecycle.toolchain.install import install_missing
    from gpu_lifecycle.toolchain.locate import find, link_plugin

    wanted = list(TOOLS.values()) if everything else [TOOLS[name] for name in names] or list(FOR_RUNS)
    with common.reporting():
        for tool in wanted:
            install_missing([tool], offline)
            common.tell(f"{tool.name}: {find(tool)}")
        if PROVIDER in wanted:
            link_plugin()


@tools.command()
def env() -> None:
    """Print the exports with which plain `pulumi` works: eval "$(gpu-lifecycle tools env)"."""
    from gpu_lifecycle.toolchain.locate import link_plugin, pulumi_environment

    with common.reporting():
        variables = pulumi_environment()
        link_plugin()
        for name, value in variables.items():
            click.echo(f"export {name}={shlex.quote(value)}")
