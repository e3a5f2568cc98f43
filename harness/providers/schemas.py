"""Putting a tool's JSON Schema into the form that every provider accepts."""

from typing import Any

MAX_NODES = 5000
MAX_DEPTH = 32
DROPPED = {"$defs", "definitions", "$schema", "$id", "$ref", "title"}
NAMED_SCHEMAS = {"properties", "patternProperties"}
LITERALS = {"enum", "const", "default", "examples"}
ALTERNATIVES = ("allOf", "anyOf", "oneOf")
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def portable(schema: dict[str, Any]) -> dict[str, Any]:
    """An object schema with no references and no alternatives at its root. Raises `ValueError`.

    It may accept more than the original, which the tool's own server still enforces.
    """
    root = _Inliner(schema).inline(schema, (), 0)
    if root.get("type", "object") != "object":
        raise ValueError("its arguments are not an object")
    try:
        properties, required = dict(root.pop("properties", None) or {}), list(root.pop("required", None) or [])
        for keyword in ALTERNATIVES:
            for branch in root.pop(keyword, []):
                properties = branch.get("properties", {}) | properties
                required += branch.get("required", []) if keyword == "allOf" else []
        required = [name for name in dict.fromkeys(required) if name in properties]
    except (TypeError, AttributeError) as error:
        raise ValueError("its schema is malformed") from error
    rest = {key: value for key, value in root.items() if key in ("description", "additionalProperties")}
    return {"type": "object", "properties": properties, **({"required": required} if required else {}), **rest}


def typed(schema: Any) -> Any:
    """A portable schema with a `type` on every value, for Kimi. One that could be anything becomes a string."""
    if isinstance(schema, list):
        return [typed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = schema | {
        key: typed(schema[key]) for key in ("items", "additionalProperties", *ALTERNATIVES) if key in schema
    }
    if isinstance(properties := schema.get("properties"), dict):
        result["properties"] = {name: typed(each) for name, each in properties.items()}
    return result if schema.keys() & {"type", *ALTERNATIVES} else result | {"type": _implied_type(schema)}


def _implied_type(schema: dict[str, Any]) -> str:
    if "properties" in schema or "items" in schema:
        return "object" if "properties" in schema else "array"
    values = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
    kinds = {JSON_TYPES.get(type(value), "string") for value in values if value is not None}
    return kinds.pop() if len(kinds) == 1 else "number" if kinds == {"integer", "number"} else "string"


class _Inliner:
    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._nodes = 0

    def inline(self, node: Any, inside: tuple[str, ...], depth: int) -> Any:
        self._nodes += 1
        if self._nodes > MAX_NODES or depth > MAX_DEPTH:
            raise ValueError("its schema is too large")
        if isinstance(node, list):
            return [self.inline(item, inside, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        result: dict[str, Any] = {}
        # Where a schema contains itself, anything is allowed.
        if isinstance(reference := node.get("$ref"), str) and reference not in inside:
            result = self.inline(self._follow(reference), (*inside, reference), depth + 1)
        for key, value in node.items():
            if key in NAMED_SCHEMAS and isinstance(value, dict):
                result[key] = {name: self.inline(each, inside, depth + 1) for name, each in value.items()}
            elif key not in DROPPED:
                result[key] = value if key in LITERALS else self.inline(value, inside, depth + 1)
        if result.get("type") == "array":
            result.setdefault("items", {})
        return result

    def _follow(self, reference: str) -> dict[str, Any]:
        start, *path = reference.split("/")
        target: Any = self._document if start == "#" else None
        for name in path:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        if not isinstance(target, dict):
            raise ValueError(f"its schema refers to {reference}, which it does not contain")
        return target
