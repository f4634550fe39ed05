"""List prices of model calls, from the data that `genai-prices` ships. Nothing is fetched."""

from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from brainloop.domain.values import SECOND, from_ns

_PERIOD_NS = 1800 * SECOND  # some prices change with the time of day
_SELF_HOSTED = ("ollama", "vllm", "lmstudio", "llama", "local")

Rate = list[tuple[int, float]]  # dollars a unit, by the input tokens above which that applies


def list_price(
    provider: str, model: str, at_ns: int, tokens_in: int, tokens_out: int, read: int, written: int
) -> float | None:
    """`tokens_in` includes those read from a cache, and written to it."""
    rates = _rates(provider, model, at_ns // _PERIOD_NS)
    if rates is None:
        return None
    total = 0.0
    counts = (tokens_in - read - written, read, written, tokens_out, 1)
    for count, rate in zip(counts, rates, strict=True):
        for above, dollars in rate:
            if tokens_in > above:
                total += count * dollars
                break
    return round(total, 12)


@lru_cache(4096)
def _rates(provider: str, model: str, period: int) -> list[Rate] | None:
    """The library's own sum takes 200 µs, more than all else that is done for a span."""
    if (known := _model(provider.lower(), model)) is None:
        return None
    prices = known.get_prices(from_ns(period * _PERIOD_NS))
    plain = prices.input_mtok
    if plain is None:
        return None
    cached = [
        plain if it is None else it for it in (prices.cache_read_mtok, prices.cache_write_mtok)
    ]
    rates = [_rate(price, 10**6) for price in (plain, *cached, prices.output_mtok)]
    return [*rates, _rate(prices.requests_kcount, 1000)]


def _rate(price: Any, per: int) -> Rate:
    if price is None or isinstance(price, Decimal):
        return [(-1, float(price or 0) / per)]
    tiers = [(tier.start, float(tier.price) / per) for tier in reversed(price.tiers)]
    return [*tiers, (-1, float(price.base) / per)]


@lru_cache(1024)
def _model(provider: str, model: str) -> Any:
    """Frameworks often name themselves as the provider, or put it in front of the model."""
    from genai_prices.data_snapshot import get_snapshot

    prefix, _, bare = model.partition("/")
    if provider.startswith(_SELF_HOSTED) or (bare and prefix.startswith(_SELF_HOSTED)):
        return None
    for name, seller in ((model, provider), (bare, prefix), (model, None)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, seller or None, None)[1]
    return None
