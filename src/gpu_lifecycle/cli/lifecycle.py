"""This module defines the `init`, `rbac`, `up`, `destroy`, `forget` and `rebind` commands."""

import shlex
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gpu_lifecycle.cli import common


@click.command()
@click.argument("folder", metavar="DIR", type=common.FOLDER)
@click.option("--name", default="gpu-lifecycle", show_default=True, help="The Pulumi project's name.")
@click.option("--sandbox", is_flag=True, help="Add a stack `sandbox`, of the sample charts, to try things on.")
def init(folder: Path, name: str, sandbox: bool) -> None:
    """Start a Pulumi project in DIR, bound to this Python, with GitHub workflows and RBAC roles."""
    from gpu_lifecycle.automation.scaffold import init_project

    with common.reporting():
        box = None
        if sandbox:
            from gpu_lifecycle.sandbox.handle import Sandbox

            box = Sandbox.named("default")
        for path in init_project(folder, name, box):
            common.tell(f"wrote {path}")
        common.tell(
            f'Next: cd {shlex.quote(str(folder))} && gpu-lifecycle tools install && eval "$(gpu-lifecycle tools env)"'
        )


@click.command()
@click.argument("role", type=click.Choice(["read", "apply"]))
@click.option("--group", "groups", multiple=True, metavar="NAME", help="An API group of a chart that is not built in.")
def rbac(role: str, groups: tuple[str, ...]) -> None:
    """Print a ServiceAccount with the rights to plan (read), or to run up and destroy (apply)."""
    from gpu_lifecycle.automation.roles import role_text

    click.echo(role_text(role, groups), nl=False)


def _run(
    action: Callable[..., None], stack: str, folder: Path, allow: tuple[str, ...], dialog: common.Dialog, **options: Any
) -> None:
    from gpu_lifecycle.automation.engine import Request
    from gpu_lifecycle.automation.report import Report

    report = Report(stack)
    with common.reporting(dialog.output, report.to_json):
        waivers = common.waivers(allow)
        action(Request(common.project_around(folder), stack, dialog.confirm, waivers), report, **options)


@click.command()
@common.stack_options
@common.allow_option
@common.dialog_options
@click.option("--refresh", is_flag=True, help="First read the live objects, so that missing ones are made again.")
@click.option(
    "--plan", "saved_plan", type=common.FILE, help="Go on only if this plan, from `plan --save`, still holds."
)
@common.lost_stack_option
def up(**options: Any) -> None:
    """Apply the stack file to the cluster."""
    from gpu_lifecycle.automation import lifecycle

    _run(lifecycle.up, **options)


@click.command()
@common.stack_options
@common.allow_option
@common.dialog_options
def destroy(**options: Any) -> None:
    """Remove all that the stack installed."""
    from gpu_lifecycle.automation import lifecycle

    _run(lifecycle.destroy, **options)


def _edit_state(action: Callable[..., None], stack: str, folder: Path, dialog: common.Dialog, **options: Any) -> None:
    from gpu_lifecycle.automation.engine import Request
    from gpu_lifecycle.automation.rebinding import Rebinding

    result = Rebinding(stack)
    with common.reporting(dialog.output, lambda: asdict(result)):
        action(Request(common.project_around(folder), stack, dialog.confirm), result, **options)


@click.command()
@common.stack_options
@common.dialog_options
@click.option("--cluster-uid", "cluster_uids", multiple=True, metavar="UID", help="This cluster, even if it answers.")
def forget(**options: Any) -> None:
    """Drop a cluster that is gone for good from the stack's state. No cluster is changed."""
    from gpu_lifecycle.automation import rebinding

    _edit_state(rebinding.forget, **options)


@click.command()
@common.stack_options
@common.dialog_options
def rebind(**options: Any) -> None:
    """Bind the stack to the rebuilt or restored cluster that it now reaches. No cluster is changed."""
    from gpu_lifecycle.automation import rebinding

    _edit_state(rebinding.rebind, **options)
