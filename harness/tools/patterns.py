"""Patterns that a model writes. They run on RE2, so none can take more than linear time."""

import re
from typing import Any

import re2

from harness.errors import ToolError

GLOB_TOKEN = re.compile(r"(?:^|(?<=[/{,]))\*\*(?:/|$)|\*+|\[(?=.*\])[!^]?\]?(?:\[:\w+:\]|[^\]])*\]|\\.|.", re.DOTALL)
WILDCARDS = {"**/": "(?:[^/]+/)*", "?": "[^/]"}


def compile_regex(pattern: str, *, literal: bool = False, case_sensitive: bool = True) -> Any:
    """A pattern over UTF-8 bytes, that matches within one line."""
    options = re2.Options()
    options.log_errors = False
    options.literal = literal
    options.case_sensitive = case_sensitive
    options.never_capture = True
    options.never_nl = True
    try:
        return re2.compile((pattern if literal else f"(?m){pattern}").encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ToolError(f"invalid pattern (RE2 syntax: no lookaround or backreferences): {reason}") from None


def regex_of_glob(pattern: str, *, alternatives: bool = True) -> str:
    """`*`, `?`, `[a-z]` and `{a,b}` stay within a name; `**` crosses folders."""
    parts = []
    braces = 0
    for found in GLOB_TOKEN.finditer(pattern):
        token = found[0]
        if token in WILDCARDS:
            parts.append(WILDCARDS[token])
        elif token.startswith("*"):
            everything = token == "**" and found.end() == len(pattern)
            whole_name = f"/{pattern}/"[found.start()] == f"/{pattern}/"[found.end() + 1] == "/"
            parts.append(".*" if everything else "[^/]+" if whole_name else "[^/]*")
        elif token.startswith("[") and len(token) > 2:
            parts.append(re.sub(r"^\[!", "[^", token))
        elif (alternatives and token == "{") or (braces and token in ",}"):
            braces += {"{": 1, ",": 0, "}": -1}[token]
            parts.append({"{": "(?:", ",": "|", "}": ")"}[token])
        else:
            parts.append(re2.escape(token.removeprefix("\\") or token))
    if braces:
        raise ToolError(f"invalid pattern: {pattern} has an unclosed brace")
    return "".join(parts)
