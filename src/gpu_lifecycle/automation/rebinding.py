"""`forget` and `rebind` are the ways on when a stack's cluster is gone. They change Pulumi's state, and no cluster."""

from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field

from gpu_lifecycle.automation.engine import Engine, Request
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.state_edits import EditedState
from gpu_lifecycle.automation.stored import StoredPlatform
from gpu_lifecycle.cluster.binding import WRONG_CLUSTER
from gpu_lifecycle.model.errors import ConfigError, LifecycleError, Refused, Unreachable
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.target import REBOUND_TO
from gpu_lifecycle.model.text import count, some, suggest
from gpu_lifecycle.ordering.graph import name_in


@dataclass
class Rebinding:
    """This is the result of either command. Each platform has its `component`, `cluster`, `uid` and `newUid`."""

    stack: str
    platforms: list[dict[str, str | None]] = field(default_factory=list)
    applied: bool = False

    def add(self, platform: StoredPlatform, new_uid: str | None = None) -> None:
        target = platform.target
        about = {"component": name_in(platform.urn), "cluster": target.connection.name, "uid": target.cluster_uid}
        self.platforms.append({**about, "newUid": new_uid})


def forget(request: Request, result: Rebinding, cluster_uids: Sequence[str] = ()) -> None:
    """Drop the platforms of the named clusters from state, or else those of every cluster that does not answer."""
    platforms = EditedState(request.project, request.stack).stored.platforms
    if not platforms:
        say(f"Stack {request.stack} is not bound to a cluster.")
        return
    bound = {platform.target.cluster_uid for platform in platforms}
    for unknown in sorted(set(cluster_uids) - bound):
        raise ConfigError(
            f"--cluster-uid: the stack has no resources on the cluster {unknown}. {suggest(unknown, bound)}"
        )
    with chdir(request.project.root):
        failures = {platform: _failure(platform) for platform in platforms}
    gone = set(cluster_uids) or vanished(failures)
    chosen = [platform for platform in platforms if platform.target.cluster_uid in gone]
    for platform in chosen:
        result.add(platform)
        objects, target = count(sum(bool(node.obj) for node in platform.nodes), "object"), platform.target
        say(f"{name_in(platform.urn)} has {objects} on {target.connection.name} ({target.cluster_uid}).")
        say(f"  {_describe(failures[platform])}")
    if request.confirm(
        f"Drop all of this from the state of stack {request.stack}? Nothing is deleted from any cluster."
    ):
        state, urns = EditedState(request.project, request.stack), {platform.urn for platform in chosen}
        # Read again, as a run may have changed the state while the user was asked.
        still = (p for p in state.stored.platforms if p.urn in urns and p.target.cluster_uid in gone)
        state.drop(node.urn for platform in still for node in platform.nodes)
        state.save()
        result.applied = True
        say(f"Stack {request.stack} has forgotten {some(sorted(map(name_in, urns)))}.")


def _failure(platform: StoredPlatform) -> LifecycleError | None:
    try:
        platform.connect()
    except LifecycleError as error:
        return error
    return None


def _describe(failure: LifecycleError | None) -> str:
    if isinstance(failure, Refused):
        return "Its kubeconfig now leads to another cluster."
    return str(failure).partition(". ")[0] if failure else "That cluster still answers. The add-ons keep running there."


def vanished(failures: Mapping[StoredPlatform, LifecycleError | None]) -> set[str]:
    """Return the UIDs of the clusters that are gone. A missing file or a failed login is no sign of that."""
    others = {p.target.cluster_uid: why for p, why in failures.items() if not isinstance(why, Unreachable | Refused)}
    if gone := {platform.target.cluster_uid for platform in failures} - others.keys():
        return gone
    for uid, failure in others.items():
        if failure:
            raise ConfigError(
                f"{_describe(failure)}. If that cluster is gone permanently, confirm that with --cluster-uid {uid}"
            )
    raise ConfigError(
        "The stack's cluster still answers, so remove the add-ons with `destroy`. To leave them running unmanaged, "
        f"confirm that with --cluster-uid {min(others)}"
    )


def rebind(request: Request, result: Rebinding) -> None:
    """Let the next `up` move each platform to the cluster that the program now reaches, which a preview finds."""
    report = Report(request.stack)
    refusal = _preview(request, report)
    moves = {(each["marker"], each["bound"]): each for each in report.bindings if each["uid"] != each["bound"]}
    if not moves:
        if refusal and any(finding.id == WRONG_CLUSTER for finding in refusal.findings):
            raise ConfigError(
                f"{refusal.findings[0].cause} The setting `cluster.uid` pins the cluster, so change that setting first."
            )
        if refusal and not report.bindings:
            raise refusal
        say(f"Stack {request.stack} reaches the cluster that it is bound to. There is nothing to rebind.")
        return
    for (marker, bound), move in moves.items():
        say(f"{marker} is bound to the cluster {bound}, and '{move['name']}' now leads to {move['uid']}.")
    question = "Bind it to the new cluster? The next `up` installs there, and nothing is removed from the old one."
    is_confirmed = request.confirm(question)
    state = EditedState(request.project, request.stack)
    for platform in state.stored.platforms:
        if found := moves.get((platform.target.stack, platform.target.cluster_uid)):
            result.add(platform, found["uid"])
            for properties in (each for node in platform.nodes if node.guard for each in state.properties(node.urn)):
                properties[REBOUND_TO] = found["uid"]
    if is_confirmed:
        state.save()
        result.applied = True
        say(f"Now run `gpu-lifecycle up --stack {request.stack}`.")


def _preview(request: Request, report: Report) -> Refused | None:
    try:
        Engine(request, report).preview(echo_findings=False)
    except Refused as refusal:
        return refusal
    return None
