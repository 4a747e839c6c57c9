import random
import re
import tracemalloc

import pytest

from dsh_a2a.client import BadReply
from dsh_a2a.client.sse import EventReader

PIECES = [b"data:", b"data: ", b"data", b"\n", b"\n\n", b"\r", b"\r\n", b":", b" ", b"id: 1", b"event: x", b"{}"]
PIECES += [b"\xef\xbb\xbf", "\u2028\u0085".encode(), b"\x0b\x0c\x00", b"datum: 1"]


def by_the_standard(stream):
    """The HTML standard's algorithm, on a whole stream."""
    events, data = [], []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif not line and data:
            events.append(b"\n".join(data))
            data = []
    return events


def test_any_stream_cut_anywhere_reads_as_the_standard_says():
    rng, found = random.Random(4), 0
    for _ in range(3000):
        stream = b"".join(rng.choices(PIECES, k=rng.randrange(40)))
        cuts = [0, *sorted(rng.choices(range(len(stream) + 1), k=rng.randrange(30))), len(stream)]
        reader = EventReader(1000)
        events = [event for at, start in enumerate(cuts[:-1]) for event in reader.feed(stream[start : cuts[at + 1]])]
        assert events == by_the_standard(stream), stream
        found += len(events)
    assert found > 500


@pytest.mark.parametrize("piece", [b"x", b"data:\n", b"data: xx\r"])
def test_an_event_that_never_ends_is_refused(piece):
    reader = EventReader(1000)
    with pytest.raises(BadReply, match="1,000 bytes"):
        for _ in range(1100):
            reader.feed(piece)


def test_the_limit_is_on_one_event():
    reader = EventReader(1000)
    for _ in range(10):
        assert reader.feed(b": ping\n" * 500 + b"data: " + b"x" * 1000) + reader.feed(b"\n\n") == [b"x" * 1000]
    with pytest.raises(BadReply):
        reader.feed(b"data: " + b"x" * 1001 + b"\n\n")


def test_a_long_line_is_not_copied_for_each_chunk():
    reader = EventReader(1 << 24)
    reader.feed(b"data: " + b"x" * (1 << 22))
    reader.feed(b"x")  # leaves room to grow into
    tracemalloc.start()
    for _ in range(1000):
        reader.feed(b"x" * 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 16
    assert len(reader.feed(b"\n\n")[0]) == (1 << 22) + 10_001
