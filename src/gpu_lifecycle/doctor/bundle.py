"""What goes into a support bundle, and what is taken out of it first."""

import base64
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from gpu_lifecycle.catalog import CATALOG, serving
from gpu_lifecycle.cluster.archive import Archive
from gpu_lifecycle.cluster.client import Cluster, concurrently
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.doctor.checks.pods import addon_pods
from gpu_lifecycle.doctor.diagnose import diagnose
from gpu_lifecycle.doctor.diagnosis import Criteria, Diagnosis, log_question
from gpu_lifecycle.doctor.problems import Problem
from gpu_lifecycle.doctor.releases import summary_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, stored_kind
from gpu_lifecycle.model.errors import ConfigError, Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, dig, name_of, namespace_of
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.redaction import redact, scrub
from gpu_lifecycle.model.releases import is_record
from gpu_lifecycle.model.text import count, some, suggest
from gpu_lifecycle.model.values import leaves
from gpu_lifecycle.model.workloads import as_selector, container_statuses, containers, runs_image, selector_of
from gpu_lifecycle.plan.namespaces import SYSTEM_NAMESPACES
from gpu_lifecycle.plan.secrets import placed_values

_EVERYWHERE = (
    kinds.EVENT,
    kinds.LEASE,
    kinds.RUNTIME_CLASS,
    kinds.CSI_DRIVER,
    *(Kind("resource.k8s.io", name) for name in ("ResourceSlice", "DeviceClass", "ResourceClaim")),
)
_IN_NAMESPACE = (kinds.POD, kinds.CONFIG_MAP, kinds.SERVICE, kinds.ENDPOINT_SLICE, kinds.REPLICA_SET, kinds.JOB)
_SHORTEST_SECRET = 6
_LOGS_AT_ONCE = 64


@dataclass(frozen=True)
class Order:
    """What the user has asked to be put into a bundle."""

    context: str
    nodes: Collection[str]
    namespaces: Collection[str]  # Besides the add-ons' own.
    log_lines: int
    criteria: Criteria


def collect(cluster: Cluster, order: Order, archive: Archive) -> list[Problem]:
    for kind, wanted in ((kinds.NODE, order.nodes), (kinds.NAMESPACE, order.namespaces)):
        known = set(map(name_of, cluster.each(kind, metadata_only=True))) if wanted else set()
        for name in sorted(set(wanted) - known):
            raise ConfigError(f"There is no {kind.name} '{name}'. {suggest(name, known)[:300]}")
    snapshot = Snapshot(cluster, nodes=order.nodes, whole_pods=True)
    problems, diagnosis = diagnose(snapshot, order.criteria), Diagnosis(snapshot, order.criteria)
    # What only the bundle could not read is no gap in the diagnosis.
    diagnosed = dict(snapshot.failures)
    namespaces = _namespaces(diagnosis, order)
    concurrently(lambda place: _if_readable(diagnosis, *place), _places(diagnosis, namespaces))
    pods = _pods(diagnosis, namespaces)
    with suppress(Unreadable):
        for records in diagnosis.histories().values():
            with suppress(Unreadable):
                summary_of(snapshot, records[-1])
    missing = {question: why for question, why in snapshot.failures.items() if question not in diagnosed}
    secrets = _secret_values(cluster, snapshot, {*namespaces, *map(namespace_of, pods)}, missing)
    _add_logs(cluster, archive, pods, order.log_lines, secrets, missing)
    own = set(namespaces) - set(SYSTEM_NAMESPACES)
    for question, answer in sorted(snapshot.answers.items()):
        if question not in archive.members:
            items = [_redacted(item, secrets, own) for item in answer] if isinstance(answer, list) else None
            archive.add(question, redact(answer, secrets) if items is None else items)
    problems += map(Problem, _gaps(missing))
    archive.add("versions", redact(_versions(cluster, diagnosis), secrets))
    archive.add("findings", redact([problem.to_json() for problem in problems], secrets))
    failures, absent = ({key: scrub(why, secrets) for key, why in each.items()} for each in (diagnosed, missing))
    archive.seal(snapshot, failures, context=order.context, nodes=sorted(order.nodes), notCollected=absent)
    return problems


def _if_readable(diagnosis: Diagnosis, kind: Kind, namespace: str = "") -> list[Obj]:
    try:
        return list(diagnosis.snapshot.each(kind, namespace))
    except Unreadable:
        return []


def _namespaces(diagnosis: Diagnosis, order: Order) -> list[str]:
    """Where an add-on runs, and where one would by default: its controller may be what is missing."""
    usual = {entry.chart.namespace for entry in CATALOG.values()} - set(SYSTEM_NAMESPACES)
    found = usual.intersection(map(name_of, _if_readable(diagnosis, kinds.NAMESPACE)))
    with suppress(Unreadable):
        found |= {namespace for _, namespace in diagnosis.installs()}
    return sorted({*found, *order.namespaces})


def _places(diagnosis: Diagnosis, namespaces: Sequence[str]) -> Iterator[tuple[Kind, str]]:
    custom = [stored_kind(crd) for crd in _if_readable(diagnosis, kinds.CRD) if serving(group_of(crd))]
    related = [kind for entry in CATALOG.values() for kind in entry.checks.related_kinds]
    yield from ((kind, "") for kind in (*_EVERYWHERE, *custom, *related))
    yield from ((kind, name) for name in namespaces if name not in SYSTEM_NAMESPACES for kind in _IN_NAMESPACE)


def _pods(diagnosis: Diagnosis, namespaces: Sequence[str]) -> list[Obj]:
    images = [image for entry in CATALOG.values() for image in entry.checks.related_images]
    pods: list[Obj] = []
    for namespace in namespaces:
        with suppress(Unreadable):
            is_shared = namespace in SYSTEM_NAMESPACES
            pods += addon_pods(diagnosis, namespace) if is_shared else diagnosis.snapshot.each(kinds.POD, namespace)
    for daemons in _if_readable(diagnosis, kinds.DAEMON_SET):
        if any(runs_image(daemons, image) for image in images):
            with suppress(Unreadable):
                pods += diagnosis.snapshot.each(
                    kinds.POD, namespace_of(daemons), labels=as_selector(selector_of(daemons))
                )
    return list({Ref.of(pod): pod for pod in pods}.values())


def _secret_values(cluster: Cluster, snapshot: Snapshot, namespaces: set[str], missing: dict[str, str]) -> list[str]:
    """They are read only to be searched for, the longest first."""
    values: set[str] = set()
    for namespace in sorted(namespaces):
        try:
            for secret in cluster.each(kinds.SECRET, namespace, labels="owner!=helm"):
                for encoded in (secret.get("data") or {}).values():
                    values.update(_forms(base64.b64decode(encoded)))
        except Unreadable as error:
            missing[f"the Secret values to redact in {namespace}"] = error.reason
    lists = (answer for answer in snapshot.answers.values() if isinstance(answer, list))
    objects = [obj for items in lists for obj in items if isinstance(obj, dict) and "metadata" in obj]
    for value in {value for obj in objects for value in placed_values(obj)}:
        values.update(_forms(value.encode()))
    # A Secret can hold the name of a namespace or a Service, which must stay legible.
    names = " ".join(set(map(name_of, objects)))
    return sorted((value for value in values if len(value) >= _SHORTEST_SECRET and value not in names), key=len)[::-1]


def _forms(value: bytes) -> Iterator[str]:
    text = value.decode(errors="replace").strip()
    yield from (base64.b64encode(value).decode(), text)
    with suppress(ValueError):
        yield from (leaf for _, leaf in leaves(json.loads(text)) if isinstance(leaf, str))


def _add_logs(
    cluster: Cluster, archive: Archive, pods: Sequence[Obj], lines: int, secrets: Sequence[str], missing: dict[str, str]
) -> None:
    wanted = [
        (Ref.of(pod), status["name"], previous)
        for pod in (pods if lines else ())
        for status in container_statuses(pod)
        for previous in (False, True)
        if status.get("restartCount") or not (previous or "waiting" in status.get("state", {}))
    ]

    def fetch(source: tuple[Ref, str, bool]) -> str | None:
        try:
            return scrub(cluster.log(source[0], source[1], lines, previous=source[2]), secrets)
        except Unreadable as error:
            missing[log_question(*source)] = error.reason
            return None

    # A few at a time, as all the logs of a large cluster do not fit in memory.
    for start in range(0, len(wanted), _LOGS_AT_ONCE):
        batch = wanted[start : start + _LOGS_AT_ONCE]
        for source, text in zip(batch, concurrently(fetch, batch), strict=True):
            if text is not None:
                archive.add(log_question(*source), text)
        say(f"logs: {start + len(batch)} of {len(wanted)}")


def _redacted(item: Any, secrets: Sequence[str], namespaces: Collection[str]) -> Any:
    if not isinstance(item, dict) or "metadata" not in item:
        return redact(item, secrets)
    if Kind.of(item) == kinds.SECRET or is_record(item):
        helms = {key: value for key, value in annotations_of(item).items() if "helm.sh/" in key}
        return {
            "apiVersion": item["apiVersion"],
            "kind": item["kind"],
            "metadata": {**item["metadata"], "annotations": helms},
        }
    is_workload = Kind.of(item) in kinds.WORKLOADS and "spec" in item
    is_addons = namespace_of(item) in ("", *namespaces) or (
        is_workload and any(e.is_controller(item) for e in CATALOG.values())
    )
    return redact(item, secrets, keep_commands=is_addons)


def _versions(cluster: Cluster, diagnosis: Diagnosis) -> Obj:
    addons = []
    with suppress(Unreadable):
        addons = [
            {"addon": entry.name, "controller": str(Ref.of(obj)), "images": [c.get("image") for c in containers(obj)]}
            for entry in CATALOG.values()
            for obj in diagnosis.controllers(entry)
        ]
    nodes = {name_of(node): dig(node, "status", "nodeInfo", default={}) for node in _if_readable(diagnosis, kinds.NODE)}
    return {"gpuLifecycle": version("gpu-lifecycle"), "kubernetes": cluster.version(), "addons": addons, "nodes": nodes}


def _gaps(missing: dict[str, str]) -> Iterator[Finding]:
    if missing:
        yield Finding(
            "not-collected",
            f"The bundle lacks {count(len(missing), 'item')}: {some(sorted(missing), 4)}",
            cause=f"For example: {missing[min(missing)]}",
            fix="Nothing, unless you need them. `notCollected` in the bundle's bundle.json gives the reason for each.",
            severity=Severity.WARNING,
        )
