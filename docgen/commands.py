"""This module writes the commands page from the texts of `--help`."""

import inspect
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import click

from docgen.markdown import code_list, table
from gpu_lifecycle.cli.main import main

_SHARED_BY = 5  # An option that this many commands have is described only once.
_FLEETS = ("stacks", "[Fleets](../how-to/fleets.md)")
# What each command needs, and the page that shows it in use. The page lists the commands in this order.
_OVERVIEW = {
    "init": ("nothing", "[Tutorial](../tutorial.md), [GitOps](../how-to/gitops.md)"),
    **dict.fromkeys(("tools install", "tools env"), ("nothing", "[Tools](tools.md)")),
    **dict.fromkeys(("demo", "sandbox up", "sandbox down"), ("nothing", "[Sandbox](sandbox.md)")),
    "rbac": ("nothing", "[Roles](../how-to/gitops.md#roles)"),
    "config schema": ("nothing", "[Editor support](settings.md#editor-support)"),
    "config show": ("stack file", "[Derived values](addons.md#sharing-nfd-kueue-and-cert-manager)"),
    **dict.fromkeys(("images", "charts pull"), ("stack file", "[Air-gapped sites](../how-to/air-gap.md)")),
    "render": ("stack file", "[Rendering](../how-to/render.md)"),
    "outdated": ("stack file, cluster", "[Versions](../how-to/versions.md)"),
    "plan": ("stack", "[Plans](../how-to/plans.md), [drift](../how-to/drift.md)"),
    "up": ("stack", "[Upgrading](../how-to/upgrading.md), [policies](policies.md)"),
    "destroy": ("stack", "[Removing](../how-to/removing.md)"),
    **dict.fromkeys(("forget", "rebind"), ("stack", "[A lost cluster](../how-to/lost.md)")),
    **dict.fromkeys(("adopt", "handback"), ("stack", "[From and to Helm](../how-to/helm.md)")),
    **dict.fromkeys(("fleet list", "fleet plan", "fleet up", "fleet soak", "fleet status", "fleet doctor"), _FLEETS),
    "doctor": ("kubeconfig", "[Repair](../how-to/repair.md), [metrics](../how-to/monitoring.md)"),
    "repair": ("kubeconfig", "[Repair](../how-to/repair.md)"),
    "reset": ("kubeconfig", "[Reset](../how-to/reset.md)"),
    "verify": ("kubeconfig", "[Checking GPUs](../how-to/verify.md)"),
    "bundle": ("kubeconfig", "[Support archives](../how-to/support.md)"),
    **dict.fromkeys(("backup", "restore"), ("kubeconfig", "[Backups](../how-to/backups.md)")),
}
Row = tuple[str, str]


def commands(group: click.Group = main, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]


def blocks() -> dict[str, str]:
    known = dict(commands())
    if unmatched := known.keys() ^ _OVERVIEW.keys():
        raise ValueError(f"_OVERVIEW in docgen/commands.py must list every command. Check {code_list(unmatched)}.")
    shared = _shared([known[name] for name in _OVERVIEW])
    overview = [
        (f"[`{name}`](#{name.replace(' ', '-')})", _paragraphs(known[name])[0], *cells)
        for name, cells in _OVERVIEW.items()
    ]
    return {
        "overview": table(("Command", "What it does", "Needs", "Guide"), overview),
        "shared": table(("Option", "Meaning"), shared),
        "commands": "\n\n".join(part for name in _OVERVIEW for part in _section(name, known[name], shared)),
    }


def _shared(all_commands: Collection[click.Command]) -> list[Row]:
    """Choose the options to describe only once. A flag with several meanings is shared only in its commonest."""
    uses: dict[str, Counter[Row]] = defaultdict(Counter)
    for flag, row in (each for command in all_commands for each in _options(command).items()):
        uses[flag][row] += 1
    return [row for rows in uses.values() for row, times in rows.most_common(1) if times >= _SHARED_BY]


def _section(name: str, command: click.Command, shared: Collection[Row]) -> Iterator[str]:
    usage = " ".join(["gpu-lifecycle", name, *command.collect_usage_pieces(click.Context(command))])
    yield f"### `{name}`\n\n```text\n{usage}\n```"
    yield textwrap.fill(" ".join(_paragraphs(command)), 120, break_on_hyphens=False)
    options = {flag: row for flag, row in _options(command).items() if flag != "--verbose"}
    if own := [row for row in options.values() if row not in shared]:
        yield table(("Option", "Meaning"), own)
    if common := [flag for flag, row in options.items() if row in shared]:
        yield f"[Shared options](#shared-options): {code_list(common)}."


def _paragraphs(command: click.Command) -> list[str]:
    return [_marked_up(each) for each in inspect.cleandoc(command.help).split("\n\n")]


def _options(command: click.Command) -> dict[str, Row]:
    rows, context = {}, click.Context(command)
    for option in (each for each in command.params if isinstance(each, click.Option) and not each.hidden):
        default = option.get_help_extra(context).get("default")
        notes = [f"The default is `{default}`."] if default else ["This option is required."] if option.required else []
        rows[option.opts[0]] = (f"`{option.get_help_record(context)[0]}`", " ".join([_marked_up(option.help), *notes]))
    return rows


def _marked_up(text: str) -> str:
    """Put a terminal's text on one line, with its flags and variables as code."""
    return re.sub(r"(`[^`]*`)|(?<![\w-])(--?[a-z][\w-]*|\$\w+)", lambda m: m[1] or f"`{m[2]}`", " ".join(text.split()))
