"""Is it safe to delete these? One check for a preview, a destroy, and each destructive step's own recheck."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.catalog.entry import Removal
from gpu_lifecycle.checks.holdings import Holdings, fails_to_convert, runtime_crds, survey
from gpu_lifecycle.checks.origins import Origins
from gpu_lifecycle.checks.registrations import dead_apiservices, is_backed_by
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, group_of, stored_kind
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    finalizers_of,
    name_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.ownership import Claimed, claimed, install_of, is_aggregation_ghost, is_kept, owned_by
from gpu_lifecycle.model.text import count, some

_outlines: dict[tuple[str, str], Obj] = {}  # A destroy checks each CRD three times.


@dataclass(frozen=True)
class Scope:
    """What a run, or one step of it, is about to delete."""

    kinds: Sequence[str]
    going: Callable[[Obj], bool]
    whole: Callable[[str], bool] = lambda install: False  # Does this install go, controller and all?
    by_name: Collection[str] = ()  # What pulumi-kubernetes will delete without looking at its owner.
    crds: Sequence[Obj] | None = None  # If only these matter, just read.


@dataclass(frozen=True)
class Doomed:
    """A CRD that will be deleted, and so everything in it."""

    crd: Obj  # Without its schemas.
    contents: list[Obj]  # Metadata only.
    error: str = ""


@dataclass(frozen=True)
class Assessment:
    holdings: Holdings
    going: list[Obj]
    doomed: list[Doomed]
    findings: list[Finding]
    needs_backup: bool


def assess(cluster: Cluster, stack: str, scope: Scope) -> Assessment:
    holdings = survey(cluster, stack, scope.kinds, scope.crds)
    going = [obj for obj in holdings.objects if scope.going(obj)]
    crds = [crd for crd in kinds.CRD.among(going) if not is_kept(crd)]
    crds += [
        crd
        for name in sorted(holdings.installs)
        if scope.whole(name)
        for crd in runtime_crds(cluster, stack, holdings, name)
    ]
    doomed = [found for found in concurrently(lambda crd: _doomed(cluster, crd), crds) if found]
    contents = [obj for each in doomed for obj in each.contents]
    origins = Origins(cluster, stack, holdings, contents)
    if spared := [each for each in doomed if _is_shared(each.crd) and any(map(origins.is_users, each.contents))]:
        doomed = [each for each in doomed if each not in spared]
        contents = [obj for each in doomed for obj in each.contents]
    findings = [*_unconvertible(doomed), *_at_risk(doomed, origins), *_ownership_lost(cluster, stack, scope, holdings)]
    findings += _unknown_finalizers([*going, *contents])
    findings += _stalled_namespaces(cluster, going)
    # Work in use cannot be listed while a converter is dead. The check runs again once that is settled.
    if not any(each.error for each in doomed):
        for removal in _removals([obj for obj in going if not is_kept(obj)], contents, holdings, scope):
            findings += CATALOG[removal.install].in_use(cluster, removal)
    needs_backup = any(map(origins.describes_users_work, contents))
    return Assessment(holdings, going, doomed, findings, needs_backup or any(each.error for each in doomed))


def _outline(cluster: Cluster, metadata: Obj) -> Obj | None:
    """The CRD without its schemas, which can take a second to read. A resource version names one content."""
    if known := _outlines.get(_revision(metadata)):
        return known
    crd = cluster.get(Ref.of(metadata))
    if crd is None:
        return None
    for version in crd["spec"]["versions"]:
        version.pop("schema", None)
    return _outlines.setdefault(_revision(crd), dict(crd))  # Without any claim on it.


def _revision(obj: Obj) -> tuple[str, str]:
    return uid_of(obj), obj["metadata"]["resourceVersion"]


def _doomed(cluster: Cluster, metadata: Obj) -> Doomed | None:
    crd = _outline(cluster, metadata)
    if crd is None:
        return None
    if isinstance(metadata, Claimed):
        crd = claimed(crd, metadata.stack, metadata.install)
    try:
        return Doomed(crd, cluster.contents(crd, metadata_only=True))
    except ApiError as error:
        if not converter_of(crd) or not fails_to_convert(error, stored_kind(crd)):
            raise
        return Doomed(crd, [], str(error))


def _is_shared(crd: Obj) -> bool:
    """Other systems use it too. Deleting a VolumeSnapshot erases data that no backup of the object brings back."""
    return any(group_of(crd) in entry.shared_crd_groups for entry in CATALOG.values())


def _removals(going: Sequence[Obj], contents: Sequence[Obj], holdings: Holdings, scope: Scope) -> Iterator[Removal]:
    """A custom resource is judged by the add-on that serves it, whichever one listed it."""
    grouped: dict[str, list[Obj]] = defaultdict(list)
    for obj in going:
        entry = serving(Kind.of(obj).group)
        grouped[entry.name if entry else install_of(obj)].append(obj)
    uids, installed = frozenset(map(uid_of, [*going, *contents])), holdings.installs
    for install, objects in grouped.items():
        if install in CATALOG:
            yield Removal(install, objects, install in installed and scope.whole(install), uids)


def _at_risk(doomed: Sequence[Doomed], origins: Origins) -> Iterator[Finding]:
    for install in sorted({install_of(each.crd) for each in doomed}):
        contents = (obj for each in doomed if install_of(each.crd) == install for obj in each.contents)
        if theirs := refs(filter(origins.is_users, contents)):
            yield Finding(
                "user-objects-at-risk",
                f"Removing {install}'s CRDs would delete {count(len(theirs), 'object')} that this stack did not make",
                cause="Kubernetes deletes every object of a kind together with its CRD.",
                fix="Have their owners delete them; or set `keepCrds: true` on the add-on and run `up` first.",
                objects=theirs,
                addon=install,
            )


def _unconvertible(doomed: Sequence[Doomed]) -> Iterator[Finding]:
    for each in doomed:
        if each.error:
            yield Finding(
                "dead-conversion-webhook",
                f"Could not check what {name_of(each.crd)} holds",
                cause=f"Some objects are in an older version, and {converter_of(each.crd)} is down: {each.error}",
                fix="Get the controller running again.",
                objects=(Ref.of(each.crd),),
                addon=install_of(each.crd),
            )


def is_known_finalizer(name: str) -> bool:
    domain = "." + name.partition("/")[0]
    is_kubernetes = name in ("foregroundDeletion", "orphan") or domain.endswith((".kubernetes.io", ".k8s.io"))
    return is_kubernetes or any(name in entry.finalizers for entry in CATALOG.values())


def _unknown_finalizers(objects: Sequence[Obj]) -> Iterator[Finding]:
    held: dict[str, set[Ref]] = defaultdict(set)
    for obj in objects:
        for name in finalizers_of(obj):
            if not is_known_finalizer(name) and not is_kept(obj) and Kind.of(obj) != kinds.NAMESPACE:
                held[name].add(Ref.of(obj))
    for name, holders in sorted(held.items()):
        yield Finding(
            "unknown-finalizer",
            f"The finalizer {name} holds {count(len(holders), 'object')} to be deleted",
            cause="The catalog does not know what it protects, so it is never stripped.",
            fix="Have its controller release it, or remove it yourself once you know that is safe.",
            objects=tuple(sorted(holders)),
        )


def _stalled_namespaces(cluster: Cluster, going: Sequence[Obj]) -> Iterator[Finding]:
    namespaces = kinds.NAMESPACE.among(going)
    leaving = {Ref.of(obj).key for obj in going}
    for api in dead_apiservices(cluster) if namespaces else ():
        if Ref.of(api).key not in leaving and not is_backed_by(api, leaving):
            service = api["spec"]["service"]
            yield Finding(
                "dead-apiservice",
                f"{Ref.of(api)} is unavailable, which would hold {some(refs(namespaces))} in Terminating",
                cause=f"Its Service {service['namespace']}/{service['name']} does not answer, and Kubernetes "
                "deletes a namespace only once it can ask every API what is in it.",
                fix="Have its owner restore the backend or delete the APIService.",
                objects=(Ref.of(api),),
            )


def _ownership_lost(cluster: Cluster, stack: str, scope: Scope, holdings: Holdings) -> Iterator[Finding]:
    still_ours = {Ref.of(obj).key for obj in holdings.objects}
    missing = [Ref.from_key(key) for key in scope.by_name if key not in still_ours]
    live = cluster.lookup(missing).values() if missing else ()
    if taken := refs(obj for obj in live if not owned_by(obj, stack) and not is_aggregation_ghost(obj)):
        yield Finding(
            "ownership-lost",
            f"{count(len(taken), 'object')} that the stack made now belong to someone else",
            cause="They were replaced or taken over, and Pulumi would delete them by name.",
            fix="Take each out of the stack with `pulumi state delete URN`, then waive this finding.",
            objects=taken,
        )
