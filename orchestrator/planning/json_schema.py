"""The JSON Schema of an experiment file, made from the classes that check one. It allows what people may type."""

import re
from typing import Any

from orchestrator.planning.config import ExperimentConfig, Resources
from sgg.config.recipes import RECIPES
from sgg.config.trial import TrialSettings
from sgg.methods.registry import METHODS, SLOTS

Schema = dict[str, Any]
FILE_NAME = "experiment.schema.json"


def experiment_schema() -> Schema:
    settings, structure = _described(TrialSettings), _described(ExperimentConfig)
    settings["properties"]["recipe"] = _choices(RECIPES)
    layer = _group(settings["properties"] | {"resources": _described(Resources)})
    entries, reference = structure["properties"], {"$ref": "#/$defs/settings"}
    text = {"type": "string", "description": "FORMAT:PATH"}
    entries["datasets"] = {"anyOf": [_one_or_many(text), {"type": "object", "additionalProperties": text}]}
    entries["matrix"]["properties"]["method"] = _one_or_many({"anyOf": [{"enum": list(METHODS)}, {"type": "string"}]})
    entries["methods"]["additionalProperties"] = reference
    entries["overrides"]["anyOf"][0]["properties"]["set"] = reference  # the list's items are the same object
    search = entries["search"]["additionalProperties"]["properties"]
    span = search["space"]["additionalProperties"]
    search["set"], search["space"]["additionalProperties"] = (
        reference,
        {"anyOf": [span, {"additionalProperties": span}]},
    )
    shared = {key: value for key, value in settings["properties"].items() if key not in (*SLOTS, "teacher")}
    top = _group(shared)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An sgg experiment",
        **top,
        "type": "object",
        "properties": entries | top["properties"],
        "required": ["matrix"],
        "$defs": {"settings": layer},
    }


def _described(model: type[ExperimentConfig | TrialSettings | Resources]) -> Schema:
    schema = model.model_json_schema()

    def relaxed(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(relaxed, node))
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            return {} if name == "JsonValue" else relaxed(schema["$defs"][name])
        dropped = ("$defs", "title", "required", "minItems")
        node = {key: relaxed(value) for key, value in node.items() if key not in dropped}
        if "enum" in node:
            return _choices(node["enum"]) | {key: node[key] for key in node.keys() & {"default"}}
        if node.get("type") == "object":
            return node | {"type": ["object", "null"]}
        return _one_or_many(node["items"]) if node.get("type") == "array" else node

    return relaxed(schema)


def _group(properties: Schema) -> Schema:
    """The schema of a group of settings. Its subgroups' settings may be given by dotted key as well."""
    dotted = {
        f"{name}.{key}": value
        for name, group in properties.items()
        for key, value in group.get("properties", {}).items()
    }
    options: Schema = {rf"^{name}\.": {} for name in properties if name.endswith("_options")}
    return {
        "type": ["object", "null"],
        "properties": properties | dotted,
        "patternProperties": options,
        "additionalProperties": False,
    }


def _choices(names: list[str]) -> Schema:
    any_case = "|".join(
        "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else re.escape(c) for c in name) for name in names
    )
    nothing = [{"enum": [None, False]}] if "none" in names else []
    return {"anyOf": [{"enum": names}, {"type": "string", "pattern": f"^({any_case})$"}, *nothing]}


def _one_or_many(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}
