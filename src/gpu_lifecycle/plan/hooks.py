"""This module chooses which of a chart's Helm hooks run at each event, and puts them in Helm's order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase

from gpu_lifecycle.catalog import BUILT_IN, CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, name_of, namespace_of, refs
from gpu_lifecycle.model.ownership import marking_stack
from gpu_lifecycle.model.packing import digest
from gpu_lifecycle.model.releases import HOOK, hook_events, without_hook
from gpu_lifecycle.model.rendered import Rendered
from gpu_lifecycle.model.text import count, suggest
from gpu_lifecycle.plan.installs import Install, inventory

RUNNABLE = (kinds.JOB, kinds.POD)  # Helm waits for these to end. Other hooks are done once they exist.
CHANGE_EVENTS = ("pre-install", "post-install", "pre-upgrade", "post-upgrade")
DELETE_EVENTS = ("pre-delete", "post-delete")
_KNOWN_EVENTS = (*CHANGE_EVENTS, *DELETE_EVENTS, "pre-rollback", "post-rollback")


def choose_hooks(install: Install, hooks: Sequence[Obj]) -> Iterator[Finding]:
    """Fill `install.hooks`, and report what is left out."""
    chosen = {
        event: _running(install, event, [obj for obj in hooks if event in hook_events(obj)])
        for event in (*CHANGE_EVENTS, *DELETE_EVENTS)
    }
    # A chart can list an object both ways so that its hooks find it. A delete policy must not take it away.
    lasting = set(map(Ref.of, install.objects))
    install.all_hooks = set(refs(hooks)) - lasting
    install.before_hooks |= {ref for objects in chosen.values() for ref in refs(objects) if ref in lasting}
    for event, objects in chosen.items():
        if own := [obj for obj in objects if Ref.of(obj) not in lasting]:
            install.hooks[event] = sorted(own, key=_place)
    yield from _eventless(install, [obj for obj in hooks if hook_events(obj).isdisjoint(_KNOWN_EVENTS)])
    undecided = [obj for obj in hooks if not _setting(install, obj) and not _is_replaced(install, obj)]
    if install.is_built_in:
        running = {ref for objects in chosen.values() for ref in refs(objects)}
        yield from _unknown(install, [obj for obj in undecided if Ref.of(obj) not in running])
    else:
        skipped = [
            o for o in undecided for event in DELETE_EVENTS if event in hook_events(o) and o not in chosen[event]
        ]
        install.skipped_hooks = sorted({Ref.of(obj) for obj in skipped if Kind.of(obj) in RUNNABLE})
        yield from skipped_hooks(install.addon, install.skipped_hooks)


def _running(install: Install, event: str, hooks: Sequence[Obj]) -> list[Obj]:
    """The accounts, roles and scripts of an event follow a Job that the settings have it run."""
    is_wanted = any(_setting(install, obj) == "run" for obj in hooks if Kind.of(obj) in RUNNABLE)

    def runs(obj: Obj) -> bool:
        if setting := _setting(install, obj):
            return setting == "run"
        by_default = not install.is_built_in and event in CHANGE_EVENTS and not _is_replaced(install, obj)
        return by_default or (is_wanted and Kind.of(obj) not in RUNNABLE)

    return list(filter(runs, hooks))


def _setting(install: Install, hook: Obj) -> str:
    """Return what `hooks:` says of a hook, or "". Its own name counts before a glob, and a longer glob first."""
    matching = [glob for glob in install.settings.hooks if fnmatchcase(name_of(hook), glob)]
    best = max(matching, key=lambda glob: (glob == name_of(hook), len(glob), glob), default="")
    return install.settings.hooks.get(best, "")


def _is_replaced(install: Install, obj: Obj) -> bool:
    return any(hook.matches(obj) for hook in (*install.entry.chart.hooks, *CATALOG[install.addon].chart.hooks))


def _place(hook: Obj) -> tuple[int, bool, str]:
    weight = 0  # As Helm has it, also where the annotation is no number.
    with suppress(ValueError):
        weight = int(annotations_of(hook).get(f"{HOOK}-weight") or 0)
    return weight, Kind.of(hook) in RUNNABLE, name_of(hook)


def delete_policies(hook: Obj) -> set[str]:
    listed = {policy.strip() for policy in (annotations_of(hook).get(f"{HOOK}-delete-policy") or "").split(",")}
    return listed - {""} or {"before-hook-creation"}


def is_lasting(hook: Obj) -> bool:
    """Tell whether a hook is there to stay, as a custom resource that configures the add-on is."""
    return Kind.of(hook) not in RUNNABLE and "hook-succeeded" not in delete_policies(hook)


def revisions(install: Install, steady_digest: str) -> dict[str, str]:
    """Digest what a change of the add-on is told by, and its delete hooks.

    Of a chart that generates values, `steady_digest` stands for the content, as it covers all but those values.
    """

    def revision(groups: Sequence[Sequence[Obj]]) -> str:
        return digest([steady_digest, list(map(inventory, groups))] if steady_digest else groups)

    own = [obj for obj in install.objects if Ref.of(obj) not in install.users_objects]
    return {
        "change": revision([own, *(install.hooks.get(event, []) for event in CHANGE_EVENTS)]),
        "delete": revision([install.hooks.get(event, []) for event in DELETE_EVENTS]),
    }


def with_former_objects(rendered: Rendered, read: Callable[[Ref], Obj | None]) -> Rendered:
    """Keep an object an ordinary one if the chart has since made it a hook. Pulumi would delete it, by its name."""

    def was_ordinary(hook: Obj) -> bool:
        live = read(Kind.of(hook).named(name_of(hook), namespace_of(hook) or rendered.namespace))
        return bool(live and marking_stack(live) and not hook_events(live))

    items = [item for item in rendered.chart_objects if rendered.addon not in BUILT_IN]
    ordinary = {Ref.of(item.obj) for item in items if not hook_events(item.obj)}
    hooks = {Ref.of(item.obj): item for item in items if hook_events(item.obj) and Kind.of(item.obj) not in RUNNABLE}
    former = [item for ref, item in hooks.items() if ref not in ordinary and was_ordinary(item.obj)]
    copies = [replace(item, obj=without_hook(item.obj)) for item in former]
    return replace(rendered, chart_objects=[*rendered.chart_objects, *copies])


def _unknown(install: Install, hooks: Sequence[Obj]) -> list[Finding]:
    return Finding(
        "unknown-hook",
        f"{install.addon} {install.version} has {count(len(hooks), 'Helm hook')} that gpu-lifecycle does not know",
        cause="gpu-lifecycle does not run a built-in add-on's hooks. It does their work itself, but does not know "
        "what these hooks do.",
        fix="Set `run` or `skip` for each in the add-on's `hooks`, or turn them off in the values.",
        objects=refs(hooks),
        addon=install.name,
    ).if_any_objects()


def _eventless(install: Install, hooks: Sequence[Obj]) -> list[Finding]:
    return Finding(
        "hook-skipped",
        f"{install.addon} has {count(len(hooks), 'hook')} with an event that Helm does not know",
        cause=f"Such an object is left out, as it is by Helm. The valid events are {', '.join(_KNOWN_EVENTS)}.",
        fix="Correct `helm.sh/hook` in the chart, or put the object in the add-on's `objects` without it.",
        objects=refs(hooks),
        addon=install.addon,
        severity=Severity.WARNING,
    ).if_any_objects()


def skipped_hooks(addon: str, hooks: Sequence[Ref]) -> list[Finding]:
    return Finding(
        "hook-skipped",
        f"The removal of {addon} skips {count(len(hooks), 'delete hook')}",
        cause="Charts often destroy data in their delete hooks, so a delete hook runs only if you ask for it.",
        fix="Nothing. To have one run, set `hooks: {NAME: run}` on the add-on, and run `up` before the removal.",
        objects=tuple(hooks),
        addon=addon,
        severity=Severity.INFO,
    ).if_any_objects()


def unmatched_settings(addon: str, globs: Iterable[str], names: Sequence[str]) -> Iterator[Finding]:
    for glob in (glob for glob in globs if not any(fnmatchcase(name, glob) for name in names)):
        yield Finding(
            "unknown-values",
            f"No hook of {addon} has the name `{glob}`",
            cause="That entry of `hooks` therefore has no effect.",
            fix=suggest(glob, sorted(set(names))) if names else "Remove it, because the chart has no hooks.",
            addon=addon,
            severity=Severity.WARNING,
        )
