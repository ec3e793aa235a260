"""`handback` makes an add-on a Helm release again, and takes it out of the stack without restarting a pod."""

from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass, field

from gpu_lifecycle.automation.pulumi_cli import decrypted_settings
from gpu_lifecycle.automation.stack_edits import with_entry, without_entry, write_files
from gpu_lifecycle.automation.state_edits import EditedState
from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.cluster.binding import connect_bound
from gpu_lifecycle.cluster.client import concurrently
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.install.adoption import hand_over, write_record
from gpu_lifecycle.install.transitions import transitions
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Obj, Ref, refs
from gpu_lifecycle.model.ownership import owned_by
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.releases import Release, hook_events
from gpu_lifecycle.model.rendered import Rendered
from gpu_lifecycle.model.text import count, some, suggest
from gpu_lifecycle.model.yamltext import to_yaml
from gpu_lifecycle.ordering.graph import install_in
from gpu_lifecycle.plan.installs import Install, inventory
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.prepare import connection_of, prepare
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import inherited_addons, looks_built_in
from gpu_lifecycle.teardown.namespaces import set_borrowed_labels
from gpu_lifecycle.teardown.products import forget_product, noted_products


@dataclass
class Handback:
    """A handback is the result of the command: the release, and the objects that pass to it."""

    release: str = ""
    namespace: str = ""
    objects: list[dict[str, str]] = field(default_factory=list)
    applied: bool = False


def hand_back(project: Project, stack: str, addon: str, confirm: Callable[[str], bool], result: Handback) -> None:
    """Give the objects to Helm, then drop them from state. In between, a destroy is refused and a rerun finishes."""
    settings, secrets = decrypted_settings(project, stack)
    listed = {str(name): each for name, each in settings.addons.items() if not each.external}
    if addon not in listed:
        raise ConfigError(f"Stack {stack} does not manage {addon}. {suggest(addon, listed) if listed else ''}".strip())
    if addon in inherited_addons(project, stack):
        raise ConfigError(
            f"{addon} is listed in a profile, and handback edits only the stack file. Move its entry into the stack "
            "file first."
        )
    edited, listing = _edited_stack_file(project, stack, addon)  # It can be refused, so it comes before any write.
    state = EditedState(project, stack)
    # The platform that the stack file describes is the one with plain names.
    platform = next((each for each in state.stored.platforms if not any(node.scope for node in each.nodes)), None)
    if platform is None:
        raise ConfigError(f"Stack {stack} has installed nothing. Remove the entry from the stack file instead.")
    target = platform.target
    with chdir(project.root):
        prepared = prepare(settings, target.stack, project.root, Secrets(secrets))
        connection = connection_of(settings)
        session = Session(connect_bound(connection, target.cluster_uid), target)
    installs = [install for install in prepared.plan.installs if install.addon == addon]
    existing = (pair for each in transitions(session.cluster, target.stack, installs) for pair in each.pairs)
    pairs = [pair for pair in existing if owned_by(pair.live, target.stack)]
    if pending := refs(pair.planned for pair in pairs if pair.changes):
        raise ConfigError(f"The stack file differs from the cluster in {some(pending)}. Run `up` first.")
    release = Release(installs[0].namespace, listed[addon].release or CATALOG[addon].chart.release)
    result.release, result.namespace = release.name, release.namespace
    result.objects = [Ref.of(pair.live).to_json() for pair in pairs]
    say(f"On cluster {connection.name}, {count(len(pairs), 'object')} of {addon} will be handed over to {release}.")
    if not confirm(f"Hand {addon} back to Helm, and make it external in stack {stack}?"):
        return
    rendered = prepared.plan.renders[addon]
    templated = _templated(rendered, installs)
    concurrently(lambda pair: hand_over(session, pair.live, release if Ref.of(pair.live) in templated else None), pairs)
    _let_go_of_leftovers(session, installs)
    write_record(session, release, _record(rendered, templated, installs))
    home = session.cluster.get(kinds.NAMESPACE.named(release.namespace), metadata_only=True)
    others = (install for install in prepared.plan.installs if install not in installs)
    if home and all(install.namespace != release.namespace for install in others):
        set_borrowed_labels(session, home, {}, undo=False)  # They stay, for whoever runs the add-on from now on.
    keys = {key for install in installs for key in inventory(install.objects)}
    names = {install.name for install in installs}
    state.drop(node.urn for node in platform.nodes if (node.install or install_in(node.urn)) in names)
    for node in platform.nodes:
        for values in state.properties(node.urn):
            if isinstance(values.get("inventory"), list):
                values["inventory"] = [key for key in values["inventory"] if key not in keys]
    state.save()
    write_files({project.require_stack_file(stack): edited})
    result.applied = True
    say(f"{release} is managed by Helm again. Commit the stack file, which {listing}.")


def _edited_stack_file(project: Project, stack: str, addon: str) -> tuple[str, str]:
    """Return the stack file's new text, and words for how it differs."""
    if addon not in CATALOG and looks_built_in(addon):  # With no source, it would read as a misspelt name.
        return without_entry(project, stack, addon), f"no longer lists {addon}"
    return with_entry(project, stack, addon, {"external": True}), f"now lists {addon} as external"


def _let_go_of_leftovers(session: Session, installs: Sequence[Install]) -> None:
    """What hooks and controllers have left is in no release, and the stack must not sweep it."""
    for install in installs:
        for hook in session.cluster.lookup(install.all_hooks).values():
            if owned_by(hook, session.stack):
                hand_over(session, hook, None)
        for obj in noted_products(session, install.name):
            forget_product(session, obj)


def _templated(rendered: Rendered, installs: Sequence[Install]) -> dict[Ref, Obj]:
    """Return the objects that belong in a Helm release: not those under crds/, nor those that the stack added."""
    planned = {(Kind.of(obj), Ref.of(obj).name): Ref.of(obj) for install in installs for obj in install.objects}
    exact = {Ref.of(obj) for install in installs for obj in install.objects}
    found = {}
    for item in rendered.chart_objects:
        ref = Ref.of(item.obj)
        is_crd_file = ref.kind == kinds.CRD and "/crds/" in item.template and "/templates/" not in item.template
        if not (is_crd_file or hook_events(item.obj)) and (
            place := ref if ref in exact else planned.get((ref.kind, ref.name))
        ):
            found[place] = item.obj
    return found


def _record(rendered: Rendered, templated: dict[Ref, Obj], installs: Sequence[Install]) -> Obj:
    metadata = {"apiVersion": "v2", "name": rendered.chart, "version": rendered.version}
    hooks = sorted({Ref.of(hook) for install in installs for hook in install.hook_objects})
    # Helm deletes what its record has and the next render lacks, so no CRD is in it. It adopts them by their marks.
    objects = [obj for ref, obj in templated.items() if ref.kind != kinds.CRD]
    return {
        "chart": {"metadata": metadata, "values": rendered.defaults},
        "config": rendered.given,
        # By these, a later adoption knows what the hooks have left. With no event, Helm runs none of them.
        "hooks": [{"kind": ref.kind.name, "name": ref.name} for ref in hooks],
        "manifest": "".join(f"---\n{to_yaml(obj)}" for obj in objects),
    }
