import calendar
from datetime import date
from decimal import Decimal, localcontext

from hypothesis import given
from hypothesis import strategies as st

from dsh_a2a import cost
from dsh_a2a.config.settings import PriceSettings
from dsh_a2a.protocol.time_and_ids import days_of_month

rates = st.decimals(0, 10**9, places=cost.PRICE_DECIMALS)


@given(st.lists(st.tuples(st.integers(0, 2**32), rates), min_size=4, max_size=4))
def test_a_cost_is_exact(kinds):
    (fresh, written, read, stored), prices = zip(*kinds, strict=True)
    price = PriceSettings(**dict(zip(cost.Tokens._fields, map(float, prices), strict=True)))
    text = cost.text_of(amount := cost.cost_of(cost.Tokens(fresh + read + stored, written, read, stored), price))
    with localcontext(prec=60):
        assert Decimal(text) == sum(count * rate for count, rate in kinds) / 1_000_000
    assert cost.amount_of(text) == amount


def test_with_no_price_of_their_own_cache_reads_cost_as_input_does_and_writes_a_quarter_more():
    tokens = cost.Tokens(3_000_000, 0, 1_000_000, 1_000_000)
    assert cost.text_of(cost.cost_of(tokens, PriceSettings(input=0.1, output=9))) == "0.325"
    assert cost.text_of(cost.cost_of(tokens, PriceSettings(input=10, output=9, cached_input=0, cache_write=0))) == "10"
    assert cost.cost_of(tokens, None) is None


def test_a_task_has_a_cost_only_while_every_call_has_had_a_price():
    usage, tenth, costs = {}, cost.amount_of(0.1), []
    for each in (tenth, tenth, tenth, None, tenth):
        usage = cost.usage_with(usage, cost.Tokens(1_000_000), each)
        costs.append(usage.get("cost"))
    assert costs == ["0.1", "0.2", "0.3", None, None]


def test_each_day_lies_in_its_calendar_month():
    epoch = date(1970, 1, 1).toordinal()
    for day in range(20_800, 21_300):
        today = date.fromordinal(epoch + day)
        first = today.replace(day=1).toordinal() - epoch
        assert days_of_month(day) == range(first, first + calendar.monthrange(today.year, today.month)[1])
