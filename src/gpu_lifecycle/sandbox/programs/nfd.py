"""These programs stand in for Node Feature Discovery."""

from collections.abc import Mapping

import yaml

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Obj, annotations_of, dig, labels_of, name_of, owners_of
from gpu_lifecycle.sandbox.nodes import Hardware, hardware_of
from gpu_lifecycle.sandbox.programs.base import Program

_SYSTEM_LABELS = {
    "system-os_release.ID": "ubuntu",
    "system-os_release.VERSION_ID": "24.04",
    "kernel-version.full": "6.8.0",
}


def node_feature(name: str, namespace: str, node: str, labels: Mapping[str, str]) -> Obj:
    metadata = {"labels": {nfd.NODE_NAME_LABEL: node}}
    return nfd.NODE_FEATURE.new(name, namespace, metadata=metadata, spec={"labels": dict(labels)})


class Worker(Program):
    """A worker publishes its node's features as a NodeFeature."""

    manager = "nfd-worker"

    def step(self) -> None:
        settings = dig(yaml.safe_load(self.mounted_file("nfd-worker.conf")), "sources", "pci", default={})
        hardware, labels = hardware_of(self.node), dict(_SYSTEM_LABELS)
        classes = tuple(settings.get("deviceClassWhitelist") or ("03", "0b40", "12"))
        if hardware.gpus and hardware.pci_class.startswith(classes):
            fields = settings.get("deviceLabelFields") or ("class", "vendor")
            device = "_".join(value for field, value in _attributes(hardware).items() if field in fields)
            labels[f"pci-{device}.present"] = "true"
        qualified = {nfd.FEATURE_PREFIX + name: value for name, value in labels.items()}
        feature = node_feature(self.node_name, self.namespace, self.node_name, qualified)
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
        features, rules = self.world.all(nfd.NODE_FEATURE), self.world.all(nfd.RULE)
        for node in self.world.all(kinds.NODE):
            own = [feature for feature in features if labels_of(feature).get(nfd.NODE_NAME_LABEL) == name_of(node)]
            matched = [
                r for rule in rules for r in rule["spec"].get("rules", []) if own and _matches(r, hardware_of(node))
            ]
            labels = {
                key if "/" in key else nfd.FEATURE_PREFIX + key: value
                for source in (*(feature["spec"] for feature in own), *matched)
                for key, value in source.get("labels", {}).items()
            }
            listed = ",".join(sorted(key.removeprefix(nfd.FEATURE_PREFIX) for key in labels))
            if listed or nfd.LABEL_LIST in annotations_of(node):
                stale = dict.fromkeys(nfd.node_marks(node).labels)
                self.label(node, {**stale, **labels}, {nfd.LABEL_LIST: listed or None})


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
