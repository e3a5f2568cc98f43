"""Events to and from a row's `type` and `data`."""

from collections.abc import Iterable

import msgspec

from harness.events import callback, catalog, claims, conversation, cron, inbox, keys, relay, run, server, workflow
from harness.events.fact import Fact

TYPES: dict[type[Fact], str] = {
    value: tag
    for module in (callback, catalog, claims, conversation, cron, inbox, keys, relay, run, server, workflow)
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, Fact) and "." in (tag := str(value.__struct_config__.tag))
}
"""Every event and its wire name. A name has a dot, which the tag of a base class lacks."""

# A row for each token would otherwise spend more on its type than on its text.
_ABBREVIATED: dict[type[Fact], str] = {run.TextDelta: "text", run.ThinkingDelta: "thinking", run.CallDelta: "call"}
_STORED = TYPES | _ABBREVIATED
_CUTS = {kind: (name, len(f'{{"type":"{TYPES[kind]}",')) for kind, name in _STORED.items()}
_DECODERS = {name: msgspec.json.Decoder(kind) for kind, name in _STORED.items()}
_encode = msgspec.json.Encoder().encode


def name_of(event: Fact) -> str:
    return TYPES[type(event)]


def encode(event: Fact) -> tuple[str, str]:
    # The type has a column of its own, so cut it from the front of the object.
    name, cut = _CUTS[type(event)]
    return name, "{" + (_encode(event)[cut:].decode() or "}")


def decode(name: str, data: str) -> Fact:
    return _DECODERS[name].decode(data)


def sql_types(kinds: Iterable[type[Fact]]) -> str:
    """The events' names as an SQL list."""
    return "(" + ", ".join(f"'{_STORED[kind]}'" for kind in kinds) + ")"
