"""Choosing the provider for a model, and listing what there is to choose from."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Protocol

from msgspec import Struct

from harness.providers.catalog import BUILT_IN, ModelRow, ProviderRow
from harness.providers.model import ModelError, Route
from harness.providers.prices import Prices
from harness.providers.remote import RemoteModel, rates_of
from harness.providers.transport import Transport
from harness.shapes.server import ProviderInfo


class ModelInfo(Struct, frozen=True, omit_defaults=True):
    id: str
    provider: str
    aliases: tuple[str, ...]
    input_cost_per_mtok: float | None = None
    output_cost_per_mtok: float | None = None
    context_window: int = 0


class Router(Protocol):
    @property
    def default(self) -> str: ...

    async def route(self, model: str, provider: str = "") -> Route:
        """Raises `ModelError`, saying what to set, if the model cannot be called."""


class OneRoute:
    """Sends every model to the same place."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self.default = route.provider

    async def route(self, model: str, provider: str = "") -> Route:
        return self._route


class Providers:
    def __init__(
        self,
        rows: Mapping[str, ProviderRow],
        preferred: str,
        key_of: Callable[[str], str],
        prices: Prices,
        transport: Transport,
    ) -> None:
        self.rows = dict(sorted(rows.items()))
        self.default = preferred or "openai"
        self._preferred = preferred
        self._key_of = key_of
        self._prices = prices
        self._transport = transport
        self._declared_by: dict[str, list[str]] = {}
        """The providers whose rows name a model or an alias."""
        for name, row in self.rows.items():
            for known, details in row.models.items():
                for model in (known, *details.aliases):
                    self._declared_by.setdefault(model, []).append(name)
        self._remote = lru_cache(maxsize=1024)(self._new_remote)
        self._serving = lru_cache(maxsize=1024)(
            lambda model: [name for name in self.rows if self._has_model(name, model)]
        )

    def configured(self, name: str) -> bool:
        return not self.rows[name].api_key_env or bool(self._key_of(name))

    async def route(self, model: str, provider: str = "") -> Route:
        await self._prices.load()
        name = provider or self._preferred or self._choose(model)
        if name not in self.rows:
            raise ModelError(f'unknown provider "{name}"; this server has {", ".join(self.rows)}')
        if not self.configured(name):
            raise ModelError(
                f"the {name} provider has no key: set {self.rows[name].api_key_env} and restart the server, "
                f"or PUT /v1/providers/{name}/key (any value will do for a server that needs none)"
            )
        return self._remote(name, model)

    async def models(self) -> list[ModelInfo]:
        await self._prices.load()
        return [info for name in self.rows for info in sorted(self._models_of(name), key=lambda info: info.id)]

    async def describe(self) -> list[ProviderInfo]:
        await self._prices.load()
        return [
            ProviderInfo(
                name,
                ready := self.configured(name),
                row.api_key_env,
                row.base_url.partition("?")[0],
                sum(1 for _ in self._models_of(name)),
                "api_key",
                "unverified" if ready else "unconfigured",
            )
            for name, row in self.rows.items()
        ]

    def _choose(self, model: str) -> str:
        """A prompt is never sent to a provider on a guess."""
        for name in self._declared_by.get(model, ()):
            if self.configured(name):
                return name
        serving = self._serving(model)
        for name in serving:
            if self.configured(name):
                return name
        if "/" in model and self.configured("openrouter"):
            return "openrouter"
        if self.rows["openai"].base_url != BUILT_IN["openai"].base_url:
            return "openai"
        if serving:
            return serving[0]
        raise ModelError(f'no provider is known to serve "{model}"; set provider_name or HARNESS_PROVIDER')

    def _has_model(self, name: str, model: str) -> bool:
        row = self.rows[name]
        if name in self._declared_by.get(model, ()):
            return True
        if row.model_prefixes:
            # A tag, as in gemma3:27b, marks a local model.
            return model.lower().startswith(row.model_prefixes) and (":" not in model or model.startswith("ft:"))
        return self._prices.find(row.prices, model) is not None

    def _new_remote(self, name: str, model: str) -> RemoteModel:
        row = self.rows[name]
        model = next((known for known, details in row.models.items() if model in details.aliases), model)
        listing = self._prices.find(row.prices, model)
        return RemoteModel(
            name, row, model, listing, self._prices.version, partial(self._key_of, name), self._transport
        )

    def _models_of(self, name: str) -> Iterator[ModelInfo]:
        row = self.rows[name]
        listed = {
            listing.id: listing
            for listing in self._prices.listings(row.prices)
            if listing.id.lower().startswith(row.model_prefixes or "") and listing.rates and listing.rates[-1].output
        }
        for model in listed.keys() | row.models.keys():
            known, listing = row.models.get(model, ModelRow()), listed.get(model)
            rates = rates_of(known, listing)
            costs = [tiers[0][1] if tiers else None for tiers in (rates.input, rates.output)] if rates else [None] * 2
            window = known.context_window or (listing.context_window if listing else 0)
            yield ModelInfo(model, name, known.aliases, costs[0], costs[1], window)
