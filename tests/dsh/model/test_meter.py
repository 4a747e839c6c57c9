import json
import random

import pytest

from dsh_a2a.dsh.model.meter import Meter


def events(*frames):
    return "".join(f"event: x\r\ndata: {json.dumps(frame)}\r\n\r\n" for frame in frames).encode()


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
        (b"", (1000, 0)),
        (events(START, *[TEXT] * 300), (105, 30_300)),
        (events(START, *[TEXT] * 300, {"usage": {"output_tokens": 9}}), (105, 9)),
    ],
    ids=["anthropic", "openai", "cut", "unreported", "empty", "long and cut", "long"],
)
def test_the_count_is_the_same_however_the_stream_is_split(reply, totals):
    generator = random.Random(3)
    for _ in range(20):
        meter, at = Meter(4000), 0
        while at < len(reply):
            meter.feed(reply[at : (at := at + generator.randint(1, 200))])
        assert meter.totals() == totals


def test_a_reply_that_is_not_a_stream_is_counted():
    meter = Meter(4000)
    meter.streamed = False
    meter.feed(json.dumps({"content": [], "usage": {"input_tokens": 4, "output_tokens": 6}}, indent=1).encode())
    assert meter.totals() == (4, 6)


def test_a_reply_that_never_showed_counts_as_what_was_asked_for():
    hidden, whole = Meter(4000, 500), Meter(4000, 500)
    hidden.streamed = whole.streamed = False
    hidden.feed(b"\n\n")  # as a provider keeps a connection alive
    whole.feed(json.dumps({"choices": [{"message": {"content": "word " * 8}}]}).encode())
    assert (hidden.totals(), whole.totals()) == ((1000, 500), (1000, 10))
