import json
import random

import pytest

from dsh_a2a.cost import Tokens
from dsh_a2a.dsh.model.meter import Meter


def events(*frames):
    return "".join(f"event: x\r\ndata: {json.dumps(frame)}\r\n\r\n" for frame in frames).encode()


REQUEST = 1000  # tokens, by estimate
START = {"message": {"usage": {"input_tokens": 5, "cache_read_input_tokens": 100, "output_tokens": 1}}}
TEXT = {"delta": {"type": "text_delta", "text": 'data: {"usage": {"output_tokens": 0}} ' + "word " * 72}}
CHOICE = {"choices": [{"delta": {"content": "word " * 80}}], "usage": None}


@pytest.mark.parametrize(
    ("reply", "totals"),
    [
        (events(START, TEXT, {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}), (105, 9)),
        (events(CHOICE, {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}) + b"data: [DONE]\n\n", (7, 3)),
        (events(START, TEXT, TEXT), (105, 202)),
        (events(CHOICE, CHOICE) + b"data: [DONE]\n\n", (1000, 200)),
        (events(CHOICE, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}), (1000, 100)),
        (b"", (1000, 0)),
        (events(START, *[TEXT] * 300), (105, 30_300)),
        (events(START, *[TEXT] * 300, {"usage": {"output_tokens": 9}}), (105, 9)),
    ],
    ids=["anthropic", "openai", "cut", "unreported", "zeros", "empty", "long and cut", "long"],
)
def test_the_count_is_the_same_however_the_stream_is_split(reply, totals):
    generator = random.Random(3)
    for _ in range(20):
        meter, at = Meter(REQUEST), 0
        while at < len(reply):
            meter.feed(reply[at : (at := at + generator.randint(1, 200))])
        assert meter.totals()[:2] == totals


def test_a_reply_that_is_not_a_stream_is_counted():
    meter = Meter(REQUEST)
    meter.streamed = False
    meter.feed(json.dumps({"content": [], "usage": {"input_tokens": 4, "output_tokens": 6}}, indent=1).encode())
    assert meter.totals() == Tokens(4, 6)


def test_a_reply_that_never_showed_counts_as_what_was_asked_for():
    hidden, whole = Meter(REQUEST, 500), Meter(REQUEST, 500)
    hidden.streamed = whole.streamed = False
    hidden.feed(b"\n\n")  # as a provider keeps a connection alive
    whole.feed(json.dumps({"choices": [{"message": {"content": "word " * 8}}]}).encode())
    assert (hidden.totals(), whole.totals()) == (Tokens(1000, 500), Tokens(1000, 10))


@pytest.mark.parametrize(
    ("reply", "streamed"),
    [
        (b": keep-alive\n\n" * 20_000 + b": keep-alive", True),
        (events({"type": "ping"}), True),
        (b"\n" * 600, False),
    ],
    ids=["comments", "a ping", "blank lines"],
)
def test_keep_alives_cost_nothing_unless_the_caller_hung_up_on_them(reply, streamed):
    meter = Meter(REQUEST)
    meter.streamed = streamed
    meter.feed(reply)
    assert (meter.totals(was_closed=True), meter.totals()) == (Tokens(), Tokens(1000))


@pytest.mark.parametrize(
    "error",
    [
        {"type": "error", "error": {"type": "overloaded_error"}},
        {"type": "error", "code": "rate_limit_exceeded", "message": "Wait."},
        {"type": "response.failed", "response": {"error": {"code": "server_error"}, "usage": None}},
        {"error": "Unexpected endpoint."},
    ],
)
def test_an_error_before_the_model_began_costs_nothing_whoever_hangs_up_first(error):
    meter = Meter(REQUEST)
    meter.feed(events({"response": {"error": None}}, error))
    assert meter.totals() == Tokens() and json.loads(meter.error) == error


def test_a_reply_that_the_provider_cut_is_charged():
    meter = Meter(REQUEST)
    meter.feed(events(CHOICE))
    assert meter.totals(was_closed=True) == Tokens(1000, 100)


CACHED = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
COMPLETION = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
DETAILS = {"cached_tokens": 60, "cache_write_tokens": 10}
RESPONSE = {"input_tokens": 100, "input_tokens_details": DETAILS, "output_tokens": 20, "total_tokens": 120}
STATEMENTS = {
    "messages": ([{"message": {"usage": CACHED}}, {"usage": {"output_tokens": 20}}], 60, 10),
    "said twice": ([{"message": {"usage": CACHED}}, {"usage": CACHED | {"output_tokens": 20}}], 60, 10),
    "then in part": (
        [{"message": {"usage": CACHED}}, {"usage": {"input_tokens": 30, "output_tokens": 20}}],
        60,
        10,
    ),
    "said last": ([{"message": {"usage": {"input_tokens": 100}}}, {"usage": CACHED | {"output_tokens": 20}}], 60, 10),
    "completions": ([{"usage": COMPLETION | {"prompt_tokens_details": DETAILS}}], 60, 10),
    "deepseek": ([{"usage": COMPLETION | {"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40}}], 60, 0),
    "in two dialects": ([{"usage": COMPLETION | CACHED | {"prompt_tokens_details": DETAILS}}], 60, 10),
    "reasoning": ([{"usage": COMPLETION | {"completion_tokens_details": {"reasoning_tokens": 15}}}], 0, 0),
    "reasoning only in the total": ([{"usage": COMPLETION | {"completion_tokens": 5}}], 0, 0),
    "responses": ([{"response": {"usage": None}}, {"delta": "hi"}, {"response": {"usage": RESPONSE}}], 60, 10),
}


@pytest.mark.parametrize(("frames", "cached", "written"), STATEMENTS.values(), ids=STATEMENTS)
def test_each_kind_of_token_is_counted_once_however_the_provider_states_it(frames, cached, written):
    meter = Meter(REQUEST)
    meter.feed(events(*frames))
    assert meter.totals() == Tokens(100, 20, cached, written)
