"""This module defines the `doctor`, `repair` and `reset` commands."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.cli.target import Duration, Target, namespace_name, namespace_option, target_options
from gpu_lifecycle.model.errors import ConfigError, LifecycleError, Refused
from gpu_lifecycle.model.memory import collect_rarely
from gpu_lifecycle.model.objects import refs
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.text import count, some, suggest

if TYPE_CHECKING:
    from gpu_lifecycle.cluster.session import Session
    from gpu_lifecycle.cluster.snapshot import Snapshot
    from gpu_lifecycle.doctor.diagnosis import Criteria
    from gpu_lifecycle.doctor.problems import Problem, Remedy
    from gpu_lifecycle.doctor.repair import Repair

_MOST_STEPS_SHOWN = 100
stuck_after_option = click.option(
    "--stuck-after",
    type=Duration(),
    default="10m",
    show_default=True,
    help="Count something that may still be in progress, such as a deletion or a starting pod, as stuck after "
    "this long. Write seconds, or a form like 90s or 1h30m.",
)
_abandon_option = click.option(
    "--abandon",
    multiple=True,
    metavar="NS",
    callback=namespace_name,
    help="Treat the stopped or crashing controllers in this namespace as gone for good, so that `repair` cleans "
    "up after them. You can repeat this option.",
)
_target_option = click.option(
    "--target",
    "named",
    multiple=True,
    metavar="NAME",
    help="Include the repair steps that need your explicit consent, because the evidence for them is not "
    "conclusive. The finding prints the NAME to give. You can repeat this option.",
)
_change_options = common.option_group(
    click.option(
        "--backup-dir",
        type=common.FOLDER,
        help="Save objects in this directory before they are changed or deleted. The default is backups/, but if the "
        "variable CI is set you must name one.",
    ),
    click.option(
        "--timeout",
        type=Duration(),
        default="5m",
        show_default=True,
        help="Give up on any single wait, such as for a deletion, after this long.",
    ),
    common.allow_option,
    common.dialog_options,
)


def _findings_text(problems: Sequence["Problem"]) -> str:
    return "".join(f"{problem.text()}\n\n" for problem in problems)


def _steps_text(steps: Sequence["Remedy"], context: str) -> str:
    lines = [f"{n:>3}. {step}\n       {step.command(context)}" for n, step in enumerate(steps[:_MOST_STEPS_SHOWN], 1)]
    more = len(steps) - _MOST_STEPS_SHOWN
    return "\n".join([*lines, *([f"     and {more} more; --output json lists them all"] if more > 0 else [])])


def tally(problems: Sequence["Problem"]) -> str:
    from gpu_lifecycle.doctor.problems import UNCHECKED

    blockers = sum(problem.finding.blocks for problem in problems)
    partial = ", among what could be checked" if any(problem.finding.id == UNCHECKED for problem in problems) else ""
    return f"{count(blockers, 'blocker')}, {count(len(problems) - blockers, 'warning')}{partial}."


def _outcome_text(run: "Repair", left: Sequence["Problem"]) -> str:
    idle = "No repair step was taken." if run.left else "Nothing to repair."
    taken = f"Took {count(len(run.done), 'step')}." if run.planned else idle
    return f"{_findings_text(left)}{taken} Left: {tally(left)}"


def _session(target: Target, name: str, allow: tuple[str, ...], backup_dir: Path | None) -> "Session":
    from gpu_lifecycle.backup.files import BACKUP_DIR_VARIABLE
    from gpu_lifecycle.cluster.session import Session
    from gpu_lifecycle.model.target import ClusterTarget

    waivers = common.waivers(allow)
    if backup_dir:
        os.environ[BACKUP_DIR_VARIABLE] = str(backup_dir)
    cluster, connection = target.connect()
    return Session(cluster, ClusterTarget(stack=name, connection=connection, cluster_uid=cluster.uid()), waivers)


def _place(session: "Session") -> str:
    return f"'{session.target.connection.name}' ({session.cluster.endpoint.server})"


@dataclass(frozen=True)
class Source:
    """A source is what `doctor` reads in place of the kubeconfig's cluster: a stack's cluster, or a bundle."""

    stack: str | None
    folder: Path
    bundle: Path | None

    def require_one(self, target: Target) -> None:
        if self.bundle and (target.is_named or self.stack):
            raise ConfigError(
                "--bundle reads a file instead of a cluster. Leave out --kubeconfig, --context, --in-cluster and "
                "--stack."
            )
        if self.stack == "":  # As from an unset shell variable. It must not mean the current context.
            raise ConfigError("--stack: the name is empty.")
        if self.stack and target.is_named:
            raise ConfigError(
                "--stack already determines the cluster. Leave out --kubeconfig, --context and --in-cluster."
            )

    @contextmanager
    def opened(self, target: Target) -> Iterator[tuple["Snapshot", str]]:
        """Yield the snapshot and the name of its context."""
        from gpu_lifecycle.cluster.archive import read_bundle, trusting
        from gpu_lifecycle.cluster.snapshot import Snapshot

        if self.bundle:
            saved = read_bundle(self.bundle)
            with trusting(self.bundle):
                yield saved
        elif self.stack:
            from gpu_lifecycle.automation.fleet.clusters import cluster_of

            project = common.project_around(self.folder)
            with chdir(project.root):  # A relative kubeconfig is found from there, also when it is read again.
                cluster, connection = cluster_of(project, self.stack)
                yield Snapshot(cluster), connection.context
        else:
            cluster, connection = target.connect()
            yield Snapshot(cluster), connection.context


_source_options = common.option_group(
    click.option(
        "--stack",
        "-s",
        metavar="NAME",
        help="Diagnose the cluster that this stack names, in place of the kubeconfig's current context.",
    ),
    common.folder_option,
    click.option(
        "--bundle",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Diagnose this support archive, which `bundle` wrote, in place of a live cluster.",
    ),
    record=Source,
)


def _diagnosed(snapshot: "Snapshot", criteria: "Criteria") -> list["Problem"]:
    from gpu_lifecycle.doctor.diagnose import diagnose

    collect_rarely()
    return diagnose(snapshot, criteria)


def _print_metrics(source: Source, target: Target, criteria: "Criteria") -> None:
    """Report a failure in the metrics. After an exit code, `> new && mv new old` would keep the last all-clear."""
    from gpu_lifecycle.cli.metrics import exposition
    from gpu_lifecycle.cluster.credentials import current_context

    context, asked_at, findings = target.context, datetime.now(UTC), None
    try:
        with source.opened(target) as (snapshot, context):
            findings = [problem.finding for problem in _diagnosed(snapshot, criteria)]
    except LifecycleError as error:
        say(f"error: {error}")
        if not (context or target.in_cluster or source.stack):
            with suppress(LifecycleError):  # A failed login must not give the series another label.
                context = current_context(target.kubeconfig)
    click.echo(exposition(source.stack or context, asked_at, findings), nl=False)


@click.command()
@target_options
@_source_options
@namespace_option(default="", help="Show only the findings that concern this namespace.")
@stuck_after_option
@_abandon_option
@_target_option
@click.option(
    "--output",
    "-o",
    type=click.Choice(["text", "json", "prometheus"]),
    default="text",
    help="Choose the format. With prometheus, the command prints metrics and exits with 0, whatever they say.",
)
def doctor(
    target: Target,
    source: Source,
    namespace: str,
    stuck_after: int,
    abandon: tuple[str, ...],
    named: tuple[str, ...],
    output: str,
) -> None:
    """Find out why a cluster is stuck, or why its GPUs do not work.

    It names each root cause, such as a webhook with no backend or a finalizer with no controller, and lists the steps
    that `repair` would take. It needs no stack, and changes nothing. It exits with 3 if it finds a blocker.
    """
    from gpu_lifecycle.doctor.diagnosis import Criteria
    from gpu_lifecycle.doctor.problems import UNCHECKED, Selection

    criteria, selection = Criteria(stuck_after, abandon), Selection(namespace, targets=named)
    with common.reporting(output) as result:
        source.require_one(target)
        if output == "prometheus":
            if namespace or source.bundle:  # A bundle can leave nodes out.
                raise ConfigError("Metrics always describe a whole, live cluster. Leave out --namespace and --bundle.")
            _print_metrics(source, target, criteria)
            return
        with source.opened(target) as (snapshot, context):
            problems = list(filter(selection.covers, _diagnosed(snapshot, criteria)))
        steps = selection.steps(problems)
        result.update(
            findings=[problem.to_json() for problem in problems], steps=[step.to_json(context) for step in steps]
        )
        result.update(context=context, complete=all(problem.finding.id != UNCHECKED for problem in problems))
        if output == "text":
            fix = f"`gpu-lifecycle repair` takes these steps:\n{_steps_text(steps, context)}\n\n"
            when = f" as of {snapshot.taken_at:%Y-%m-%d %H:%M} UTC" if source.bundle else ""
            common.tell(
                f"{_findings_text(problems)}{fix if steps else ''}{context or 'in-cluster'}{when}: {tally(problems)}"
            )
    if any(problem.finding.blocks for problem in problems):
        sys.exit(Refused.exit_code)


@click.command()
@target_options
@namespace_option(default="", help="Take only the steps on this namespace's objects, Helm releases and backends.")
@click.option(
    "--only",
    multiple=True,
    metavar="ID",
    help="Take only the steps for the finding with this id. You can repeat this option.",
)
@_abandon_option
@_target_option
@stuck_after_option
@_change_options
def repair(
    target: Target,
    namespace: str,
    only: tuple[str, ...],
    abandon: tuple[str, ...],
    named: tuple[str, ...],
    stuck_after: int,
    backup_dir: Path | None,
    timeout: int,
    allow: tuple[str, ...],
    dialog: common.Dialog,
) -> None:
    """Fix the problems that `doctor` finds.

    It shows the steps and asks for confirmation. It saves each object before it changes or deletes it, and diagnoses
    the cluster again afterwards. It needs no stack. It exits with 3 if a blocker remains.
    """
    from gpu_lifecycle.doctor.diagnosis import Criteria
    from gpu_lifecycle.doctor.problems import REPAIRABLE, Problem, Selection
    from gpu_lifecycle.doctor.repair import Repair

    run: Repair | None = None

    def approve(problems: Sequence["Problem"], steps: Sequence["Remedy"]) -> bool:
        dialog.show(f"{_findings_text(problems)}Steps on {_place(session)}:\n{_steps_text(steps, context)}")
        try:
            return dialog.confirm(f"Take {count(len(steps), 'step')} on {_place(session)}?")
        except LifecycleError:
            if run and run.done:  # So "nothing was changed" would be untrue.
                return False
            raise

    def result() -> dict[str, Any]:
        if run is None:
            return {}
        outcomes = {**{step.key: "done" for step in run.done}, **{step.key: "failed" for step, _ in run.failed}}
        steps = [{**step.to_json(context), "outcome": outcomes.get(step.key, "not-taken")} for step in run.planned]
        return {
            "findings": [problem.to_json() for problem in (*run.left, *map(Problem, run.notes))],
            "steps": steps,
            "context": context,
        }

    with common.reporting(dialog.output, result):
        ids = [name.strip() for name in ",".join(only).split(",")] if only else []
        for unknown in sorted(set(ids) - set(REPAIRABLE)):
            raise ConfigError(
                f"--only: '{unknown}' is not a finding that repair can fix. {suggest(unknown, REPAIRABLE)}"
            )
        session = _session(target, "repair", allow, backup_dir)
        context = session.target.connection.context
        criteria = Criteria(stuck_after, abandon, session.waivers)
        run = Repair(session, criteria, Selection(namespace, ids, named), timeout, approve)
        run.run()
        left = [*run.left, *map(Problem, run.notes)]
        dialog.show("Dry run: nothing was changed." if dialog.dry_run and run.planned else _outcome_text(run, left))
        run.require_complete()
    if run and any(problem.finding.blocks for problem in run.left):
        sys.exit(Refused.exit_code)


@click.command()
@target_options
@namespace_option(help="Uninstall the add-ons that are, or were, in this namespace.")
@click.option(
    "--lost-stack",
    metavar="MARKER",
    help="Uninstall everything of a stack whose Pulumi state is lost. MARKER is the value of its objects' "
    "gpu-lifecycle/stack label. Use this in place of --namespace.",
)
@click.option(
    "--release",
    multiple=True,
    metavar="NAME",
    help="Uninstall only this Helm release, which may be of any chart. You can repeat this option.",
)
@click.option(
    "--keep-crds", is_flag=True, help="Keep the CRDs, and the custom resources that do not belong to the install."
)
@_change_options
def reset(
    target: Target,
    namespace: str | None,
    lost_stack: str | None,
    release: tuple[str, ...],
    keep_crds: bool,
    backup_dir: Path | None,
    timeout: int,
    allow: tuple[str, ...],
    dialog: common.Dialog,
) -> None:
    """Uninstall add-ons that no stack manages.

    Use it for an install that was made with Helm or kubectl, or for a stack whose Pulumi state is lost. It deletes in
    the same order as `destroy` and makes the same checks. It lists the objects, asks for confirmation, and saves them
    first.
    """
    from gpu_lifecycle.cluster.snapshot import Snapshot
    from gpu_lifecycle.doctor.diagnosis import Criteria, Diagnosis
    from gpu_lifecycle.doctor.lost import install_of_lost_stack
    from gpu_lifecycle.doctor.reset import obstacles, outline, reset_install
    from gpu_lifecycle.doctor.unmanaged import KEPT, UnmanagedInstall, install_in_namespace
    from gpu_lifecycle.model.ownership import is_marker

    def examine() -> UnmanagedInstall:
        if namespace:
            diagnosis = Diagnosis(Snapshot(session.cluster), Criteria())
            found = install_in_namespace(diagnosis, namespace, release, keep_crds=keep_crds)
        else:
            found = install_of_lost_stack(session)
        findings = obstacles(session, found) if found.objects or found.records else found.findings
        result.update(findings=[finding.to_json() for finding in findings])
        session.judge(findings)
        return found

    with common.reporting(dialog.output) as result:
        if bool(namespace) == bool(lost_stack) or (lost_stack and (release or keep_crds)):
            raise ConfigError(
                "Name the install with --namespace, or pass --lost-stack without --namespace, --release or --keep-crds."
            )
        if lost_stack and not is_marker(lost_stack):
            raise ConfigError(f"--lost-stack: {lost_stack!r} is not a valid value for the label gpu-lifecycle/stack.")
        session = _session(target, lost_stack or "reset", allow, backup_dir)
        unmanaged = examine()
        going = refs([*unmanaged.objects, *unmanaged.records])
        result.update(objects=[ref.to_json() for ref in going], steps=outline(unmanaged) if going else [], done=False)
        if not going:
            dialog.show(f"Nothing to reset: no install in {namespace} is left on {_place(session)}.")
            return
        steps = (f"{number:>3}. {step}" for number, step in enumerate(outline(unmanaged), 1))
        dialog.show("\n".join([f"Steps on {_place(session)}:", *steps, "Objects:", *(f"  - {ref}" for ref in going)]))
        question = f"Delete {count(len(going), 'object')} of {namespace or lost_stack} from {_place(session)}?"
        if not dialog.confirm(question):
            dialog.show("Dry run: nothing was changed.")
            return
        if not dialog.yes and examine().owners.keys() != unmanaged.owners.keys():
            raise LifecycleError(
                "The install changed while waiting for your confirmation. Nothing was deleted. Run again."
            )
        reset_install(session, unmanaged, timeout)
        result.update(done=True)
        kept = [ref for finding in unmanaged.findings if finding.id == KEPT for ref in finding.objects]
        dialog.show(
            f"The install in {namespace or lost_stack} is gone" + (f", except for {some(kept)}." if kept else ".")
        )
