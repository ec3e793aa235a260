"""These programs stand in for Node Feature Discovery."""

from collections.abc import Mapping

import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, annotations_of, dig, labels_of, name_of, owners_of
from gpu_lifecycle.sandbox.nodes import KERNEL, Hardware, hardware_of
from gpu_lifecycle.sandbox.programs.base import Program

NODE_FEATURE, RULE = (Kind("nfd.k8s-sigs.io", name, "") for name in ("NodeFeature", "NodeFeatureRule"))
FEATURE = "feature.node.kubernetes.io/"
SYSTEM_LABELS = {f"{FEATURE}system-os_release.ID": "ubuntu", f"{FEATURE}system-os_release.VERSION_ID": "24.04"}
_NODE_NAME, _LABEL_LIST = "nfd.node.kubernetes.io/node-name", "nfd.node.kubernetes.io/feature-labels"


def node_feature(name: str, namespace: str, node: str, labels: Mapping[str, str]) -> Obj:
    metadata = {"labels": {_NODE_NAME: node}}
    return NODE_FEATURE.new(name, namespace, metadata=metadata, spec={"labels": dict(labels)})


class Worker(Program):
    """A worker publishes its node's features as a NodeFeature."""

    manager = "nfd-worker"

    def step(self) -> None:
        settings = dig(yaml.safe_load(self.mounted_file("nfd-worker.conf")), "sources", "pci", default={})
        hardware, labels = hardware_of(self.node), {**SYSTEM_LABELS, f"{FEATURE}kernel-version.full": KERNEL}
        classes = tuple(settings.get("deviceClassWhitelist") or ("03", "0b40", "12"))
        if hardware.gpus and hardware.pci_class.startswith(classes):
            fields = settings.get("deviceLabelFields") or ("class", "vendor")
            device = "_".join(value for field, value in _attributes(hardware).items() if field in fields)
            labels[f"{FEATURE}pci-{device}.present"] = "true"
        feature = node_feature(self.node_name, self.namespace, self.node_name, labels)
        devices = [{"attributes": _attributes(hardware)}] if hardware.gpus else [{"attributes": {"class": "0600"}}]
        feature["spec"]["features"] = {"instances": {"pci.device": {"elements": devices}}}
        daemons = owners_of(self.pod)[0]
        feature["metadata"]["ownerReferences"] = [{key: daemons[key] for key in ("apiVersion", "kind", "name", "uid")}]
        if self.world.get(kinds.DAEMON_SET.named(daemons["name"], self.namespace)):
            self.ensure(feature)


class Master(Program):
    """The master turns NodeFeatures and NodeFeatureRules into node labels."""

    manager = "nfd-master"

    def step(self) -> None:
        self.hold_lease("nfd-master.nfd.kubernetes.io")
        features, rules = self.world.all(NODE_FEATURE), self.world.all(RULE)
        for node in self.world.all(kinds.NODE):
            own = [feature for feature in features if labels_of(feature).get(_NODE_NAME) == name_of(node)]
            matched = [
                r for rule in rules for r in rule["spec"].get("rules", []) if own and _matches(r, hardware_of(node))
            ]
            labels = {
                _qualified(key): value
                for source in (*(feature["spec"] for feature in own), *matched)
                for key, value in source.get("labels", {}).items()
            }
            listed = ",".join(sorted(key.removeprefix(FEATURE) for key in labels))
            if listed or _LABEL_LIST in annotations_of(node):
                stale = dict.fromkeys(
                    map(_qualified, filter(None, annotations_of(node).get(_LABEL_LIST, "").split(",")))
                )
                self.label(node, {**stale, **labels}, {_LABEL_LIST: listed or None})


def _qualified(label: str) -> str:
    return label if "/" in label else FEATURE + label


def _attributes(hardware: Hardware) -> dict[str, str]:
    return {"class": hardware.pci_class, "vendor": hardware.pci_vendor, "device": hardware.pci_device}


def _matches(rule: Obj, hardware: Hardware) -> bool:
    """Tell whether a rule matches. Only `In` on PCI attributes is understood, and any other term fails."""

    def term_holds(term: Obj) -> bool:
        return term["feature"] == "pci.device" and all(
            expression["op"] == "In" and _attributes(hardware).get(field) in expression["value"]
            for field, expression in term.get("matchExpressions", {}).items()
        )

    alternatives = rule.get("matchAny") or [{"matchFeatures": []}]
    return all(map(term_holds, rule.get("matchFeatures", []))) and any(
        all(map(term_holds, alternative["matchFeatures"])) for alternative in alternatives
    )
