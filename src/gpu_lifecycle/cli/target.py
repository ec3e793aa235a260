"""This module holds the options by which a command that needs no stack names its cluster."""

import os
import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.model.errors import ConfigError

if TYPE_CHECKING:
    from gpu_lifecycle.cluster.client import Cluster
    from gpu_lifecycle.model.target import Connection


@dataclass(frozen=True)
class Target:
    """A target is the cluster that the command line names."""

    kubeconfig: str
    context: str
    in_cluster: bool

    @property
    def is_named(self) -> bool:
        return bool(self.kubeconfig or self.context or self.in_cluster)

    def connect(self) -> tuple["Cluster", "Connection"]:
        from gpu_lifecycle.cluster.client import Cluster
        from gpu_lifecycle.cluster.credentials import KUBECONFIG_VARIABLE, current_context
        from gpu_lifecycle.model.target import Connection

        if self.in_cluster and (self.kubeconfig or self.context):
            raise ConfigError("--in-cluster uses the pod's service account. Leave out --kubeconfig and --context.")
        if self.kubeconfig:
            os.environ.pop(KUBECONFIG_VARIABLE, None)  # It overrides a stack's path, but not one that was just typed.
        context = "" if self.in_cluster else self.context or current_context(self.kubeconfig)
        connection = Connection(context=context, kubeconfig=self.kubeconfig)
        return Cluster.connect(connection), connection


class Duration(click.ParamType):  # type: ignore[type-arg]  # Only newer versions of Click take one.
    """This option type reads a duration, such as 90s or 1h30m, as seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from gpu_lifecycle.model.settings import to_seconds

        try:
            return int(to_seconds(value))
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def namespace_name(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    """Check a namespace option. An empty name, as from an unset shell variable, would mean the whole cluster."""
    is_typed = ctx.get_parameter_source(param.name or "") is not click.core.ParameterSource.DEFAULT
    for name in ([value] if isinstance(value, str) else value or ()) if is_typed else ():
        if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise click.BadParameter(
                f"{name!r} is not a valid namespace name. Use at most 63 characters from a-z, 0-9 and '-'."
            )
    return value


def _kubeconfig_path(ctx: click.Context, param: click.Parameter, value: str) -> str:
    """Refuse a kubeconfig's content as its path. This runs first, or Click would echo it as extra arguments."""
    from gpu_lifecycle.model.settings import NOT_A_PATH, is_file_content

    if is_file_content(value):
        raise click.UsageError(f"--kubeconfig {NOT_A_PATH}.")
    return value


namespace_option = partial(click.option, "--namespace", "-n", metavar="NS", callback=namespace_name)
target_options = common.option_group(
    click.option(
        "--kubeconfig",
        default="",
        metavar="FILE",
        callback=_kubeconfig_path,
        is_eager=True,
        help="Read this kubeconfig file. The default is $KUBECONFIG, or else ~/.kube/config.",
    ),
    click.option(
        "--context",
        default="",
        metavar="NAME",
        help="Use this context of the kubeconfig. The default is its current context.",
    ),
    click.option(
        "--in-cluster", is_flag=True, help="Connect with the service account of the pod in which this command runs."
    ),
    record=Target,
)
