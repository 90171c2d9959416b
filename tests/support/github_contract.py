"""GitHub's published OpenAPI description, as a check on requests and replies."""

import functools
import json

import jsonschema

from tests.support.services import openapi_file

BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


@functools.cache
def _description():
    return json.loads(openapi_file().read_bytes())


def _resolve(node):
    """Plain JSON Schema: references are filled in, and OpenAPI's `nullable` is spelled out."""
    if isinstance(node, list):
        return [_resolve(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _resolve(functools.reduce(dict.get, node["$ref"].split("/")[1:], _description()))
    plain = {key: _resolve(value) for key, value in node.items() if key not in ("example", "examples")}
    return {"anyOf": [{"type": "null"}, plain]} if node.get("nullable") is True else plain


@functools.cache
def _operation(method, template):
    return _resolve(_description()["paths"][template][method.lower()])


@functools.cache
def _schema(name):
    return _resolve(_description()["components"]["schemas"][name])


def example(schema_name, **fields):
    """The smallest valid object of that schema, with `fields` laid over it."""
    return _blank(_schema(schema_name)) | fields


def _blank(schema):
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _blank(choices[0])
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {key: _blank(schema["properties"][key]) for key in schema.get("required", ())}
    return BLANKS.get(schema.get("type"))


def request_faults(method, template, query, body):
    operation = _operation(method, template)
    known = {item["name"]: item["schema"] for item in operation.get("parameters", ()) if item["in"] == "query"}
    numbers = {name for name, schema in known.items() if schema.get("type") == "integer"}
    typed = {name: int(value) if name in numbers else value for name, value in query.items()}
    yield from _faults({"properties": known, "additionalProperties": False}, typed)
    if "requestBody" in operation:
        yield from _faults({**_json_schema(operation["requestBody"]), "additionalProperties": False}, body)


def reply_faults(method, template, status, data):
    responses = _operation(method, template)["responses"]
    if status < 300 and str(status) not in responses:
        yield f"status {status} is not described"
    # Refusals such as 401 and 429 are described once for the whole API, not on each operation.
    described = responses.get(str(status), {})
    yield from _faults(_json_schema(described) if "content" in described else _schema("basic-error"), data)


def _json_schema(holder):
    return holder["content"]["application/json"]["schema"]


def _faults(schema, value):
    for error in jsonschema.Draft4Validator(schema).iter_errors(value):
        yield f"{error.json_path}: {error.message[:200]}"
