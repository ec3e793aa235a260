"""This module defines `outdated`, which says what is newer than a stack's add-ons and how to get there."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.text import aligned, some

if TYPE_CHECKING:
    from gpu_lifecycle.automation.outdated import Comparison


@click.command()
@common.stack_options
@click.option(
    "--mirror",
    default="",
    metavar="SOURCE",
    help="Look for versions only in this directory, chart repository or OCI registry.",
)
@common.output_option
def outdated(stack: str, folder: Path, mirror: str, output: str) -> None:
    """Show which add-ons have a newer version.

    For each add-on, it prints the running version, the newest version, the supported upgrade steps between them, and
    the default driver of each step. It needs the stack file and the cluster. It exits with 1 if it cannot tell for
    some add-on, for example because the chart repository or the cluster cannot be read.
    """
    from pydantic.alias_generators import to_camel

    from gpu_lifecycle.automation.outdated import Status, compare_versions
    from gpu_lifecycle.automation.pulumi_cli import settings_with_logins
    from gpu_lifecycle.model.ownership import stack_id
    from gpu_lifecycle.program.project import short_name

    with common.reporting(output) as result:
        project = common.project_around(folder)
        marker = stack_id(project.name, short_name(stack))
        compared = compare_versions(settings_with_logins(project, stack), project.root, marker, mirror)
        result["addons"] = [{to_camel(key): value for key, value in asdict(each).items()} for each in compared]
        if output == "text":
            common.tell("\n".join(_page(compared)) if compared else "The stack manages no add-on.")
        if unknown := [each.addon for each in compared if each.status is Status.UNKNOWN]:
            raise LifecycleError(f"It is unknown whether these are up to date: {some(unknown)}.")


def _page(compared: Sequence["Comparison"]) -> Iterator[str]:
    rows = [("ADDON", "RUNNING", "NEWEST", "STATUS", "SOURCE")]
    rows += [(e.addon, e.running or "-", e.newest or "-", e.status.value, e.source or "-") for e in compared]
    yield from aligned(rows)
    for each in compared:
        if lines := list(_details(each)):
            yield f"\n{each.addon}:"
            yield from (f"  {line}" for text in lines for line in text.splitlines())


def _details(found: "Comparison") -> Iterator[str]:
    def line(version: str, *notes: str) -> str:
        driver = found.drivers.get(version, "")
        said = [f"default driver {driver or 'unknown'}" if driver != "" else "", *notes]
        return "; ".join([version, *filter(None, said)]).replace("; ", ": ", 1)

    start = found.running or found.configured
    if start and (found.route or found.drivers):
        yield "   " + line(start, "" if found.running else "from the stack file")
    elif found.drivers:
        yield from ("   " + line(version) for version in found.drivers)
    for step in found.route:
        lack = "" if step.available else "the source has no such release"
        yield "-> " + line(step.version, step.kubernetes and f"Kubernetes {step.kubernetes}", lack)
    if found.pinned_driver:
        yield f"The stack's values set the driver to {found.pinned_driver}, whatever the default."
    yield from found.problems
