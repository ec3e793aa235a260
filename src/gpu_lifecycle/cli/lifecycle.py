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
@click.option("--name", default="gpu-lifecycle", show_default=True, help="Give the Pulumi project this name.")
@click.option(
    "--sandbox",
    is_flag=True,
    help="Also write a stack named `sandbox`, which installs sample charts on the cluster of `sandbox up`.",
)
def init(folder: Path, name: str, sandbox: bool) -> None:
    """Create a Pulumi project for your clusters.

    The project is written to the directory DIR. It has an example stack file, a JSON Schema for your editor, GitHub
    workflows and RBAC roles. It runs with the Python environment that this command runs in.
    """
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
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="Also grant access to this API group, for a chart that is not built in. You can repeat this option.",
)
def rbac(role: str, groups: tuple[str, ...]) -> None:
    """Print the RBAC manifests that a CI pipeline needs.

    The output is a ServiceAccount, a ClusterRole and their binding. The `read` role is enough for `plan` and
    `doctor`. The `apply` role is enough for `up` and `destroy`.
    """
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
@click.option(
    "--refresh",
    is_flag=True,
    help="Also undo drift: restore the fields that others have edited on the cluster. The same safety checks apply.",
)
@click.option(
    "--plan",
    "saved_plan",
    type=common.FILE,
    help="Apply the change only if it still matches this file, which `plan --save` wrote.",
)
@common.lost_stack_option
def up(**options: Any) -> None:
    """Install, upgrade or remove add-ons to match the stack file.

    It previews the change, runs the safety checks and the policy pack, and asks before it writes. If these find a
    blocker, the cluster is not changed.
    """
    from gpu_lifecycle.automation import lifecycle

    _run(lifecycle.up, **options)


@click.command()
@common.stack_options
@common.allow_option
@common.dialog_options
def destroy(**options: Any) -> None:
    """Uninstall everything that the stack installed.

    Objects are deleted in an order that lets each controller clean up first. The command refuses to start if it would
    delete users' objects or disrupt running work.
    """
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
@click.option(
    "--cluster-uid",
    "cluster_uids",
    multiple=True,
    metavar="UID",
    help="Forget the cluster whose kube-system namespace has this UID, even if it answers or the login fails. You "
    "can repeat this option.",
)
def forget(**options: Any) -> None:
    """Remove a deleted cluster from the stack's Pulumi state.

    Use it when a cluster is gone for good, so that `destroy` can no longer reach it. It drops the resources of every
    cluster of the stack that does not answer. No cluster is changed.
    """
    from gpu_lifecycle.automation import rebinding

    _edit_state(rebinding.forget, **options)


@click.command()
@common.stack_options
@common.dialog_options
def rebind(**options: Any) -> None:
    """Move a stack to a cluster that was rebuilt or restored.

    A stack refuses any cluster but the one that it was installed on. This command lets it move to the cluster that
    its settings now reach. No cluster is changed until the next `up`.
    """
    from gpu_lifecycle.automation import rebinding

    _edit_state(rebinding.rebind, **options)
