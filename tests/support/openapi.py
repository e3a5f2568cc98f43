"""Every answer that any test gets is held against the OpenAPI document."""

import re
from functools import cache

import jsonschema_rs

from harness.http.api import ROUTES
from harness.http.openapi import document


def closed(schema):
    """A field that the document leaves out is a fault here, though clients must ignore one."""
    return schema | {"additionalProperties": False} if schema.get("properties") else schema


DOCUMENT = document(ROUTES)
COMPONENTS = {"schemas": {name: closed(schema) for name, schema in DOCUMENT["components"]["schemas"].items()}}
PATTERNS = {path: re.compile(re.sub(r"{\w+}", "[^/]+", path) + "/?") for path in sorted(DOCUMENT["paths"])}


@cache
def validator(path, method, status):
    responses = DOCUMENT["paths"][path][method]["responses"]
    assert status in responses, f"{method} {path} has no {status} in the OpenAPI document"
    json = responses[status].get("content", {}).get("application/json")
    return json and jsonschema_rs.validator_for(json["schema"] | {"components": COMPONENTS})


def conforming(response):
    method, sent = response.request.method.lower(), response.request.url.raw_path.partition(b"?")[0].decode()
    paths = (
        path for path, pattern in PATTERNS.items() if pattern.fullmatch(sent) and method in DOCUMENT["paths"][path]
    )
    if (path := next(paths, None)) and (check := validator(path, method, str(response.status_code))):
        assert check.is_valid(response.json()), (
            method,
            path,
            response.text[:500],
            str(next(check.iter_errors(response.json())))[:300],
        )
    return response
