"""This module defines the `plan` command, and the text and Markdown output that it shares with `fleet`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.review import page
from gpu_lifecycle.review.page import Section

CHANGES_PENDING = 4
page_option = click.option(
    "--output",
    "-o",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="Choose the format of the result, which goes to stdout. Use markdown for a comment on a pull request.",
)
exitcode_option = click.option(
    "--detailed-exitcode", is_flag=True, help="Exit with 4 if there are changes to apply, or if there is drift."
)


def show(output: str, heading: str, sections: Sequence[Section]) -> None:
    if output == "markdown":
        click.echo(page.as_markdown(heading, sections))
    elif output == "text":
        click.echo(page.as_text(heading, sections))


@click.command()
@common.stack_options
@common.allow_option
@page_option
@exitcode_option
@click.option("--destroy", is_flag=True, help="Show what `destroy` would delete, in order, and what would block it.")
@click.option("--drift", is_flag=True, help="Show only what others have changed on the cluster since the last `up`.")
@click.option("--refresh", is_flag=True, help="Show what `up --refresh` would do, which also undoes that drift.")
@click.option(
    "--save",
    type=common.FILE,
    help="Also save the plan to this file, so that `up --plan` can apply exactly what was reviewed.",
)
def plan(
    stack: str,
    folder: Path,
    allow: tuple[str, ...],
    output: str,
    detailed_exitcode: bool,
    destroy: bool,
    drift: bool,
    refresh: bool,
    save: Path | None,
) -> None:
    """Show what `up` would change, and what would block it.

    It runs the same checks as `up`, and changes nothing on the cluster.
    """
    from gpu_lifecycle.automation.destroy_plan import Teardown, plan_teardown
    from gpu_lifecycle.automation.drift import Drift, find_drift
    from gpu_lifecycle.automation.engine import Request
    from gpu_lifecycle.automation.plans import Plan, make_plan, save_plan

    if destroy + drift + bool(save or refresh) > 1:
        raise click.UsageError("--destroy and --drift cannot be combined with each other, --save or --refresh.")
    result: Any
    fill: Callable[..., None]
    if destroy:
        title, result, fill = "Teardown of", Teardown(stack), plan_teardown
    elif drift:
        title, result, fill = "Drift of", Drift(stack), find_drift
    else:
        title, result, fill = "Plan for", Plan(stack), partial(make_plan, refresh=refresh)

    def tell(verdict: str, sections: Sequence[Section]) -> None:
        quoted = page.code if output == "markdown" else str
        cluster = f" on cluster {quoted(result.cluster)}" if result.cluster else ""
        show(output, f"{title} stack {quoted(stack)}{cluster}: {verdict}", sections)

    with common.reporting(output, result.to_json, findings_shown=output == "text"):
        try:
            waivers = common.waivers(allow)
            fill(Request(common.project_around(folder), stack, waivers=waivers), result)
        except Refused as refusal:
            result.add_findings(list(refusal.findings))
            tell(f"blocked; {result.verdict()}", result.sections())
            raise
        except LifecycleError as error:
            if output == "markdown":
                tell("failed", [Section("Error", [str(error)])])
            raise
        finally:
            # Also when it failed, so that no older plan is left to be taken for this one.
            if save:
                save_plan(result, save)
        tell(result.verdict(), result.sections())
    if detailed_exitcode and result.pending:
        sys.exit(CHANGES_PENDING)
