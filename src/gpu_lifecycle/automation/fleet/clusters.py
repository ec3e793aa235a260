"""This module finds a stack's cluster, for a command that reads the cluster and needs nothing else of the stack."""

from gpu_lifecycle.automation.pulumi_cli import early_settings
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.target import Connection
from gpu_lifecycle.program.prepare import connect, connection_of
from gpu_lifecycle.program.project import Project


def cluster_of(project: Project, stack: str) -> tuple[Cluster, Connection]:
    """Connect to it. Pulumi's backend is asked only if the stack file does not name the cluster.

    A relative kubeconfig needs the project as working folder.
    """
    settings = early_settings(project, stack)
    if settings and settings.cluster:
        connection = connection_of(settings)
        return connect(settings, connection)[0], connection
    # Imported only here: Pulumi's SDK is slow to load.
    from gpu_lifecycle.automation.engine import Engine, Request
    from gpu_lifecycle.automation.report import Report

    stored = Engine(Request(project, stack), Report(stack)).stored()
    if not stored.platforms:
        raise ConfigError(
            f"Neither the stack file nor Pulumi's state names a cluster for stack {stack}. Run `up` first."
        )
    if len({platform.target.cluster_uid for platform in stored.platforms}) > 1:
        raise ConfigError(
            f"Stack {stack} spans the clusters {stored.cluster_names}. Check each one with `doctor --context`."
        )
    return stored.platforms[0].connect(), stored.platforms[0].target.connection
