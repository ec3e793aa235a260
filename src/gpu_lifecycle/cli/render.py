"""This module defines `render`, which prints a stack's objects or its charts' values."""

from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.model.progress import say


@click.command()
@click.argument("addon", required=False)
@common.stack_options
@click.option("--values", is_flag=True, help="Print the merged values that Helm is given, in place of the objects.")
@common.kube_version_option
@common.output_option
def render(addon: str | None, stack: str, folder: Path, values: bool, kube_version: str, output: str) -> None:
    """Print the Kubernetes objects that `up` would apply.

    ADDON limits the output to one add-on of the stack file. Secret values are masked. This command needs no cluster.
    """
    from gpu_lifecycle.automation.pulumi_cli import settings_with_logins
    from gpu_lifecycle.automation.rendering import Rendering
    from gpu_lifecycle.model.yamltext import to_yaml

    with common.reporting(output) as result:
        project = common.project_around(folder)
        rendering = Rendering(settings_with_logins(project, stack), project.root, kube_version, addon)
        result["findings"] = [finding.to_json() for finding in rendering.findings]
        if values:
            shown = rendering.values()
            result["values"] = {each.about: each.content for each in shown}
        else:
            shown = rendering.objects()
            result["objects"] = [each.content for each in shown]
        if output == "text":
            for each in shown:
                click.echo(f"---\n# {each.about}\n{to_yaml(each.content)}", nl=False)
            for finding in rendering.findings:
                say(finding.text())
