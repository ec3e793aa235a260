"""The first resource of a stack. Its check makes every refusal before the first write, in previews too."""

import uuid
from collections.abc import Iterator
from dataclasses import replace

from pulumi import dynamic
from pulumi.runtime.rpc import UNKNOWN

from gpu_components.providers.base import Props, Provider, is_unknown, reporting, run_of, session_of
from gpu_components.providers.binding import bind, choose_marker, require_own_identity
from gpu_components.providers.guards import close_stack
from gpu_components.providers.run import RUN, Drift, Update
from gpu_lifecycle.catalog import BUILT_IN
from gpu_lifecycle.cluster.session import Session, report
from gpu_lifecycle.install import lease
from gpu_lifecycle.install.apply import waivers_of_conflicts
from gpu_lifecycle.install.drift import REFRESHED, edit_markers, refreshed_markers
from gpu_lifecycle.install.preflight import Intent, install_findings, namesake_objects, takeover_findings
from gpu_lifecycle.install.unfinished import count_rotations
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding, Waiver
from gpu_lifecycle.model.objects import Kind, Ref, annotations_of, holds, is_terminating, name_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, install_of, is_aggregation_ghost, lost_stacks
from gpu_lifecycle.model.packing import pack, unpack
from gpu_lifecycle.model.progress import record_error
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.model.traits import stored_traits
from gpu_lifecycle.model.values import whole_numbers
from gpu_lifecycle.model.waivers import environment_waivers
from gpu_lifecycle.plan.installs import is_deleted_by_name, is_plain
from gpu_lifecycle.plan.stamps import changed_defaults
from gpu_lifecycle.teardown.assessment import Assessment, Scope, assess
from gpu_lifecycle.teardown.gate import gate_findings


class PreflightProvider(Provider):
    """Refuses an update before its first write. Deleted last, it removes whatever still bears the stack's markers."""

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        # The plan is for this check alone, and stays out of state.
        plan = news.pop("plan")
        news["marker"] = choose_marker(olds, news["marker"], plan["foundMarker"])
        if not is_unknown(news["site"]):
            news["site"]["stack"] = news["marker"]
        super().check(olds, news)
        # An id that a preview drew would differ from the update's, and so violate `pulumi up --plan`.
        news["stateId"] = olds.get("stateId") or (UNKNOWN if plan["isPreview"] else str(uuid.uuid4()))
        objects = {Ref.from_json(item): item["install"] for item in plan["objects"]}
        # Every kind that the stack ever had: that is where marked objects can be.
        news["kinds"] = sorted({*olds.get("kinds", []), *(ref.kind.key for ref in objects)})
        news["revivals"] = olds.get("revivals", {})
        intent = Intent(
            objects,
            defined_kinds=set(map(Kind.from_key, plan["definedKinds"])),
            privileged_namespaces=plan["privilegedNamespaces"],
            external=plan["external"],
            adopting={name: [Release(*each) for each in releases] for name, releases in plan["adopting"].items()},
            coming_namespaces=plan["comingNamespaces"],
        )
        try:
            require_own_identity(olds, news, plan["component"])
            has_moved = bind(olds, news)
            if plan["deferral"]:
                report(map(Finding.from_json, plan["findings"]), [*environment_waivers(), *_waivers(plan)])
            else:
                _check(olds, news, plan, intent, has_moved=has_moved)
        except LifecycleError as error:
            record_error(error)
            # Naming a property would make Pulumi print its whole value.
            return dynamic.CheckResult(news, [dynamic.CheckFailure("", "\n" + printable(str(error)))])
        return dynamic.CheckResult(news, [])

    def observe(self, session: Session, props: Props) -> Props:
        return {REFRESHED: pack(edit_markers(session, props["inventory"]))}

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        """Judge the drift here, as Pulumi shows the outputs of a refresh to `diff` and not to `check`."""
        run = run_of(news)
        if run.update and (drift := run.update.drift).keys:
            seen = set(refreshed_markers(olds))
            is_refreshed = not seen.isdisjoint(drift.markers)
            # An object that was edited again after the refresh is still restored, if it belongs to pulumi-kubernetes.
            blockers = [] if seen.isdisjoint(drift.field_markers) else drift.blockers
            with reporting():
                session_of(news).judge(drift.findings if is_refreshed else [*drift.warnings, *blockers])
            run.restoring = drift if is_refreshed else Drift()
        return super().diff(_id, olds, news)

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        """Keep what the refresh saw, for the next run should this one fail."""
        return {REFRESHED: olds[REFRESHED]} if RUN.of(session).restoring.keys and REFRESHED in olds else {}

    def remove(self, session: Session, props: Props) -> None:
        close_stack(session, props, has_objects=bool(props["inventory"]))


def _waivers(plan: Props) -> list[Waiver]:
    written = [Waiver(*waiver) for waiver in plan["waivers"]]
    findings = map(Finding.from_json, plan["findings"])
    return [*written, *waivers_of_conflicts(findings, [*environment_waivers(), *written])]


def _check(olds: Props, news: Props, plan: Props, intent: Intent, *, has_moved: bool) -> None:
    wanted, installs = frozenset(ref.key for ref in intent.objects).union(plan["spared"]), frozenset(intent.installs)
    run = run_of(news)
    run.update = update = Update(ClusterTarget.model_validate(news["site"]), _waivers(plan), installs, wanted)
    # A dropped add-on is judged by what state says of it. One that stays has only the traits that it is given now.
    former = {name: traits for name, traits in stored_traits(olds).items() if name not in installs}
    run.traits = {name: {} for name in installs & BUILT_IN.keys() if name in olds.get("traits", {})}
    run.traits |= {**news.get("traits", {}), **former}
    session, had_objects = session_of(news), bool(olds.get("inventory"))
    is_takeover = session.stack in lost_stacks() and lease.holder(session) != news["stateId"]
    if not is_takeover and (namesake := lease.namesake_findings(session, news["stateId"])):
        session.judge(namesake if wanted or had_objects or not olds else ())
        return  # This state has no objects and wants none, so the other's are not its concern.
    dropped = [key for key in olds.get("inventory", []) if key not in wanted]
    scope = Scope(news["kinds"], lambda obj: Ref.of(obj).key not in wanted, lambda name: name not in installs, dropped)
    # What Pulumi retains is not removed, so its removal needs no check. It goes by the option as state has it.
    is_retained = olds.get("retains") and not is_takeover
    removal = assess(session, Scope(news["kinds"], lambda obj: False) if is_retained else scope)
    if is_takeover:
        session.judge(takeover_findings(session.stack, removal.going, list(map(Ref.from_key, plan["recreated"]))))
    # Marked objects with no Lease are those of a state from before there were ids.
    elif removal.inventory.objects and not had_objects and (wanted or not olds) and not lease.holder(session):
        raise Refused([namesake_objects(session.stack, removal.inventory.objects)])
    if former := {name: traits for name, traits in former.items() if name in removal.inventory.installs}:
        news["formerTraits"] = former  # For the next run, should this one not get to remove them.
    crds = (crd for crd in kinds.CRD.among(removal.inventory.objects) if not is_terminating(crd))
    digests = {name_of(crd): annotations_of(crd).get(CONTENT_DIGEST, "") for crd in crds}
    news |= {"isHeir": True} if is_takeover or olds.get("isHeir") else {}
    state_id, is_heir = str(news["stateId"]), "isHeir" in news
    update = replace(update, crd_digests=digests, state_id=state_id, is_takeover=is_takeover, is_heir=is_heir)
    run.update = replace(_with_unfinished(update, olds, news, plan, intent, removal), drift=_drift(plan["drift"]))
    findings = [
        # If the program planned for another stack's objects, it judged in vain: the collision is refused below.
        *map(Finding.from_json, plan["findings"] if plan["foundMarker"] in ("", session.stack) else ()),
        *install_findings(session.cluster, session.stack, intent, removal),
        *_changed_defaults(olds.get("charts", {}), news["charts"], plan["overridden"]),
    ]
    session.judge(gate_findings(session, removal, findings))
    staying = [key for key in olds.get("inventory", []) if key in wanted]
    # A claim that is gone took its data along, so an empty one is made only on a new cluster.
    revivable = [key for key in staying if is_deleted_by_name(key) or (has_moved and is_plain(Ref.from_key(key).kind))]
    news["revivals"] = _revivals(session, news["revivals"], revivable, removal)


def _drift(found: Props) -> Drift:
    findings, warnings = (list(map(Finding.from_json, found[key])) for key in ("findings", "warnings"))
    return Drift(found["markers"], found["fieldMarkers"], found["keys"], unpack(found["plain"]), findings, warnings)


def _revivals(session: Session, counts: Props, keys: list[str], removal: Assessment) -> Props:
    """Count, by object, how often it was found missing, as after a killed destroy. A higher count replaces it.

    pulumi-kubernetes compares with its state, so it would not notice. No count is ever dropped, as that would replace
    a living object.
    """
    unheld = set(keys) - {Ref.of(obj).key for obj in removal.inventory.objects}
    # One that Helm has taken back is about to be adopted again, and must not be replaced.
    live = session.cluster.lookup(map(Ref.from_key, sorted(unheld)))
    lost = unheld - {ref.key for ref, obj in live.items() if not is_aggregation_ghost(obj)}
    jobs = (session.cluster.get(ref) for ref in map(Ref.from_key, set(keys) - unheld) if ref.kind == kinds.JOB)
    lost |= {Ref.of(job).key for job in jobs if job and holds(job, "Failed")}  # Such a Job never tries again.
    return {**counts, **{key: counts.get(key, 0) + 1 for key in lost}}


def _with_unfinished(
    update: Update, olds: Props, news: Props, plan: Props, intent: Intent, removal: Assessment
) -> Update:
    """Preflight is saved before a run's first write, so it remembers what even a killed run meant to do."""
    changeable = update.installs.difference(plan["protected"])
    before, now = (unpack(props.get("secretDigests", pack({}))) for props in (olds, news))
    staying = update.wanted.intersection(olds.get("inventory", []))
    rotations = count_rotations(whole_numbers(olds.get("rotations", {})), staying, before, now)
    replacing = {key: olds.get("replacing", {}).get(key, uid) for key, uid in plan["outgrown"].items()}
    # Left out when empty, which the next run does not count as a change.
    news |= {key: value for key, value in (("rotations", rotations), ("replacing", replacing)) if value}
    again = {Ref.from_key(key) for key, uid in plan["outgrown"].items() if uid != replacing[key]}
    return replace(
        update,
        unwanted=frozenset(Ref.of(obj) for obj in removal.going if install_of(obj) in changeable),
        changing=unpack(plan["changing"]),
        with_secrets=unpack(plan["withSecrets"]),
        pod_makers=unpack(plan["podMakers"]),
        rotations=rotations,
        in_the_way={ref: install for ref, install in intent.objects.items() if ref in again and install in changeable},
    )


def _changed_defaults(olds: Props, news: Props, overridden: Props) -> Iterator[Finding]:
    for addon in sorted(olds.keys() & news.keys()):
        old, new = olds[addon], news[addon]
        versions = old["version"], new["version"]
        yield from changed_defaults(
            addon, versions, unpack(old["defaults"]), unpack(new["defaults"]), overridden[addon]
        )
