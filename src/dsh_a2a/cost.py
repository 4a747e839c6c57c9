"""Tokens and what they cost.

An amount of money is a whole number of 10^-12 of the operator's currency, so no sum is ever rounded. None is an amount
that is not known.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

PRICE_DECIMALS = 6  # with no more, one token costs a whole amount

_DECIMALS = 12
_PRICED_TOKENS = 1_000_000
_CACHE_WRITE = Fraction(5, 4)  # of the price of input, where a provider counts such tokens at all
_USAGE_KEYS = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteTokens")


class Tokens(NamedTuple):
    input: int = 0  # all of it, the two cached kinds included
    output: int = 0  # reasoning included
    cached_input: int = 0  # read from the provider's cache
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output


class Price(Protocol):
    @property
    def input(self) -> float: ...

    @property
    def output(self) -> float: ...

    @property
    def cached_input(self) -> float | None: ...

    @property
    def cache_write(self) -> float | None: ...


def cost_of(tokens: Tokens, price: Price | None) -> int | None:
    if price is None:
        return None
    plain = amount_of(price.input)
    kinds = (
        (tokens.input - tokens.cached_input - tokens.cache_write, plain),
        (tokens.cached_input, plain if price.cached_input is None else amount_of(price.cached_input)),
        (tokens.cache_write, plain * _CACHE_WRITE if price.cache_write is None else amount_of(price.cache_write)),
        (tokens.output, amount_of(price.output)),
    )
    return sum(count * rate for count, rate in kinds) // _PRICED_TOKENS


def amount_of(number: float | str) -> int:
    """A float counts as it is written: 0.1 is a tenth."""
    return int(Fraction(str(number)) * 10**_DECIMALS)


def text_of(amount: int) -> str:
    whole, fraction = divmod(amount, 10**_DECIMALS)
    return f"{whole}.{fraction:0{_DECIMALS}}".rstrip("0").removesuffix(".")


def sum_of(counts: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*counts, strict=True)))


def usage_with(usage: dict[str, Any], tokens: Tokens, amount: int | None) -> dict[str, Any]:
    """A task's `usage` after one more call. It has a cost only if each of its calls had a price."""
    usage = usage.copy()
    earlier = usage.pop("cost", None if any(usage.values()) else "0")
    usage |= {key: usage.get(key, 0) + count for key, count in zip(_USAGE_KEYS, tokens, strict=True) if count}
    if earlier is not None and amount is not None:
        usage["cost"] = text_of(amount_of(earlier) + amount)
    return usage
