"""This module builds the JSON Schema of a stack file from pydantic's schema of the settings.

The schema must accept a file that leaves keys to its profiles, so it requires keys only in the entries of lists, which
are never merged. It is written in draft 7, which every editor supports.
"""

from typing import Any

from docgen.fields import ADDONS, meanings
from gpu_lifecycle.model import settings
from gpu_lifecycle.model.findings import CHANGE, WAIVABLE
from gpu_lifecycle.program.stackfile import PREFIX

Schema = dict[str, Any]
_PATH = {"type": "string", "minLength": 1}
_SECRET = {"properties": {"secure": {"type": "string"}}, "required": ["secure"], "additionalProperties": False}


def stack_file() -> Schema:
    sections = _sections()
    keys = sections.pop("StackSettings")["properties"]
    config = {
        "description": "The stack's Pulumi configuration.",
        "type": ["object", "null"],
        "properties": {PREFIX + key: schema for key, schema in keys.items()},
        "patternProperties": {f"^{PREFIX}(?!({'|'.join(keys)})$)": _refused("gpu-lifecycle has no such setting.")},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Generated from the settings. `gpu-lifecycle config schema` prints the current version.",
        "title": "gpu-lifecycle stack file",
        "type": "object",
        "properties": {"config": config},
        "patternProperties": {f"^({PREFIX}|({'|'.join(keys)})$)": _refused("Indent this key under `config:`.")},
        "definitions": sections,
    }


def _refused(message: str) -> Schema:
    return {"not": {}, "errorMessage": message}


def _sections() -> dict[str, Schema]:
    whole = settings.StackSettings.model_json_schema(ref_template="#/definitions/{model}")
    sections = {name: _simplified(each) for name, each in {**whole.pop("$defs"), "StackSettings": whole}.items()}
    _add_what_validators_accept(sections)
    for name, section in sections.items():
        del section["description"]
        for key, meaning in meanings(getattr(settings, name)).items():
            own = section["properties"][key]
            own = own if key in section.get("required", ()) else _or_null(own)
            section["properties"][key] = {"description": meaning, **own}
    return sections


def _simplified(schema: Schema) -> Schema:
    """Drop pydantic's titles, defaults and nulls, and let any free text be one of Pulumi's encrypted values."""
    if "anyOf" in schema:
        (schema,) = (each for each in schema["anyOf"] if each != {"type": "null"})
    schema = {key: value for key, value in schema.items() if key not in ("title", "default")}
    if "properties" in schema:
        schema["properties"] = {key: _simplified(each) for key, each in schema["properties"].items()}
    return {**schema, "type": ["string", "object"], **_SECRET} if schema == _PATH else schema


def _add_what_validators_accept(sections: dict[str, Schema]) -> None:
    """pydantic's schema shows only a field's type, and not what its validator functions convert or refuse."""
    stack, addon, waiver = (sections[name]["properties"] for name in ("StackSettings", "AddonSettings", "Allowance"))
    stack["extends"] = {"type": ["array", "string"], "items": _PATH}
    stack["imagePullSecrets"]["items"] = {
        "anyOf": [sections["PullSecret"]["properties"]["name"], stack["imagePullSecrets"]["items"]]
    }
    ((name_pattern, entry),) = stack["addons"].pop("patternProperties").items()
    sections["AddonSettings"]["type"] = ["object", "null"]  # Null drops a profile's add-on.
    stack["addons"] |= {
        "properties": dict.fromkeys(ADDONS, entry),
        "additionalProperties": entry,
        "propertyNames": {"pattern": name_pattern},
    }
    addon["timeout"] |= {"type": ["integer", "string"], "pattern": f"^({settings.DURATION})$"}
    addon["objects"]["items"] = {"type": ["string", "object"], "minLength": 1, "minProperties": 1}
    waiver["id"]["enum"] = sorted(WAIVABLE)
    waiver["change"] = {"type": "string", "pattern": f"^{CHANGE}$"}


def _or_null(schema: Schema) -> Schema:
    if "$ref" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    return {**schema, "type": [*types, "null"]}
