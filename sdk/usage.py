"""What one call of a model used, and what that cost."""

import time
from dataclasses import dataclass

from brainloop.domain.prices import list_price

Prices = tuple[float, float]  # dollars for a million input tokens, and for a million output tokens


@dataclass(frozen=True)
class Usage:
    """What nobody has counted is None. `input_tokens` includes those of a cache."""

    model: str | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    provider: str = ""
    billed_usd: float | None = None  # if the framework says

    def cost_usd(self, prices: Prices | None) -> float | None:
        """At these prices, or else as billed, or else at the model's list price, if it has one."""
        tokens_in, tokens_out = self.input_tokens, self.output_tokens
        if tokens_in is None or tokens_out is None:
            return None
        if prices:
            return (tokens_in * prices[0] + tokens_out * prices[1]) / 1e6
        if self.billed_usd is not None or self.model is None:
            return self.billed_usd
        cached = (self.cache_read_tokens, self.cache_write_tokens)
        return list_price(self.provider, self.model, time.time_ns(), tokens_in, tokens_out, *cached)
