"""This module assembles the `gpu-lifecycle` command from its subcommands."""

import os

import click

from gpu_lifecycle.cli import backups, common, diagnosis, fleet, helm, lifecycle, plan, sandbox, sources, support, tools
from gpu_lifecycle.cli.outdated import outdated
from gpu_lifecycle.cli.render import render
from gpu_lifecycle.model.progress import LOG_VARIABLE, configure_logging


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="gpu-lifecycle")
def main() -> None:
    """Install, upgrade and remove GPU operators on Kubernetes, and repair stuck clusters.

    A stack is one cluster's list of add-ons, such as NVIDIA's GPU Operator or Kueue. Start with `init`, edit the
    stack file, and run `plan` and `up`. To examine any cluster, run `doctor`, which needs no stack.

    Checks report findings. A blocker is a finding that stops the run.

    The exit code is 0 for success, 1 for a failure, 2 for wrong usage or configuration, 3 if a blocker was found, and
    4 if --detailed-exitcode is given and changes are pending.
    """


def _be_verbose(context: click.Context, option: click.Parameter, times: int) -> None:
    if times:
        os.environ[LOG_VARIABLE] = "info" if times == 1 else "debug"
    with common.reporting():
        configure_logging()


def _add_verbose_option(command: click.Command) -> None:
    about = "Log each decision, such as a delete or a refusal, with its evidence. Use -vv to log every request too."
    click.option("--verbose", "-v", count=True, expose_value=False, callback=_be_verbose, help=about)(command)
    for below in command.commands.values() if isinstance(command, click.Group) else ():
        _add_verbose_option(below)


for command in (
    *(lifecycle.init, lifecycle.rbac, plan.plan, lifecycle.up, lifecycle.destroy, fleet.fleet),
    *(lifecycle.forget, lifecycle.rebind),
    *(render, outdated),
    *(diagnosis.doctor, diagnosis.repair, diagnosis.reset, support.bundle, support.verify),
    *(backups.backup, backups.restore, helm.adopt, helm.handback),
    *(sources.config, sources.images, sources.charts, sandbox.demo, sandbox.sandbox, tools.tools),
):
    main.add_command(command)
_add_verbose_option(main)
