"""This module builds and reads the DaemonSets that stand-in operators make."""

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, annotations_of, dig, name_of, namespace_of, owners_of, uid_of
from gpu_lifecycle.model.workloads import containers, has_ended
from gpu_lifecycle.sandbox.world import World

_REVISION = "sandbox.gpu-lifecycle/revision"


def digest(value: Any) -> str:
    return f"{zlib.crc32(json.dumps(value, sort_keys=True).encode()):08x}"


def container(program: str, tag: str = "latest", **fields: Any) -> Obj:
    return {"name": program, "image": f"stand-in/{program}:{tag}", **fields}


def daemon_set(
    name: str,
    namespace: str,
    pod_spec: Obj,
    *,
    strategy: str = "RollingUpdate",
    labels: Mapping[str, str] = {},
    settings: Any = None,
) -> Obj:
    """Build a DaemonSet. A change of `settings` outdates its pods, as it would change a real one's template."""
    all_labels = {**labels, "app": name}
    metadata = {"labels": all_labels, "annotations": {_REVISION: digest([pod_spec, settings])}}
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "updateStrategy": {"type": strategy},
        "template": {"metadata": metadata, "spec": pod_spec},
    }
    return kinds.DAEMON_SET.new(name, namespace, metadata={"labels": all_labels}, spec=spec)


def service(name: str, namespace: str, port: int) -> Obj:
    return kinds.SERVICE.new(name, namespace, spec={"selector": {"app": name}, "ports": [{"port": port}]})


def is_owned_by(obj: Obj, owner: Obj) -> bool:
    return any(each["uid"] == uid_of(owner) for each in owners_of(obj))


def pods_of(world: World, daemons: Obj) -> list[Obj]:
    """Return the pods that bear a DaemonSet's name, which can outlive it."""
    pods = world.all(kinds.POD, namespace_of(daemons))
    return [pod for pod in pods if any(owner["name"] == name_of(daemons) for owner in owners_of(pod))]


def is_current(pod: Obj, daemons: Obj) -> bool:
    return annotations_of(pod).get(_REVISION) == annotations_of(daemons["spec"]["template"]).get(_REVISION)


def gpu_pods(world: World, node: Obj, vendor: str) -> list[Obj]:
    """Return the pods on a node that ask for a vendor's devices and that a drain would take."""

    def asks(pod: Obj) -> bool:
        amounts = (dig(c, "resources", key, default={}) for c in containers(pod) for key in ("limits", "requests"))
        return any(name.startswith(f"{vendor}/") for amount in amounts for name in amount)

    placed = (pod for pod in world.all(kinds.POD) if pod["spec"].get("nodeName") == name_of(node))
    movable = (pod for pod in placed if not any(owner["kind"] == kinds.DAEMON_SET.name for owner in owners_of(pod)))
    return [pod for pod in movable if asks(pod) and not has_ended(pod)]


def node_budget(amount: int | str, total: int) -> int:
    """Turn a number or a percentage of nodes into a number, rounding up."""
    return math.ceil(int(amount[:-1]) * total / 100) if isinstance(amount, str) and "%" in amount else int(amount)
