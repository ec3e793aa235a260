"""The recordings of the real operators, as the clusters that the product would have read at each step."""

import json
import re
from dataclasses import dataclass

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, name_of
from tests.fake.fields import merged
from tests.support.listed import Listed, owned
from tests.support.sources import recording_path

_OF_THE_STEP = ("event", "after", "by", "manager", "evicted")
_OPERATORS = {
    "gpu-operator": {"image": "gpu-operator:v26.3.3", "command": ["gpu-operator"]},
    "amd-gpu-operator-gpu-operator-charts-controller-manager": {
        "image": "gpu-operator:v1.5.1",
        "args": ["--config=controller_manager_config.yaml"],
    },
}


@dataclass
class Moment:
    step: dict
    facts: list
    setup: dict

    def of(self, kind):
        return [each for each in self.facts if f"/{kind}/" in each["object"]]

    def cluster(self):
        built = [(each, _build(each, self.setup)) for each in self.facts]
        by_name = {f"{obj['kind']}/{name_of(obj)}": obj for _, obj in built}
        for facts, obj in built:
            if facts.get("owner") in by_name:
                owned(obj, by_name[facts["owner"]])
        objects = [obj for _, obj in built]
        return Listed(*objects, *map(_revision, kinds.DAEMON_SET.among(objects)))


def replay(vendor, scenario):
    """The moment before the first step, and the one after each."""
    recording = json.loads(recording_path(vendor, scenario).read_text())
    state = {(each["object"], each.get("node")): each for each in recording["setup"]["before"]}
    moments = [Moment({"after": 0}, list(state.values()), recording["setup"])]
    for step in recording["steps"]:
        key, facts = (step["object"], step.get("node")), {k: v for k, v in step.items() if k not in _OF_THE_STEP}
        if step["event"] == "deleted":
            state.pop(key, None)
        else:
            state[key] = merged(state.get(key, {}) if step["event"] == "changed" else {}, facts)
            if "DaemonSet/" in step["object"]:  # Its counters are of the old spec until its controller has written.
                state[key]["generation"] = int("pods" not in facts)
            if facts.get("unschedulable"):
                state[key]["cordonedBy"] = step["manager"]
        moments.append(Moment(step, list(state.values()), recording["setup"]))
    return moments


def _build(facts, setup):
    api_version, kind, namespace, name = facts["object"].rsplit("/", 3)
    metadata = {key: facts[key] for key in ("labels", "annotations", "finalizers", "generation") if key in facts}
    obj = Kind.parse(api_version, kind).new(name.replace("*", facts.get("node", "")), namespace, metadata=metadata)
    return merged(obj, _BUILDERS.get(kind, lambda *_: {})(facts, setup, name))


def _conditions(listed):
    pairs = ((name, *text.split("/")) for name, text in listed.items())
    return [{"type": name, "status": status, "reason": reason} for name, status, reason in pairs]


def _node(facts, setup, name):
    taints = [
        dict(zip(("key", "value", "effect"), re.split("[=:]", each), strict=True)) for each in facts.get("taints", [])
    ]
    cordon = [{"manager": facts.get("cordonedBy"), "fieldsV1": {"f:spec": {"f:unschedulable": {}}}}]
    return {
        "metadata": {"labels": setup["nodes"]["labels"], "managedFields": cordon * ("unschedulable" in facts)},
        "spec": {"taints": taints, "unschedulable": facts.get("unschedulable")},
        "status": {
            "allocatable": setup["nodes"]["allocatable"],
            "conditions": [{"type": "Ready", "status": str(not facts.get("notReady"))}],
        },
    }


def _daemon_set(facts, setup, name):
    desired, updated, ready = map(int, re.findall(r"\d+", facts.get("pods", "0 0 0")))
    spec = {"nodeSelector": facts["nodeSelector"], "containers": [{"name": "main", "image": f"i:{facts['imageTag']}"}]}
    return {
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "updateStrategy": {"type": facts["updateStrategy"]},
            "template": {"spec": spec},
        },
        "status": {"desiredNumberScheduled": desired, "updatedNumberScheduled": updated, "numberReady": ready},
    }


def _revision(daemons):
    tag = daemons["spec"]["template"]["spec"]["containers"][0]["image"].partition(":")[2]
    labels = {"app": name_of(daemons), "controller-revision-hash": tag}
    place = Ref.of(daemons)
    return owned(
        kinds.CONTROLLER_REVISION.new(place.name, place.namespace, metadata={"labels": labels}, revision=1), daemons
    )


def _pod(facts, setup, name):
    limits = {resource: "1" for resource in setup["nodes"]["allocatable"] if "/default/" in facts["object"]}
    # The recordings leave out ReplicaSets.
    replica_set = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "work", "uid": "work", "controller": True}
    labels = {"app": name.removesuffix("-*"), "controller-revision-hash": facts.get("imageTag", "")}
    return {
        "metadata": {"labels": labels, "ownerReferences": [replica_set] * (bool(limits) and name.endswith("*"))},
        "spec": {"nodeName": facts.get("node"), "containers": [{"name": "main", "resources": {"limits": limits}}]},
        "status": {"conditions": [{"type": "Ready", "status": str(facts.get("phase") == "Running")}]},
    }


def _resource(spec_of):
    def build(facts, setup, name):
        status = facts.get("status", {})
        spec = spec_of(facts["driverVersion"], setup["specOverrides"])
        return {"spec": spec, "status": {**status, "conditions": _conditions(status.get("conditions", {}))}}

    return build


def _records(facts, setup, name):
    def modules(key):
        return {"modules": [{"name": "default", "config": {"containerImage": tag}} for tag in facts.get(key, [])]}

    return {"spec": modules("wanted"), "status": modules("loaded")}


def _deployment(facts, setup, name):
    container = {"name": "main", **_OPERATORS.get(name, {"image": name})}
    return {"spec": {"template": {"spec": {"containers": [container]}}}, "status": {"readyReplicas": 1}}


_BUILDERS = {
    "Node": _node,
    "DaemonSet": _daemon_set,
    "Deployment": _deployment,
    "Pod": _pod,
    "RuntimeClass": lambda facts, *_: {"handler": facts["handler"]},
    "NodeModulesConfig": _records,
    "NVIDIADriver": _resource(lambda version, _: {"version": version}),
    "DeviceConfig": _resource(lambda version, overrides: merged({"driver": {"version": version}}, overrides)),
    "ClusterPolicy": _resource(
        lambda version, overrides: merged(
            {"driver": {"version": version, "upgradePolicy": {"autoUpgrade": True}}}, overrides
        )
    ),
}
