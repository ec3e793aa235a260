"""This module holds the options, the output and the error handling that the commands share."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_lifecycle.model.errors import ConfigError, LifecycleError, Refused
from gpu_lifecycle.model.findings import Waiver
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.toolchain.tools import KUBERNETES

if TYPE_CHECKING:
    from gpu_lifecycle.program.project import Project

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def option_group(*options: Decorator, record: Any = None) -> Decorator:
    """Combine options into one decorator.

    With a dataclass as `record`, the command gets their values in one argument, which is named after that class.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**given: Any) -> None:
            if record:
                given[record.__name__.lower()] = record(**{each.name: given.pop(each.name) for each in fields(record)})
            command(**given)

        decorated: Command = call
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


@dataclass(frozen=True)
class Dialog:
    """A dialog is how a command that changes something talks to its user: --yes, --dry-run and --output."""

    yes: bool = False
    dry_run: bool = False
    output: str = "text"

    def show(self, text: str) -> None:
        """Print to stdout, or to stderr if stdout is reserved for JSON."""
        (tell if self.output == "text" else say)(text)

    def confirm(self, question: str) -> bool:
        """Return whether to go on, which a dry run does not. Raise if the user declines or cannot be asked."""
        if self.dry_run or self.yes:
            return not self.dry_run
        try:
            if click.confirm(printable(question), err=True):
                return True
        except click.Abort:
            click.echo(err=True)
            raise ConfigError(
                "The question was not answered, so nothing was changed. In a non-interactive run, pass --yes."
            ) from None
        raise LifecycleError("Declined. Nothing was changed.")


output_option = click.option(
    "--output",
    "-o",
    type=click.Choice(["text", "json"]),
    default="text",
    help="Choose the format. With json, one document goes to stdout, also on failure, and progress goes to stderr.",
)
folder_option = click.option(
    "--cwd",
    "-C",
    "folder",
    type=EXISTING_FOLDER,
    default=".",
    help="Use the Pulumi project that contains this directory. The default is the current directory.",
)
stack_options = option_group(
    click.option(
        "--stack",
        "-s",
        required=True,
        metavar="NAME",
        help="Use this stack. Its settings are in stacks/Pulumi.NAME.yaml.",
    ),
    folder_option,
)
allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="ID[:ADDON][@CHANGE]",
    help="Waive a blocker for this run, so that the run continues despite it. Copy the value from the finding. "
    "You can repeat this option.",
)
kube_version_option = click.option(
    "--kube-version",
    metavar="VERSION",
    default=KUBERNETES.version,
    show_default=True,
    help="Render the charts for this Kubernetes version.",
)
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Run the checks and show the steps, but change nothing.")
dialog_options = option_group(yes_option, dry_run_option, output_option, record=Dialog)


def _name_lost_stacks(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> None:
    from gpu_lifecycle.model.ownership import LOST_STACK_VARIABLE

    if names:
        os.environ[LOST_STACK_VARIABLE] = ",".join(names)


lost_stack_option = click.option(
    "--lost-stack",
    multiple=True,
    metavar="MARKER",
    expose_value=False,
    callback=_name_lost_stacks,
    help="Take over the objects of a stack whose Pulumi state is lost. MARKER is the value of their "
    "gpu-lifecycle/stack label, such as gpu-lifecycle.prod. You can repeat this option.",
)


def project_around(folder: Path) -> "Project":
    from gpu_lifecycle.program.project import Project

    return Project.around(folder)


def waivers(allow: tuple[str, ...]) -> list[Waiver]:
    """Return the waivers from --allow and from the environment."""
    from gpu_lifecycle.model.waivers import environment_waivers, parse_waivers

    return [*parse_waivers(allow, "--allow"), *environment_waivers()]


def tell(text: str) -> None:
    click.echo(printable(text))


@contextmanager
def reporting(
    output: str = "text", result: Callable[[], dict[str, Any]] = dict, *, findings_shown: bool = False
) -> Iterator[dict[str, Any]]:
    """Turn our errors into a message and an exit code. With JSON, print the result whatever happens.

    The result is what `result` returns at the end, and what the block has put in the dictionary that it is given.
    """
    failure = None
    document: dict[str, Any] = {"findings": []}
    try:
        yield document
    except LifecycleError as error:
        failure = error
        if not (findings_shown and isinstance(error, Refused)):
            say(str(error) if isinstance(error, Refused) else f"error: {error}")
    if output == "json":
        document.update(result(), error=None if isinstance(failure, Refused | None) else str(failure))
        blockers = [finding.to_json() for finding in failure.findings] if isinstance(failure, Refused) else []
        document["findings"] += [finding for finding in blockers if finding not in document["findings"]]
        click.echo(json.dumps(document, indent=2))
    if failure:
        sys.exit(failure.exit_code)
