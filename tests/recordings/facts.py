"""This module reduces objects to the facts that the recordings hold, and histories to what must agree."""

import re
from collections import defaultdict

from gpu_lifecycle.model.objects import (
    annotations_of,
    condition,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from gpu_lifecycle.model.workloads import containers, image_tag
from tests.fake.fields import merged

UPGRADE_STATE = "nvidia.com/gpu-driver-upgrade-state"
_VENDORS = ("ClusterPolicy", "NVIDIADriver", "DeviceConfig", "Module", "RemediationWorkflowStatus")
# What NFD, Kubernetes and AMD's labeller write. The recordings leave it out, or its writer did not run.
_UNRECORDED = re.compile(r"((feature\.)?node\.|volumes\.)?kubernetes\.io/.*|amd\.com/gpu\..*|sandbox\.gpu-lifecycle/.*")
_EVICTION = "EvictionByEvictionAPI"
_COUNTERS = ("devicePlugin", "metricsExporter", "driver", "moduleLoader")


def _stable(text):
    """The hash in the name of an NVIDIADriver's DaemonSet differs between installs."""
    return re.sub(r"(nvidia-gpu-driver-ubuntu[\d.]+)-[0-9a-f]+", r"\1", text)


def _key(kind, namespace, name, node):
    """The pods of one DaemonSet on one node count as one object, and so do all of the workload's."""
    place = f" on {node}" if name.endswith("*") and not name.startswith("gpu-work") else ""
    return _stable("/".join(filter(None, (kind, namespace, name)))) + place


def recorded_key(entry):
    return _key(*entry["object"].split("/")[-3:], entry.get("node"))


def key_of(obj):
    name, owner = name_of(obj), next(iter(owners_of(obj)), {})
    if obj["kind"] == "Pod" and owner.get("kind") in ("DaemonSet", "ReplicaSet"):
        name = f"{labels_of(obj).get('app')}-*"
    return _key(obj["kind"], namespace_of(obj), name, _node_of(obj) if obj["kind"] == "Pod" else None)


def _node_of(pod):
    """Until it is scheduled, a DaemonSet's pod names its node only in an affinity."""
    required = dig(pod, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return pod["spec"].get("nodeName") or (required and required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0])


def _tag(image):
    return image and image.rpartition(":")[2]


def _marks(obj):
    marks = {"labels": labels_of(obj), "annotations": annotations_of(obj)}
    return {
        **{name: {k: v for k, v in found.items() if not _UNRECORDED.fullmatch(k)} for name, found in marks.items()},
        "taints": [f"{t['key']}={t['value']}:{t['effect']}" for t in dig(obj, "spec", "taints", default=[])],
        "unschedulable": dig(obj, "spec", "unschedulable"),
        "notReady": condition(obj, "Ready").get("status") == "False",
        "handler": obj.get("handler"),
        "nodeSelector": dig(obj, "scheduling", "nodeSelector"),
    }


def _daemon_set(obj):
    counters = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
    return {
        "nodeSelector": obj["spec"]["template"]["spec"]["nodeSelector"],
        "updateStrategy": obj["spec"]["updateStrategy"]["type"],
        "imageTag": image_tag(containers(obj)[0]),
        "pods": "{} desired, {} updated, {} available".format(*(dig(obj, "status", c, default=0) for c in counters)),
    }


def _pod(obj):
    is_driver = labels_of(obj).get("app.kubernetes.io/component") == "nvidia-driver"
    return {
        "phase": dig(obj, "status", "phase", default="Pending"),
        "imageTag": is_driver and image_tag(containers(obj)[0]),
    }


def _vendor_resource(obj):
    status = {key: value for key, value in obj.get("status", {}).items() if key != "namespace"}
    status["conditions"] = {c["type"]: f"{c['status']}/{c['reason']}" for c in status.get("conditions", [])}
    status["nodeModuleStatus"] = {
        node: {"listed": True, "status": entry.get("status"), "imageTag": _tag(entry.get("containerImage"))}
        for node, entry in status.get("nodeModuleStatus", {}).items()
    }
    paths = (("driver",), (), ("moduleLoader", "container"))
    version = next(filter(None, (dig(obj, "spec", *path, "version") for path in paths)), None)
    return {"generation": obj["metadata"]["generation"], "driverVersion": version, "status": status}


def _node_modules(obj):
    def tags(section):
        return [_tag(each["config"]["containerImage"]) for each in dig(obj, section, "modules", default=[])]

    return {"wanted": tags("spec"), "loaded": tags("status")}


_READERS = {
    **dict.fromkeys(("Node", "Namespace", "RuntimeClass"), _marks),
    **dict.fromkeys(_VENDORS, _vendor_resource),
    "DaemonSet": _daemon_set,
    "Pod": _pod,
    "NodeModulesConfig": _node_modules,
}


def _pruned(facts):
    """An absent fact is empty or false. A label's empty value is a fact."""
    inner = {key: _pruned(value) if isinstance(value, dict) else value for key, value in facts.items()}
    return {key: value for key, value in inner.items() if value or value == ""}


def _tidy(key, facts):
    """Drop what only one side can know."""
    facts = {name: value for name, value in facts.items() if name not in ("object", "node")}
    if facts.get("terminating"):
        facts.pop("generation", None)  # The fake does not count a deletion as one.
    if key.startswith("Pod/") and "*" in key:
        facts.pop("owner", None)  # The name says it.
    for entry in dig(facts, "status", "nodeModuleStatus", default={}).values():
        entry["listed"] = True
    return _pruned(facts)


def facts_of(obj):
    owner = next(iter(owners_of(obj)), None)
    facts = {
        "owner": owner and f"{owner['kind']}/{owner['name']}",
        "finalizers": obj["metadata"].get("finalizers"),
        "terminating": is_terminating(obj),
        **_READERS.get(obj["kind"], lambda _: {})(obj),
    }
    return _tidy(key_of(obj), facts)


def _departure(is_evicted):
    return {"gone": "evicted" if is_evicted else "deleted"}


def observed_histories(before, events):
    """Each object's successive facts. `events` are (object, whether it is gone) pairs."""
    histories = defaultdict(list, {key_of(obj): [facts_of(obj)] for obj in before})
    evicted = {uid_of(obj) for obj, _ in events if condition(obj, "DisruptionTarget").get("reason") == _EVICTION}
    gone = set()
    for obj, is_gone in events:
        if uid_of(obj) in gone:
            continue
        if is_gone or (obj["kind"] == "Pod" and is_terminating(obj)):  # Recorded pods stop at once.
            gone.add(uid_of(obj))
            histories[key_of(obj)].append(_departure(uid_of(obj) in evicted))
        else:
            histories[key_of(obj)].append(facts_of(obj))
    return histories


def recorded_state(entries):
    return {recorded_key(entry): _tidy(recorded_key(entry), merged({}, entry)) for entry in entries}


def recorded_histories(recording):
    before = recording["setup"]["before"]
    current = {recorded_key(entry): entry for entry in before}
    histories = defaultdict(list, {key: [facts] for key, facts in recorded_state(before).items()})
    for step in recording["steps"]:
        key = recorded_key(step)
        if step["event"] == "deleted":
            histories[key].append(_departure(step.get("evicted")))
            continue
        patch = {name: value for name, value in step.items() if name not in ("event", "after", "by", "manager")}
        current[key] = merged(current.get(key) if step["event"] == "changed" else {}, patch)
        histories[key].append(_tidy(key, merged({}, current[key])))
    return histories


def without_repeats(states):
    return [state for index, state in enumerate(states) if not index or state != states[index - 1]]


def tracks(histories):
    """Reduce histories to the orders that do not depend on timing.

    Counters are compared only at the end. Each node's entry in a DeviceConfig's status is a track of its own.
    NVIDIA's first `upgrade-done` comes from a timer, so it counts as no label.
    """
    found = defaultdict(list)
    for key, states in histories.items():
        for state in states:
            for node, entry in dig(state, "status", "nodeModuleStatus", default={}).items():
                found[f"{key} about {node}"].append(entry)
            timing = {"pods": None, "status": dict.fromkeys((*_COUNTERS, "nodeModuleStatus"))}
            if dig(state, "labels", UPGRADE_STATE) == "upgrade-done":
                timing["labels"] = {UPGRADE_STATE: None}
            steady = _pruned(merged(state, timing))
            if steady or not key.startswith("NodeModulesConfig"):  # KMM sometimes creates it empty first.
                found[key].append(steady)
    return {key: without_repeats(states) for key, states in found.items()}
