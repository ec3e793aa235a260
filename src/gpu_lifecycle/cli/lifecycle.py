"""`init`, `rbac`, `up` and `destroy`."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_lifecycle.cli import common

if TYPE_CHECKING:
    from gpu_lifecycle.automation.lifecycle import Request
    from gpu_lifecycle.automation.report import Report


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--name", default="gpu-lifecycle", show_default=True, help="The Pulumi project's name.")
@click.option("--sandbox", is_flag=True, help="Add a stack `sandbox`, of the sample charts, to try things on.")
def init(folder: Path, name: str, sandbox: bool) -> None:
    """Start a Pulumi project in DIR, bound to this Python, with GitHub workflows and RBAC roles."""
    from gpu_lifecycle.automation.scaffold import init_project
    from gpu_lifecycle.sandbox.handle import Sandbox

    with common.reporting():
        for path in init_project(folder, name, Sandbox.named("default") if sandbox else None):
            common.tell(f"wrote {path}")
        common.tell(
            f'Next: cd {shlex.quote(str(folder))} && gpu-lifecycle tools install && eval "$(gpu-lifecycle tools env)"'
        )


@click.command()
@click.argument("role", type=click.Choice(["read", "apply"]))
def rbac(role: str) -> None:
    """Print a ServiceAccount with the rights to plan (read), or to run up and destroy (apply)."""
    from gpu_lifecycle.automation.roles import role_text

    click.echo(role_text(role), nl=False)


def _run(
    action: Callable[["Request", "Report"], None],
    stack: str,
    folder: Path,
    allow: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    output: str,
) -> None:
    from gpu_lifecycle.automation.lifecycle import Request
    from gpu_lifecycle.automation.report import Report
    from gpu_lifecycle.model.waivers import environment_waivers, parse_waivers
    from gpu_lifecycle.program.project import Project

    report = Report(stack)
    with common.reporting(output, report.to_json):
        waivers = [*parse_waivers(allow, "--allow"), *environment_waivers()]
        action(Request(Project.around(folder), stack, common.confirmer(yes=yes, dry_run=dry_run), waivers), report)


@click.command()
@common.stack_option
@common.folder_option
@common.allow_option
@common.yes_option
@common.dry_run_option
@common.output_option
@click.option("--refresh", is_flag=True, help="First read the live objects, so that missing ones are made again.")
@click.option(
    "--plan",
    "saved_plan",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Go on only if this plan, from `plan --save`, still holds.",
)
def up(refresh: bool, saved_plan: Path | None, **options: Any) -> None:
    """Make the cluster match the stack file."""
    from gpu_lifecycle.automation import lifecycle

    _run(partial(lifecycle.up, refresh=refresh, saved_plan=saved_plan), **options)


@click.command()
@common.stack_option
@common.folder_option
@common.allow_option
@common.yes_option
@common.dry_run_option
@common.output_option
def destroy(**options: Any) -> None:
    """Remove all that the stack installed."""
    from gpu_lifecycle.automation import lifecycle

    _run(lifecycle.destroy, **options)
