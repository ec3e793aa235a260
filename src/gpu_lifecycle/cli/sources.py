"""This module defines `config`, `images` and `charts pull`, which inspect a stack without its cluster."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.model.progress import say


@click.group()
def config() -> None:
    """Inspect the settings of a stack file."""


@config.command()
@common.stack_options
@common.output_option
def show(stack: str, folder: Path, output: str) -> None:
    """Print a stack's settings, with its profiles merged in.

    It also lists each chart value that gpu-lifecycle sets by itself, with the reason. Secret values are masked. This
    command needs no cluster.
    """
    import yaml

    from gpu_lifecycle.automation.pulumi_cli import masked_settings
    from gpu_lifecycle.program.planning import derived_values

    with common.reporting(output) as result:
        project = common.project_around(folder)
        settings = masked_settings(project, stack)
        derived = derived_values(settings, project.root)
        result["settings"] = settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        result["derived"] = [{"addon": d.addon, "key": d.key, "value": d.value, "reason": d.reason} for d in derived]
        if output == "text":
            common.tell(yaml.safe_dump(result["settings"], sort_keys=False, allow_unicode=True))
            common.tell("# Derived chart values:" if derived else "# No chart value is derived.")
            for each in derived:
                common.tell(f"#   {each.addon}: {each.key} = {json.dumps(each.value)}\n#     {each.reason}")


@config.command()
def schema() -> None:
    """Print the JSON Schema of a stack file.

    An editor uses it to complete keys and to mark mistakes. `init` saves it as stacks/stack.schema.json. After you
    upgrade gpu-lifecycle, replace that file with the output of this command.
    """
    from gpu_lifecycle.automation.scaffold import stack_schema

    click.echo(stack_schema(), nl=False)


@click.command()
@common.stack_options
@click.option(
    "--os",
    "systems",
    multiple=True,
    metavar="NAME",
    help="List the driver images for GPU nodes with this operating system, such as ubuntu24.04. You can repeat "
    "this option.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Also list the images of components that the stack's values turn off."
)
@common.kube_version_option
@common.output_option
def images(
    stack: str, folder: Path, systems: tuple[str, ...], everything: bool, kube_version: str, output: str
) -> None:
    """List the container images that a stack needs.

    The list includes the images of the pods that operators create, such as drivers. If the stack sets
    `imageRegistry`, each line also has the name that the image must have in that mirror. This command needs no
    cluster.
    """
    from gpu_lifecycle.automation.mirroring import ANY_OS, list_images
    from gpu_lifecycle.automation.pulumi_cli import settings_with_logins

    with common.reporting(output) as result:
        project = common.project_around(folder)
        found = list_images(settings_with_logins(project, stack), project.root, kube_version, systems)
        found = [each for each in found if each.used or everything]
        result["images"] = list(map(asdict, found))
        for each in found if output == "text" else ():
            common.tell(f"{each.image} {each.mirror}".strip())
        if any(each.image.endswith(ANY_OS) for each in found):
            say(
                f"A driver image's tag ends in its node's operating system. Fill in {ANY_OS} with --os, such as "
                "ubuntu24.04."
            )


@click.group()
def charts() -> None:
    """Download a stack's Helm charts."""


@charts.command()
@common.stack_options
@click.option(
    "--to",
    "target",
    default="mirror",
    show_default=True,
    type=common.FOLDER,
    help="Save the charts in this directory. Like paths in a stack file, it is relative to the project's root.",
)
@common.output_option
def pull(stack: str, folder: Path, target: Path, output: str) -> None:
    """Download a stack's charts for use without a network.

    It saves each remote chart and a SHA256SUMS file, and prints the settings that make the stack use the copies. This
    command needs no cluster.
    """
    from gpu_lifecycle.automation.mirroring import pull_charts
    from gpu_lifecycle.automation.pulumi_cli import settings_with_logins

    with common.reporting(output) as result:
        project = common.project_around(folder)
        pulled = pull_charts(settings_with_logins(project, stack), project.root, target)
        result["charts"] = list(map(asdict, pulled))
        for each in pulled if output == "text" else ():
            common.tell(f"{each.addon}: {json.dumps({'chart': each.chart, 'digest': each.digest})}")
