"""This module writes the tables of the settings page, one for each section of the stack file."""

from docgen.fields import meanings
from docgen.markdown import table
from docgen.schema import stack_file
from gpu_lifecycle.model import settings
from gpu_lifecycle.program.stackfile import PREFIX

_TYPES = {"string": "text", "boolean": "boolean", "integer": "duration", "array": "list", "object": "map"}
_FURTHER_READING = {
    "cluster": "[its keys](#cluster)",
    "addons": "[an add-on's keys](#an-add-on), [built-in add-ons](addons.md) and [other charts](../how-to/charts.md)",
    "allow": "[an entry's keys](#an-entry-of-allow) and [waivers](findings.md#waivers)",
    "imageRegistry": "[air-gapped sites](../how-to/air-gap.md)",
    "imagePullSecrets": "[an entry's keys](#an-entry-of-imagepullsecrets)",
    "repositories": "[an entry's keys](#an-entry-of-repositories)",
    "objects": "[which objects come first](../explanation/admission.md#prerequisites-in-objects)",
    "adopt": "[adopting a release](../how-to/helm.md)",
    "keepCrds": "[keeping the CRDs](../how-to/removing.md#keeping-the-crds)",
    "ignoreChanges": "[an entry's keys](#an-entry-of-ignorechanges) and "
    "[fields that others change](../how-to/upgrading.md#fields-that-others-change)",
    "after": "[the order of add-ons](../how-to/charts.md#order)",
    "finalizers": "[finalizers](../how-to/charts.md#finalizers)",
    "hooks": "[Helm hooks](hooks.md)",
}


def blocks() -> dict[str, str]:
    schema = stack_file()
    top = {key.removeprefix(PREFIX): each for key, each in schema["properties"]["config"]["properties"].items()}
    sections = {"StackSettings": {"properties": top}, **schema["definitions"]}
    return {name: _table(getattr(settings, name), section) for name, section in sections.items()}


def _table(model: type[settings.Settings], section: dict) -> str:
    rows = []
    for key, meaning in meanings(model).items():
        types = section["properties"][key].get("type", "object")
        kind = _TYPES[types if isinstance(types, str) else types[0]]
        kind += ", required" if key in section.get("required", ()) else ""
        rows.append((f"`{key}`", kind, meaning + (f" See {_FURTHER_READING[key]}." if key in _FURTHER_READING else "")))
    return table(("Key", "Type", "Meaning"), rows)
