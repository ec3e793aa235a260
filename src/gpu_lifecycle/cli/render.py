"""This module defines `render`, which prints a stack's objects or its charts' values."""

from pathlib import Path

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.toolchain.tools import KUBERNETES


@click.command()
@click.argument("addon", required=False)
@common.stack_options
@click.option("--values", is_flag=True, help="Print the merged values that Helm is given instead.")
@click.option("--kube-version", default=KUBERNETES.version, show_default=True, help="To render the charts for.")
@common.output_option
def render(addon: str | None, stack: str, folder: Path, values: bool, kube_version: str, output: str) -> None:
    """Print the objects that `up` would apply, of one add-on or of all, as YAML. Secrets are masked."""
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
