"""What belongs to an install that no stack owns, and by what proof."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpu_lifecycle.catalog import CATALOG, csi, defining, releasing, serving
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import UNCHECKED
from gpu_lifecycle.doctor.releases import manifest_of, summary_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, sparing_crds, stored_kind
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.footprint import Footprint
from gpu_lifecycle.model.objects import (
    Kind,
    Obj,
    Ref,
    annotations_of,
    dig,
    labels_of,
    name_of,
    namespace_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.ownership import HELM_RELEASE, describe_owner, if_lost, marking_stack
from gpu_lifecycle.model.releases import Release, hook_events, release_of, survives_uninstall
from gpu_lifecycle.model.text import count, some, suggest
from gpu_lifecycle.model.workloads import backends, containers, image_name, pod_spec, selects
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES

KEPT = "objects-kept"
_READ_WHOLE = (*kinds.CONTROLLERS, kinds.DAEMON_SET, kinds.SERVICE, *kinds.REGISTRATIONS)


@dataclass(frozen=True)
class UnmanagedInstall:
    """The objects and Helm records of an install that no stack owns, and what stands in the way of removing it."""

    namespace: str  # Empty for a lost stack, whose installs each have their own.
    objects: list[Obj]
    owners: dict[str, str]  # By UID, the add-on that each object goes with, or "".
    installs: list[str]  # In the order in which they stop.
    records: list[Obj]
    findings: list[Finding]
    is_total: bool  # What the controllers made at run time goes too.
    staying_crds: Mapping[str, list[Obj]] = field(default_factory=dict)  # By install that is not in the catalog.

    def of(self, install: str) -> list[Obj]:
        return [obj for obj in self.objects if self.owners[uid_of(obj)] == install]

    def namespace_of(self, install: str) -> str:
        own = sorted(self.of(install), key=lambda obj: Kind.of(obj) not in kinds.CONTROLLERS)
        return self.namespace or next(filter(None, map(namespace_of, own)), CATALOG[install].chart.namespace)

    @property
    def kind_keys(self) -> list[str]:
        return sorted({Kind.of(obj).key for obj in self.objects})


def install_of_release(diagnosis: Diagnosis, record: Obj) -> UnmanagedInstall:
    """What `helm uninstall` would delete, less claims and volumes."""
    summary = summary_of(diagnosis.snapshot, record)
    release = Release(summary["namespace"], summary["name"])
    records = diagnosis.histories()[Release(namespace_of(record), release.name)]
    objects = [obj for obj in _marked(diagnosis, release, records) if not survives_uninstall(obj)]
    entries = _entries(objects, [])
    owners = _assign(objects, entries)
    findings = [*_unread(diagnosis), *_managed(objects), *_claims_at_risk(objects)]
    return UnmanagedInstall(
        release.namespace, objects, owners, in_stopping_order(owners.values()), records, findings, is_total=False
    )


def install_in_namespace(
    diagnosis: Diagnosis, namespace: str, named: Sequence[str], *, keep_crds: bool
) -> UnmanagedInstall:
    if unread := list(_unread(diagnosis)):
        return UnmanagedInstall(namespace, [], {}, [], [], unread, is_total=True)
    objects, records, hosts, spared = _releases(diagnosis, namespace, named)
    workloads = [obj for obj in diagnosis.workloads(namespace) if not named and _entries([obj], [])]
    # An operand goes with its owner, even if it runs another add-on's controller.
    workloads = [obj for obj in workloads if not any(entry.owns(obj) for entry in CATALOG.values())]
    objects += _plain_install(diagnosis, [obj for obj in workloads if not describe_owner(obj)])
    entries = _entries(objects, hosts)
    calling, doubtful = _registrations(diagnosis, namespace, objects, entries) if entries else ([], [])
    objects += calling
    findings = [*spared, *_managed(objects), *_claims_at_risk(objects)]
    findings += _managed([obj for obj in workloads if describe_owner(obj) and not release_of(obj)], is_helms=False)
    uids = set(map(uid_of, objects))
    last = [entry for entry in entries if all(uid_of(obj) in uids for obj in diagnosis.controllers(entry))]
    findings += [*_out_of_reach(diagnosis, last, objects), *_installers(diagnosis, namespace, entries, uids)]
    crds = [] if entries else kinds.CRD.among(objects)
    # A CRD goes only with the last controller of its API. Helm does not mark those of `crds/`.
    groups = set() if keep_crds else {group for entry in last for group in entry.controller.crd_groups}
    objects = [obj for obj in objects if Kind.of(obj) != kinds.CRD or group_of(obj) in groups]
    unowned = [crd for crd in diagnosis.snapshot.each(kinds.CRD) if group_of(crd) in groups and not describe_owner(crd)]
    objects += [crd for crd in unowned if defining(stored_kind(crd))]
    doubtful += [crd for crd in unowned if not defining(stored_kind(crd))]
    findings += _kept([*doubtful, *_roles_of(diagnosis, objects)])
    home = diagnosis.snapshot.get(kinds.NAMESPACE.named(namespace))
    if home and (objects or records) and namespace not in SYSTEM_NAMESPACES and not describe_owner(home):
        objects.append(home)
    owners = _assign(objects, entries)
    installs = in_stopping_order([*owners.values(), *(entry.name for entry in entries)])
    staying = {install: [crd for crd in crds if _install_named_for(crd) == install] for install in installs}
    objects = list({uid_of(obj): obj for obj in objects}.values())
    return UnmanagedInstall(namespace, objects, owners, installs, records, findings, True, staying)


def _releases(
    diagnosis: Diagnosis, namespace: str, named: Sequence[str]
) -> tuple[list[Obj], list[Obj], list[Entry], list[Finding]]:
    """The chosen releases' objects and records, the add-ons that they are, and a note on each release that stays."""
    histories = diagnosis.histories()
    found = {
        release
        for release in (*histories, *map(release_of, diagnosis.notable))
        if release and release.namespace == namespace
    }
    names = {release.name for release in found}
    for name in sorted(set(named) - names):
        raise ConfigError(
            f"{namespace} has no Helm release '{name}'. {suggest(name, names) if names else 'It has none.'}"
        )
    objects: list[Obj] = []
    records: list[Obj] = []
    hosts: list[Entry] = []
    spared = []
    for release in sorted(found):
        history = histories.get(release, [])
        marked = _marked(diagnosis, release, history)
        chart = dig(summary_of(diagnosis.snapshot, history[-1]), "chart", "name", default="") if history else None
        own = releasing(release.name, chart) or ([] if history else _entries(marked, []))
        if release.name in named or (own and not named):
            objects, records, hosts = [*objects, *marked], [*records, *history], [*hosts, *own[:1]]
        elif not named:
            fix = f"To remove it too, name every release with `--release`, such as `--release {release.name}`."
            cause = "It is not an add-on that gpu-lifecycle knows."
            spared.append(Finding("release-kept", f"{release} is kept", cause, fix, severity=Severity.WARNING))
    return objects, records, hosts, spared


def _marked(diagnosis: Diagnosis, release: Release, records: Sequence[Obj]) -> list[Obj]:
    """Annotations get copied along with an object, so where there is a record, it must name the object too."""
    listed = {ref for record in records for ref in manifest_of(diagnosis.snapshot, record)}
    anywhere = {(ref.kind, ref.name) for ref in listed}
    hooks = {
        (hook["kind"], hook["name"]) for record in records for hook in summary_of(diagnosis.snapshot, record)["hooks"]
    }
    has_namesake = sum(other.name == release.name for other in diagnosis.histories()) > 1

    def belongs(obj: Obj) -> bool:
        ref = Ref.of(obj)
        if hook_events(obj) and (ref.kind.name, ref.name) in hooks and release_of(obj) in (None, release):
            return ref.namespace == release.namespace or not (ref.namespace or has_namesake)
        is_listed = ref in listed or (ref.namespace in ("", release.namespace) and (ref.kind, ref.name) in anywhere)
        return release_of(obj) == release and (is_listed or not records)

    own = [obj for obj in diagnosis.notable if Kind.of(obj) not in kinds.STORAGE and belongs(obj)]
    return [(diagnosis.snapshot.get(Ref.of(obj)) if Kind.of(obj) in _READ_WHOLE else None) or obj for obj in own]


def _plain_install(diagnosis: Diagnosis, workloads: Sequence[Obj]) -> list[Obj]:
    """Controllers applied from manifests, with the Services, accounts and bindings that serve nothing else."""
    if not workloads:
        return []
    namespace, images = namespace_of(workloads[0]), {c["image"] for obj in workloads for c in containers(obj)}
    entries = _entries(workloads, [])
    telling = {c["image"] for obj in workloads for c in containers(obj) if _entries([_running_only(obj, c)], [])}
    agents = (obj for obj in diagnosis.workloads(namespace) if obj not in workloads and not describe_owner(obj))

    def is_agent(obj: Obj) -> bool:
        """A node agent runs the add-on's own image. Sidecars prove nothing, as any workload can run them."""
        own = {c["image"] for c in containers(obj)}
        return bool(own <= images and own & telling) or any(entry.is_controller(obj) for entry in entries)

    workloads = [*workloads, *filter(is_agent, agents)]
    served = {name for entry in entries for name in csi.drivers_of(entry, workloads)}
    drivers = [obj for obj in diagnosis.snapshot.each(kinds.CSI_DRIVER) if name_of(obj) in served] if served else []
    uids = set(map(uid_of, workloads))
    others = [obj for obj in diagnosis.workloads(namespace) if uid_of(obj) not in uids]
    services = [
        service
        for service in diagnosis.snapshot.each(kinds.SERVICE, namespace)
        if any(selects(service, obj) for obj in workloads) and not any(selects(service, obj) for obj in others)
    ]
    own, shared = ({pod_spec(obj).get("serviceAccountName") for obj in group} for group in (workloads, others))
    names = own - shared - {"default"}
    accounts = [obj for obj in diagnosis.snapshot.each(kinds.SERVICE_ACCOUNT, namespace) if name_of(obj) in names]

    def is_for_them(binding: Obj) -> bool:
        subjects = {(s["kind"], s.get("namespace"), s["name"]) for s in binding.get("subjects") or []}
        return bool(subjects) and subjects <= {("ServiceAccount", namespace, name) for name in names}

    bindings = (
        obj for kind in (kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING) for obj in diagnosis.snapshot.each(kind)
    )
    return [
        *workloads,
        *(obj for obj in (*drivers, *services, *accounts, *filter(is_for_them, bindings)) if not describe_owner(obj)),
    ]


def _running_only(workload: Obj, container: Obj) -> Obj:
    return {**workload, "spec": {"template": {"spec": {"containers": [container]}}}}


def _roles_of(diagnosis: Diagnosis, objects: Sequence[Obj]) -> list[Obj]:
    """The ClusterRoles that a controller applied from manifests was granted. Nothing proves that they are its alone."""
    names = {obj["roleRef"]["name"] for obj in kinds.CLUSTER_ROLE_BINDING.among(objects) if "roleRef" in obj}
    granted = filter(None, (diagnosis.snapshot.get(kinds.CLUSTER_ROLE.named(name)) for name in sorted(names)))
    return [
        role for role in granted if "kubernetes.io/bootstrapping" not in labels_of(role) and not describe_owner(role)
    ]


def _kept(objects: Sequence[Obj]) -> Iterator[Finding]:
    if objects:
        summary = f"{count(len(objects), 'object')} that may belong to the install will be kept"
        cause = (
            "Nothing proves that they belong to the add-on: other software can share its namespace, API group or roles."
        )
        fix = sparing_crds("If they do belong to it, delete them yourself.", refs(objects))
        yield Finding(KEPT, summary, cause, fix, refs(objects), severity=Severity.WARNING)


def _registrations(
    diagnosis: Diagnosis, namespace: str, objects: Sequence[Obj], entries: Sequence[Entry]
) -> tuple[list[Obj], list[Obj]]:
    """Of those with no owner: the install's, and others that call a missing Service of its namespace."""
    own, known = set(map(Ref.of, objects)), tuple(name for entry in entries for name in entry.controller.services)
    domains = tuple(f".{group}" for entry in entries for group in entry.controller.crd_groups)

    def is_near(service: Ref | None) -> bool:
        is_here = service is not None and service.namespace == namespace
        return bool(service and is_here and (service in own or not diagnosis.snapshot.get(service)))

    def is_its(obj: Obj) -> bool:
        serves_its_api = Kind.of(obj) == kinds.API_SERVICE and name_of(obj).endswith(domains)
        return serves_its_api or all(each and (each in own or each.name.endswith(known)) for each in backends(obj))

    listed = (obj for kind in kinds.REGISTRATIONS for obj in diagnosis.snapshot.each(kind) if not describe_owner(obj))
    near = [obj for obj in listed if backends(obj) and all(map(is_near, backends(obj)))]
    return list(filter(is_its, near)), [obj for obj in near if not is_its(obj)]


def _entries(objects: Sequence[Obj], hosts: Sequence[Entry]) -> list[Entry]:
    """`hosts`, and the add-ons whose controllers or CRDs are among the objects."""
    controllers = [obj for obj in objects if Kind.of(obj) in kinds.CONTROLLERS]
    defined = filter(None, (defining(stored_kind(crd)) for crd in kinds.CRD.among(objects)))
    found = {entry.name: entry for entry in (*hosts, *defined)}
    for controller in controllers:
        if entry := next((e for e in (*found.values(), *CATALOG.values()) if e.is_controller(controller)), None):
            found[entry.name] = entry
    return sorted(found.values(), key=lambda entry: -entry.tier)


def _assign(objects: Sequence[Obj], entries: Sequence[Entry]) -> dict[str, str]:
    """An object goes with the add-on that it serves. The rest goes with the one that stops first."""
    if not entries:
        return {uid_of(obj): _install_named_for(obj) for obj in objects}
    main = entries[0].name
    workloads = [obj for obj in objects if Kind.of(obj) in kinds.LONG_RUNNING]
    owners = {uid_of(obj): entry.name for entry in entries for obj in workloads if entry.is_controller(obj)}
    images = {image_name(c): owners[uid_of(obj)] for obj in workloads if uid_of(obj) in owners for c in containers(obj)}
    for obj in workloads:
        owners.setdefault(uid_of(obj), next(filter(None, (images.get(image_name(c)) for c in containers(obj))), main))
    services = {
        Ref.of(service): next((owners[uid_of(obj)] for obj in workloads if selects(service, obj)), main)
        for service in kinds.SERVICE.among(objects)
    }

    def owner_of(obj: Obj) -> str:
        kind = Kind.of(obj)
        if kind in kinds.REGISTRATIONS:
            return next((services[service] for service in backends(obj) if service in services), main)
        if kind == kinds.CSI_DRIVER:
            drivers = (entry for entry in entries if name_of(obj) in csi.drivers_of(entry, workloads))
            return next((entry.name for entry in drivers), main)
        entry = serving(group_of(obj) if kind == kinds.CRD else kind.group)
        if entry in entries and entry:
            return entry.name
        return "" if kind in (kinds.NAMESPACE, kinds.CRD) else services.get(Ref.of(obj), main)

    return {uid_of(obj): owners.get(uid_of(obj)) or owner_of(obj) for obj in objects}


def _install_named_for(obj: Obj) -> str:
    """A release of any other chart is an install of its name. It must not pass for an add-on that it is named like."""
    release = release_of(obj)
    if release is None or Kind.of(obj) == kinds.NAMESPACE:
        return ""
    return f"{release.name}-release" if release.name in CATALOG else release.name


def in_stopping_order(names: Iterable[str], started: Mapping[str, str] = {}) -> list[str]:
    """Within a tier, the one that has `started` last stops first."""
    by_age = sorted(sorted(set(names) - {""}), key=lambda name: started.get(name, ""), reverse=True)
    return sorted(by_age, key=lambda name: -CATALOG[name].tier)


def _unread(diagnosis: Diagnosis) -> Iterator[Finding]:
    """A kind that a dead converter hides is left to the removal check, which has a waiver for it."""
    failures = {q: why for q, why in diagnosis.snapshot.failures.items() if q not in diagnosis.snapshot.unconverted}
    if unread := sorted(question for question in failures if question.startswith(("objects/", "metadata/"))):
        summary = f"Could not check what belongs to the install: {some(q.rpartition('/')[2] for q in unread)}"
        yield Finding(UNCHECKED, summary, failures[unread[0]], "Run again as a user who may list everything.")


def _managed(objects: Sequence[Obj], *, is_helms: bool = True) -> Iterator[Finding]:
    def manager(obj: Obj) -> str:
        annotations = {key: value for key, value in annotations_of(obj).items() if key != HELM_RELEASE}
        # A release that a stack handed back still has its markers.
        is_handed_back = is_helms and marking_stack(obj)
        return (
            ""
            if is_handed_back
            else describe_owner({**obj, "metadata": {**obj["metadata"], "annotations": annotations}})
        )

    for owner in sorted(set(map(manager, objects)) - {""}):
        theirs = refs(obj for obj in objects if manager(obj) == owner)
        stack = owner.removeprefix("stack ")
        fix = (
            f"Run `gpu-lifecycle destroy` on it. {if_lost(stack)}"
            if stack != owner
            else "First make that tool stop managing them."
        )
        cause = "Their owner would recreate them, or lose track of them."
        yield Finding(
            "foreign-owner", f"{count(len(theirs), 'object')} of {owner} would be deleted", cause, fix, theirs
        )


def _claims_at_risk(objects: Sequence[Obj]) -> Iterator[Finding]:
    def deletes_claims(obj: Obj) -> bool:
        return "Delete" in dig(obj, "spec", "persistentVolumeClaimRetentionPolicy", default={}).values()

    if risky := refs(filter(deletes_claims, kinds.STATEFUL_SET.among(objects))):
        cause = "Their `persistentVolumeClaimRetentionPolicy` says Delete, and a teardown never deletes a claim."
        fix = "Set the policy to Retain."
        yield Finding(
            "claims-at-risk",
            f"Deleting {count(len(risky), 'StatefulSet')} would also delete PersistentVolumeClaims",
            cause,
            fix,
            risky,
        )


def _installers(
    diagnosis: Diagnosis, namespace: str, entries: Sequence[Entry], going: Collection[str]
) -> Iterator[Finding]:
    for entry in (entry for entry in entries if entry.controller.runtime_releases):
        staying = [
            obj for obj in diagnosis.controllers(entry) if namespace_of(obj) == namespace and uid_of(obj) not in going
        ]
        if staying:
            summary = f"{entry.name}'s controller would keep running, and reinstall its releases"
            cause = f"It belongs to {describe_owner(staying[0]) or 'no release'}, which is not being removed."
            fix = "Name its release too with `--release`, or remove it first."
            yield Finding("foreign-owner", summary, cause, fix, refs(staying), entry.name)


def _out_of_reach(diagnosis: Diagnosis, entries: Collection[Entry], going: Sequence[Obj]) -> Iterator[Finding]:
    """The CRDs are about to go with the last controller that can be recognised, so there must be no other."""
    uids = set(map(uid_of, going))
    for entry in (entry for entry in entries if entry.controller.crd_groups):
        own = [obj for obj in going if Kind.of(obj) in kinds.CONTROLLERS]
        footprint = Footprint.of(entry.name, namespace_of(own[0]) if own else "", own)
        if (health := diagnosis.of_others(entry, lambda obj: uid_of(obj) in uids, footprint)).state:
            summary = f"{entry.name}'s controller runs where it cannot be stopped"
            cause = f"It is not recognised as part of this install, but {health.reason}."
            yield Finding("foreign-owner", summary, cause, "Remove it, wait a minute, and run again.", addon=entry.name)
