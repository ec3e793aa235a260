"""This module defines the `bundle` and `verify` commands."""

import os
import socket
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.cli.diagnosis import stuck_after_option, tally
from gpu_lifecycle.cli.target import Duration, Target, namespace_option, target_options
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError, Refused
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.results import Result, Status, table


@click.command()
@target_options
@click.option(
    "--to",
    "path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the archive to this file. The default is gpu-bundle-TIME.zip.",
)
@click.option(
    "--format",
    "syntax",
    type=click.Choice(["json", "yaml"]),
    default="json",
    help="Write the files inside the archive in this format.",
)
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="NAME",
    help="Collect only this node, and leave out the other nodes and their DaemonSet pods. You can repeat this option.",
)
@namespace_option(
    "namespaces",
    multiple=True,
    help="Collect this namespace as well as those of the add-ons. You can repeat this option.",
)
@click.option(
    "--log-lines",
    type=click.IntRange(0, 10**6),
    default=5000,
    show_default=True,
    help="Keep this many lines from the end of each container's log.",
)
@stuck_after_option
@common.output_option
def bundle(
    target: Target,
    path: Path | None,
    syntax: str,
    nodes: tuple[str, ...],
    namespaces: tuple[str, ...],
    log_lines: int,
    stuck_after: int,
    output: str,
) -> None:
    """Collect a support archive from a cluster.

    The ZIP file holds objects, events, logs and the findings of `doctor`. Secrets are removed where they can be
    recognised, so look through it before you share it. `doctor --bundle` can diagnose it without the cluster. This
    command needs no stack.
    """
    from gpu_lifecycle.cluster.archive import new_bundle
    from gpu_lifecycle.doctor.bundle import Order, collect
    from gpu_lifecycle.doctor.diagnosis import Criteria

    with common.reporting(output) as result:
        cluster, connection = target.connect()
        path = path or Path(f"gpu-bundle-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.zip")
        order = Order(connection.context, nodes, namespaces, log_lines, Criteria(stuck_after))
        with new_bundle(path, syntax) as archive:
            problems = collect(cluster, order, archive)
        result.update(path=str(path), findings=[problem.to_json() for problem in problems])
        if output == "text":
            for problem in problems:
                common.tell(problem.text().partition("\n")[0])
            common.tell(f"Wrote {path}: {tally(problems)} Look through it before you share it.")


@click.command()
@target_options
@click.option(
    "--local",
    is_flag=True,
    help="Check the GPUs of this machine through NVIDIA's NVML library. If you also name a node or a cluster, the "
    "result is compared with the node's labels.",
)
@click.option(
    "--node",
    default="",
    metavar="NAME",
    help="With --local, compare with the labels of this node. The default is $NODE_NAME, or else the host name.",
)
@click.option(
    "--smoke", is_flag=True, help="Also run a test Job on one GPU of each vendor, and delete the Job afterwards."
)
@click.option(
    "--smoke-image",
    default="",
    metavar="IMAGE",
    help="Run the test Job with this image, in place of the default from Docker Hub.",
)
@namespace_option(default="default", show_default=True, help="Run the test Job in this namespace.")
@click.option(
    "--timeout", type=Duration(), default="5m", show_default=True, help="Wait this long for the test Job to finish."
)
@stuck_after_option
@common.yes_option
@common.output_option
def verify(
    target: Target,
    local: bool,
    node: str,
    smoke: bool,
    smoke_image: str,
    namespace: str,
    timeout: int,
    stuck_after: int,
    yes: bool,
    output: str,
) -> None:
    """Check that pods can be scheduled on the cluster's GPUs.

    It runs the checks of `doctor`, and prints a table that covers the operators' pods, the GPU nodes, the webhooks
    and the queues. It needs no stack. It exits with 3 if a check fails.
    """

    results: list[Result] = []

    def document() -> dict[str, Any]:
        findings = [each.finding().to_json() for each in results if each.status is not Status.OK]
        return {"findings": findings, "checks": [each.to_json() for each in results]}

    with common.reporting(output, document):
        if (local and smoke) or (node and not local) or (smoke_image and not smoke):
            raise ConfigError(
                "--node needs --local, and --smoke-image needs --smoke. Use --local or --smoke, not both."
            )
        if local:
            results += _on_this_machine(target, node)
        else:
            confirm = common.Dialog(yes).confirm if smoke else None
            results += _on_the_cluster(target, confirm, namespace, smoke_image, timeout, stuck_after)
        if output == "text":
            faults = (each for each in results if each.status is not Status.OK)
            fixes = dict.fromkeys(f"[verify-{each.check}] {each.fix}" for each in faults)
            common.tell("\n".join([table(results), *([""] if fixes else []), *fixes]))
    if any(each.status is Status.FAILED for each in results):
        sys.exit(Refused.exit_code)


def _on_this_machine(target: Target, node_name: str) -> list[Result]:
    from gpu_lifecycle.catalog import CATALOG

    def local_results(node: Obj | None) -> list[Result]:
        checks = filter(None, (entry.checks.on_host for entry in CATALOG.values()))
        return [result for check in checks for result in check(node)]

    if not target.is_named and not node_name:
        fix = "To compare them, add --node NAME, --context NAME or --in-cluster."
        skipped = Result("labels", "this machine", Status.WARNING, "not compared: no cluster was named", fix)
        return [*local_results(None), skipped]
    cluster, connection = target.connect()
    name = node_name or os.environ.get("NODE_NAME") or socket.gethostname().lower()
    node = cluster.get(kinds.NODE.named(name))
    if node is None:
        raise ConfigError(f"'{connection.name}' has no node '{name}'. Name this machine's node with --node.")
    return local_results(node)


def _on_the_cluster(
    target: Target, confirm: Callable[[str], bool] | None, namespace: str, image: str, timeout: int, stuck_after: int
) -> list[Result]:
    from gpu_lifecycle.cluster.snapshot import Snapshot
    from gpu_lifecycle.doctor import verify as verification
    from gpu_lifecycle.doctor.diagnosis import Criteria, Diagnosis
    from gpu_lifecycle.doctor.smoke import run_smoke, smoke_jobs

    cluster, connection = target.connect()
    snapshot = Snapshot(cluster)
    results = verification.verify(Diagnosis(snapshot, Criteria(stuck_after)))
    jobs = smoke_jobs(snapshot, namespace, image, timeout) if confirm else {}
    question = f"Run a Job on one GPU of {', '.join(jobs)} in {namespace} on '{connection.name}'?"
    if jobs and confirm and confirm(question):
        results += [run_smoke(cluster, addon, job, timeout) for addon, job in jobs.items()]
    return results
