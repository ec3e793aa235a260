"""What a Helm record says, without its secrets."""

from typing import Any

from gpu_lifecycle.charts.manifests import parse_objects
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, Ref, dig
from gpu_lifecycle.model.redaction import REMOVED


def summary_of(snapshot: Snapshot, record: Obj) -> Obj:
    ref = Ref.of(record)
    return snapshot.ask(f"releases/{ref.namespace}/{ref.name}", lambda cluster: _summary(_content(cluster, ref)))


def manifest_of(snapshot: Snapshot, record: Obj) -> list[Ref]:
    """The objects that the release names. Many leave their namespace out."""
    ref = Ref.of(record)

    def named(cluster: Cluster) -> list[dict[str, str]]:
        return [each.to_json() for each in _named(_content(cluster, ref))]

    return list(map(Ref.from_json, snapshot.ask(f"releases/{ref.namespace}/{ref.name}.objects", named)))


def workloads_of(snapshot: Snapshot, record: Obj) -> list[Ref]:
    """The Deployments, StatefulSets and DaemonSets of the release, each with its namespace."""
    ref = Ref.of(record)

    def placed(cluster: Cluster) -> Obj:
        content = _content(cluster, ref)
        own = (each for each in _named(content) if each.kind in kinds.LONG_RUNNING)
        home = content.get("namespace") or ref.namespace
        return {"workloads": [each.kind.named(each.name, each.namespace or home).to_json() for each in own]}

    return list(map(Ref.from_json, snapshot.ask(f"probes/releases/{ref.namespace}/{ref.name}", placed)["workloads"]))


def _named(content: Obj) -> list[Ref]:
    try:
        return [Ref.of(item.obj) for item in parse_objects(content.get("manifest", ""), "manifest", rendered=True)]
    except ConfigError:
        raise ValueError("its manifest is not valid YAML") from None  # The parser's message quotes the text.


def _content(cluster: Cluster, ref: Ref) -> Obj:
    record = cluster.get(ref)
    if record is None:
        raise ValueError("it was deleted meanwhile")
    return releases.decode(record)


def _summary(content: Obj) -> Obj:
    return {
        "name": content.get("name"),
        "namespace": content.get("namespace"),
        "revision": content.get("version"),
        "status": content["info"].get("status"),
        "description": content["info"].get("description", ""),
        "lastDeployed": content["info"].get("last_deployed"),
        "chart": {key: dig(content, "chart", "metadata", key) for key in ("name", "version", "appVersion")},
        "hooks": [
            {key: hook.get(key) for key in ("kind", "name", "events")} | {"phase": dig(hook, "last_run", "phase")}
            for hook in content.get("hooks") or []
        ],
        "values": _without_text(content.get("config") or {}),
    }


def _without_text(value: Any) -> Any:
    """Nothing marks a Helm value as secret, so only keys, switches and small numbers are kept."""
    if isinstance(value, dict):
        return {key: _without_text(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_without_text, value))
    return value if value in (None, "") or (isinstance(value, int) and abs(value) < 1000) else REMOVED
