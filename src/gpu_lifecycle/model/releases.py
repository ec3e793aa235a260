"""This module reads and writes Helm's release records, and reads the annotations that tie objects to them."""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, labels_of, name_of, namespace_of, owners_of
from gpu_lifecycle.model.ownership import HELM_NAMESPACE, HELM_RELEASE

RECORD_KINDS = (kinds.SECRET, kinds.CONFIG_MAP)
RECORD_SELECTOR = "owner=helm"
HOOK = "helm.sh/hook"
_LARGEST_RECORD = 128 * 2**20


@dataclass(frozen=True, order=True)
class Release:
    """A release is a Helm release, identified by its namespace and name."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"Helm release {self.namespace}/{self.name}"


def release_of(obj: Obj) -> Release | None:
    """Return an object's release. One with an owner has none, as controllers copy annotations to what they make."""
    annotations = annotations_of(obj)
    if HELM_RELEASE in annotations and HELM_NAMESPACE in annotations and not owners_of(obj):
        return Release(annotations[HELM_NAMESPACE], annotations[HELM_RELEASE])
    return None


def survives_uninstall(obj: Obj) -> bool:
    return (annotations_of(obj).get("helm.sh/resource-policy") or "").strip().lower() == "keep"


def hook_events(obj: Obj) -> set[str]:
    return {event.strip().lower() for event in (annotations_of(obj).get(HOOK) or "").split(",")} - {""}


def without_hook(obj: Obj) -> Obj:
    others = {key: value for key, value in annotations_of(obj).items() if not key.startswith(HOOK)}
    return {**obj, "metadata": {**obj["metadata"], "annotations": others}}


def is_kept_data(obj: Obj) -> bool:
    """Like a claim or a volume, a Secret or ConfigMap that the chart says to keep outlives its add-on."""
    return Kind.of(obj) in (kinds.SECRET, kinds.CONFIG_MAP) and survives_uninstall(obj)


def chart_of(obj: Obj) -> tuple[str, str]:
    """Return the name and the version of the chart that an object's label gives, or two empty texts."""
    label = labels_of(obj).get("helm.sh/chart") or labels_of(obj).get("chart") or ""
    match = re.fullmatch(r"(.+?)-(v?\d+\.\d+\.\d+.*)", label)
    return (match[1], match[2].replace("_", "+")) if match else ("", "")


def is_record(obj: Obj) -> bool:
    labels = labels_of(obj)
    is_labelled = labels.get("owner") == "helm" and labels.get("version", "").isdecimal() and "name" in labels
    return is_labelled and Kind.of(obj) in RECORD_KINDS and name_of(obj).startswith("sh.helm.release.")


def status_of(record: Obj) -> str:
    return labels_of(record).get("status", "unknown")


def histories(objects: Iterable[Obj]) -> dict[Release, list[Obj]]:
    """Group the records among `objects` by release, the latest last. The namespace is where they are stored."""
    found: dict[Release, list[Obj]] = {}
    for record in sorted(filter(is_record, objects), key=lambda record: int(labels_of(record)["version"])):
        found.setdefault(Release(namespace_of(record), labels_of(record)["name"]), []).append(record)
    return found


def last_written(record: Obj) -> datetime:
    stamps = (labels_of(record).get(label, "") for label in ("createdAt", "modifiedAt"))
    labelled = [datetime.fromtimestamp(int(stamp), UTC) for stamp in stamps if stamp.isdecimal() and len(stamp) <= 10]
    return max([datetime.fromisoformat(record["metadata"]["creationTimestamp"]), *labelled])


def decode(record: Obj) -> Obj:
    """Return the release that a record holds. Raise ValueError if Helm did not write it."""
    try:
        data = base64.b64decode(record["data"]["release"])
        data = base64.b64decode(data) if Kind.of(record) == kinds.SECRET else data
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, _LARGEST_RECORD)
        content = json.loads(data)
    except (KeyError, zlib.error) as error:
        raise ValueError("it contains no Helm release") from error
    if not isinstance(content, dict) or not isinstance(content.get("info"), dict):
        raise ValueError("it contains no Helm release")
    return content


def encode(record: Obj, content: Obj) -> str:
    data = base64.b64encode(gzip.compress(json.dumps(content).encode()))
    return (base64.b64encode(data) if Kind.of(record) == kinds.SECRET else data).decode()
