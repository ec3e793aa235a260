"""`plan`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_lifecycle.cli import common

if TYPE_CHECKING:
    from gpu_lifecycle.review.page import Section

CHANGES_PENDING = 4
page_option = click.option(
    "--output",
    "-o",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="The result goes to stdout. Markdown fits a pull request's comment.",
)
exitcode_option = click.option("--detailed-exitcode", is_flag=True, help="Exit with 4 if there are changes or drift.")


def show(output: str, heading: Callable[[Callable[[str], str]], str], sections: Sequence["Section"]) -> None:
    """`heading` is given the way to quote a name."""
    from gpu_lifecycle.review import page

    if output == "markdown":
        click.echo(page.as_markdown(heading(page.code), sections))
    elif output == "text":
        click.echo(page.as_text(heading(str), sections))


@click.command()
@common.stack_option
@common.folder_option
@common.allow_option
@page_option
@exitcode_option
@click.option("--destroy", is_flag=True, help="Show the ordered teardown and its blockers.")
@click.option("--drift", is_flag=True, help="Show what others have changed since the last `up`.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Also write the plan, for `up --plan`.")
def plan(
    stack: str,
    folder: Path,
    allow: tuple[str, ...],
    output: str,
    detailed_exitcode: bool,
    destroy: bool,
    drift: bool,
    save: Path | None,
) -> None:
    """Show what `up` would do. It changes nothing on the cluster."""
    from gpu_lifecycle.automation.destroy_plan import Teardown, plan_teardown
    from gpu_lifecycle.automation.drift import Drift, find_drift
    from gpu_lifecycle.automation.plans import Plan, make_plan, save_plan
    from gpu_lifecycle.automation.request import Request
    from gpu_lifecycle.model.errors import LifecycleError, Refused
    from gpu_lifecycle.model.waivers import environment_waivers, parse_waivers
    from gpu_lifecycle.program.project import Project
    from gpu_lifecycle.review.page import Section

    if destroy + drift + bool(save) > 1:
        raise click.UsageError("Choose one of --destroy, --drift and --save.")
    modes: dict[str, tuple[Any, Any]] = {
        "Plan for": (Plan, make_plan),
        "Teardown of": (Teardown, plan_teardown),
        "Drift of": (Drift, find_drift),
    }
    title = "Teardown of" if destroy else "Drift of" if drift else "Plan for"
    result, fill = modes[title][0](stack), modes[title][1]

    def tell(verdict: str, sections: Sequence[Section]) -> None:
        def heading(quoted: Callable[[str], str]) -> str:
            cluster = f" on cluster {quoted(result.cluster)}" if result.cluster else ""
            return f"{title} stack {quoted(stack)}{cluster}: {verdict}"

        show(output, heading, sections)

    with common.reporting(output, result.to_json, findings_shown=output == "text"):
        try:
            waivers = [*parse_waivers(allow, "--allow"), *environment_waivers()]
            fill(Request(Project.around(folder), stack, waivers=waivers), result)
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
