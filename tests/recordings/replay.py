"""This module sets a stage as a recording's was set, makes its changes, and compares what follows."""

import json
import re
from collections import defaultdict
from functools import cache

import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, dig, holds, labels_of, name_of
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from tests.fake import addons
from tests.fake.fields import merged
from tests.recordings import facts
from tests.recordings.stages import recorded_node
from tests.support import objects
from tests.support.sources import RECORDINGS, recording_path, render_path

_VENDORS = {
    "nvidia": ("nvidia-gpu-operator/v26.3.3-no-nfd", "gpu-operator", "ClusterPolicy"),
    "amd": ("amd-gpu-operator/v1.5.1-no-nfd", "kube-amd-gpu", "DeviceConfig"),
}
_WORKLOAD = "Pod/default/gpu-work"
# The recordings leave these out, or the stage makes them in its own way.
_UNRECORDED = re.compile(
    r"(CustomResourceDefinition|Deployment|ReplicaSet|ControllerRevision|EndpointSlice)/.*|ConfigMap/.*/kube-root-ca.crt"
    r"|ServiceAccount/.*/default|Lease/kube-system/.*"
)


def scenarios(vendor):
    """Like upstream's renders, the recordings are not part of the project. Without them these tests are skipped."""
    return sorted(path.stem for path in RECORDINGS[vendor].glob("*.json"))


@cache
def _render(name):
    documents = yaml.load_all(render_path(name).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return [obj for obj in documents if obj and not dig(obj, "metadata", "annotations", "helm.sh/hook")]


class Replay:
    def __init__(self, stage, vendor, scenario):
        self.stage, self._vendor = stage, vendor
        render, self._namespace, main_kind = _VENDORS[vendor]
        self._render = _render(render)
        self._first = self._load(scenario)
        main = next(obj for obj in self._render if obj["kind"] == main_kind)
        self._main = self._placed(merged(main, {"spec": self._first["setup"]["specOverrides"]}))
        self._chart = [self._placed(obj) for obj in stage.chart(vendor, self._render)]
        self._driver = addons.nvidia_driver() if dig(self._main, "spec", "driver", "useNvidiaDriverCRD") else None
        # In these runs the pods started, or the policy went, before the operator looked again.
        self._misses_not_ready = scenario in ("nvidiadriver-install", "removal-mid-upgrade")
        self._furnish(self._first["setup"])
        self._unrelated = {facts.key_of(obj) for obj in (*stage.everything(), *self._chart)}

    def _load(self, scenario):
        return json.loads(recording_path(self._vendor, scenario).read_text())

    def _placed(self, obj):
        is_cluster_wide = obj["kind"].startswith(("Cluster", "Custom"))
        return obj if is_cluster_wide else merged(obj, {"metadata": {"namespace": self._namespace}})

    def _furnish(self, setup):
        """Make what was there before anything was installed."""
        stage, earlier = self.stage, facts.recorded_state(setup["before"])
        labels = {k: v for k, v in earlier[f"Namespace/{self._namespace}"].get("labels", {}).items() if "kmm" not in k}
        stage.create(kinds.NAMESPACE.new(self._namespace, metadata={"labels": labels}))
        stage.define(kinds.CRD.among(self._chart))
        for name in setup["nodes"]["names"]:
            stage.add_node(recorded_node(name, self._vendor, setup["nodes"]))
        if (own := earlier.get("RuntimeClass/nvidia")) and "owner" not in own:
            metadata = {key: own.get(key, {}) for key in ("labels", "annotations")}
            scheduling = {"scheduling": {"nodeSelector": own["nodeSelector"]}} if "nodeSelector" in own else {}
            stage.create(kinds.RUNTIME_CLASS.new("nvidia", metadata=metadata, handler=own["handler"], **scheduling))
        if name := dig(self._main, "spec", "remediationWorkflow", "config", "name"):
            stage.create(kinds.CONFIG_MAP.new(name, self._namespace))
        asks = {"resources": {"limits": dict.fromkeys(setup["nodes"]["allocatable"], "1")}}
        first = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-0"]}]}
        preference = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": first}]}
        if setup["workload"].startswith("Pod"):
            stage.create(objects.pod("gpu-work", nodeName="node-0", **asks))
        else:
            stage.create(objects.workload(kinds.DEPLOYMENT, "gpu-work", affinity={"nodeAffinity": preference}, **asks))
        stage.wait("the workload", lambda: not any(holds(pod, "Ready") for pod in stage.all(kinds.POD, "default")))

    def reach_start(self):
        """Install, and play what the recording continues, unless it begins with the install."""
        setup = self._first["setup"]
        if not setup["changes"][0].startswith("Apply"):
            self._start_controllers()
            self._apply_resources()
            for scenario in setup.get("earlier", "").split(", then ")[1:]:
                for change in self._load(scenario)["setup"]["changes"]:
                    self._make(change)
            self._await_state(setup["before"], "the recording's start")

    def play(self, scenario):
        """Make a recording's changes, and check each object's steps and the end state."""
        recording = self._load(scenario)
        before = self.stage.start_recording()
        is_held = "moment" in recording["setup"]
        self._hold({"nvidia": "nvidia-driver", "amd": "kmm-worker"}[self._vendor] if is_held else None)
        for change in recording["setup"]["changes"]:
            self._make(change)
            if change.startswith("Delete the"):
                self._hold(None)
        self._await_state(recording["end"]["objects"], "the recording's end")
        self.stage.wait("the recorded steps", lambda: self._disagreement(recording, before))
        self._check_managers(recording)

    def _hold(self, prefix):
        self.stage.patch(kinds.NODE.named("node-0"), {"metadata": {"annotations": {HOLD_ANNOTATION: prefix}}})

    def _start_controllers(self):
        self.stage.create(*(obj for obj in self._chart if Kind.of(obj) != kinds.CRD))

    def _apply_resources(self):
        self.stage.create(self._main, *filter(None, [self._driver]))

    def _make(self, change):
        """Do what a sentence of `setup.changes` says."""
        stage, main = self.stage, Ref.of(self._main)
        if change.startswith("Apply the chart"):
            if "among them" in change:
                self._apply_resources()
            self._start_controllers()
        elif change.startswith("Apply DeviceConfig"):
            self._apply_resources()
        elif found := re.fullmatch(r"Set (\w+).* (spec\.\S+) to (\S+)", change):
            value = False if found[3] == "false" else found[3]
            for key in reversed(found[2].split(".")):
                value = {key: value}
            stage.patch(main if found[1] == main.kind.name else Ref.of(self._driver), value)
        elif found := re.match(r"(?:Set label|Label).*? (\S+)=(\S+)", change):
            node = kinds.NODE.named(re.search(r"node-\d", change)[0])
            stage.patch(node, {"metadata": {"labels": {found[1]: found[2]}}})
        elif found := re.match(r"Delete the driver pod on (node-\d)", change):
            drivers = (pod for pod in stage.all(kinds.POD) if labels_of(pod).get("app") == "nvidia-driver-daemonset")
            stage.delete(next(Ref.of(pod) for pod in drivers if pod["spec"]["nodeName"] == found[1]))
        elif change.startswith((f"Delete the {main.kind.name}", "Delete NVIDIADriver")):
            stage.delete(main if main.kind.name in change else Ref.of(self._driver))
        else:
            assert change.startswith("Stop the operator"), f"This change is not understood: {change}"
            stage.wait("the finalizers", lambda: stage.get(main) and f"{main} is still there")
            stage.delete(*(Ref.of(obj) for obj in self._chart if Kind.of(obj) != kinds.CRD))

    def _compared(self, ours, theirs):
        """The keys to compare: all that are recorded, and whatever else the stand-ins made."""
        made = {key for key in ours.keys() - self._unrelated if not (key.startswith("Pod/") and "*" in key)}
        return sorted(key for key in theirs.keys() | made if not _UNRECORDED.fullmatch(key) and not self._is_own(key))

    def _is_own(self, key):
        return any(
            key.startswith(f"Pod/{self._namespace}/{name_of(obj)}-") for obj in kinds.DEPLOYMENT.among(self._chart)
        )

    def _await_state(self, entries, goal):
        theirs = facts.recorded_state(entries)

        def difference():
            ours = {facts.key_of(obj): facts.facts_of(obj) for obj in self.stage.everything()}
            for key in self._compared(ours, theirs):
                mine, recorded = ours.get(key), theirs.get(key)
                # The recording may have ended before NVIDIA's timer wrote the first state.
                if dig(mine, "labels", facts.UPGRADE_STATE) == "upgrade-done" and self._is_timer_due(recorded):
                    del mine["labels"][facts.UPGRADE_STATE]
                if mine != recorded:
                    return f"{key} is {mine}, and was recorded as {recorded}"
            return None

        self.stage.wait(goal, difference)

    def _is_timer_due(self, node):
        return "annotations" in node and facts.UPGRADE_STATE not in node["labels"]

    def _disagreement(self, recording, before):
        ours = facts.tracks(facts.observed_histories(before, self.stage.events()))
        theirs = facts.tracks(facts.recorded_histories(recording))
        for key in self._compared(ours, theirs):
            mine, recorded = (self._comparable(key, each.get(key, [])) for each in (ours, theirs))
            if mine != recorded:
                return "\n".join([f"{key} went through", *map(str, mine), "and was recorded as", *map(str, recorded)])
        return None

    def _comparable(self, key, states):
        if key.startswith(_WORKLOAD):
            # How often it moves depends on the order of the nodes.
            return sorted({state["gone"] for state in states if "gone" in state})
        if key.startswith("Pod/") and "*" in key and "nvidia" not in key:
            # Of AMD's operands, only the pods that the operator evicted are recorded.
            return [state for state in states if state.get("gone") == "evicted"]
        if key.startswith("ClusterPolicy") and self._misses_not_ready:
            return facts.without_repeats([state for state in states if not re.search("[nN]otReady", str(state))])
        return states

    def _check_managers(self, recording):
        """Whatever a controller created or labelled bears its field manager, unless it has no field to manage."""
        seen = defaultdict(set)
        for obj, _ in self.stage.events():
            seen[facts.key_of(obj)].update(entry["manager"] for entry in obj["metadata"].get("managedFields", []))
        for step in recording["steps"]:
            if "manager" in step and (step["event"] == "created" or any(step.get("labels", {}).values())):
                managers = seen[facts.recorded_key(step)]
                assert step["manager"] in managers or not managers, f"{step} was written by {managers}"
