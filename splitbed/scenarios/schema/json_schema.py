"""A JSON Schema of scenario files as people write them, for editors to complete and check."""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from splitbed.scenarios.schema.keys import BUILT_INS, keys_of
from splitcore.config.fields import Named, PluginSpec, Schema
from splitcore.config.scenario import Scenario

_USER_PLUGIN = {"type": "string", "pattern": r"\.py:\w+$"}


def schema_text() -> str:
    schema = Scenario.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_AsWritten
    )
    schema["definitions"] = schema.pop("$defs")
    for key, built_ins in BUILT_INS.items():
        del schema["properties"][key]["allOf"]
        schema["properties"][key] |= _plug_in(built_ins)
    # Draft 7 is the one that most editors support.
    whole = {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
    return json.dumps(whole, indent=2) + "\n"


class _AsWritten(GenerateJsonSchema):
    """Generates a draft-07 schema that accepts the short forms that scenario files allow."""

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """Defaults are added later, with their units."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: core_schema.TupleSchema) -> Schema:
        found = super().tuple_schema(schema)
        return {"items" if key == "prefixItems" else key: value for key, value in found.items()}

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        section, found = schema["cls"], super().model_schema(schema)
        for key in keys_of(section):
            entry = found["properties"][key.name]
            if "$ref" in entry:  # draft 7 ignores keywords beside a $ref
                entry["allOf"] = [{"$ref": entry.pop("$ref")}]
            entry["description"] = key.text_description
            if not key.required and key.written is not None:
                entry["default"] = key.written if key.is_section else key.default
        if issubclass(section, PluginSpec):
            found["type"], found["additionalProperties"] = ["string", "object"], True
            if section is not PluginSpec:
                del found["required"]
        else:
            found["type"], found["additionalProperties"] = ["object", "null"], False
        if issubclass(section, Named):
            return {"anyOf": [found, found["properties"]["name"]]}
        return found


def _plug_in(built_ins: dict[str, type]) -> Schema:
    """The schema of a plug-in: a built-in's name or FILE.py:NAME, alone or with options."""
    name = {"anyOf": [{"enum": list(built_ins)}, _USER_PLUGIN]}
    options = [
        {
            "if": {"properties": {"name": {"const": built_in}}},
            "then": {
                "properties": {"name": {}} | TypeAdapter(made).json_schema()["properties"],
                "additionalProperties": False,
            },
        }
        for built_in, made in built_ins.items()
    ]
    spelt_out = {"type": "object", "properties": {"name": name}, "required": ["name"]}
    return {"anyOf": [name, spelt_out | {"allOf": options}]}
