"""The search for what a provider refuses, against providers whose rules are known."""

import random

import pytest

from dsh_a2a.dsh.bridge.messages import Item
from dsh_a2a.dsh.turn.refused_content import CONFIRMATIONS, MAX_PROBES, Search


def conversation(rng, length):
    items = []
    while len(items) < length:
        role, step = rng.choice(["user", "assistant"]), str(len(items))
        items.append(Item(step, role, rng.randint(1, 100)))
        for _ in range(rng.randrange(3) if role == "assistant" else 0):
            items.append(Item(str(len(items)), "tool", rng.randint(1, 100), step))
    return [*items, Item("request", "user", 10, request=True)]


def without(items, gone):
    keys = {item.key for item in gone}
    return [item for item in items if item.key not in keys and item.step not in keys]


async def search(items, accepts):
    """What is found, and how many probes that took."""
    probes = []

    async def probe(withheld):
        probes.append(withheld)
        return accepts(without(items, withheld))

    return await Search(items, probe).find(), len(probes)


@pytest.mark.parametrize("seed", range(3))
async def test_exactly_what_is_refused_is_found(seed):
    rng = random.Random(seed)
    for _ in range(50):
        items = conversation(rng, rng.randint(3, 300))
        bad = rng.sample(items, rng.randint(1, 4))
        keys = {item.key for item in bad}
        found, probes = await search(items, lambda kept, keys=keys: keys.isdisjoint(item.key for item in kept))
        assert without(items, found.refused) == without(items, bad) and not found.old
        assert probes <= 3 + CONFIRMATIONS + 12 * len(bad)


async def test_a_long_conversation_loses_what_is_outsized_and_then_its_beginning():
    rng = random.Random(0)
    for _ in range(100):
        items = conversation(rng, rng.randint(40, 300))
        room = sum(item.size for item in items) * rng.choice([0.5, 0.9, 1])
        fits = room == sum(item.size for item in items)
        huge = [Item(f"huge{number}", "user", int(room * rng.choice([0.6, 3]))) for number in range(rng.randint(1, 3))]
        whole = [*items[:-1], *huge, items[-1]]
        found, _ = await search(whole, lambda kept, room=room: sum(item.size for item in kept) <= room)
        kept = without(whole, found.refused + found.old)
        assert sorted(item.key for item in found.refused) == [item.key for item in huge]
        assert kept == items[-len(kept) :] and (kept == items) == fits
        assert room / 2 < sum(item.size for item in kept) <= room


async def test_a_provider_that_begins_or_ceases_to_refuse_everything_costs_nothing():
    items = conversation(random.Random(0), 30)
    for first in (True, False):
        for change in range(20):
            answers = iter([first] * change)
            found, _ = await search(items, lambda _, answers=answers, first=first: next(answers, not first))
            assert found is None


async def test_a_provider_that_refuses_now_and_then_at_random_costs_nothing():
    rng = random.Random(0)
    for _ in range(1000):
        found, _ = await search(conversation(rng, 40), lambda _: rng.random() > 0.2)
        assert found is None


async def test_a_search_with_very_many_causes_is_bounded_and_keeps_the_request():
    items = [*(Item(str(number), "user", 1) for number in range(500)), Item("request", "user", 1, request=True)]
    found, probes = await search(items, lambda kept: all(item.request or int(item.key) < 50 for item in kept))
    assert without(items, found.refused) == [*items[:50], items[-1]] and probes < MAX_PROBES + 20
