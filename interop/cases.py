"""What the cases of both directions share: the texts, the checks, and how a case becomes a cell of the table."""

import asyncio
import uuid
from typing import NamedTuple

from tests.support.model import say

# Chunks that repeat, that begin with the one before, and that are only a space, as a real model's do.
CHUNKS = ["The", " total", " is", " ", "1", "10", "0", " eu", "ros", ".", "\n\n", "谢", "谢", "!"]
ANSWER = "".join(CHUNKS)
REPLY = say(*CHUNKS, thinking="Maybe 3, or perhaps 4")
EARLIER = ["Let me", " check."]
QUESTION = "Which region?"
SECONDS = 60  # for one case, which may include a framework's start on a busy machine


class Cell(NamedTuple):
    result: str  # pass, fail or cannot
    detail: str = ""


class Mismatch(Exception):
    pass


def word():
    return f"w{uuid.uuid4().hex[:11]}"


def expect(holds, problem):
    if not holds:
        raise Mismatch(problem)


def expect_answer(text):
    expect(text == ANSWER, f"the answer was {text!r}")


def expect_seen(requests, *texts):
    """One request to the model held them all."""
    seen = any(all(text in request.text for text in texts) for request in requests)
    expect(seen, f"no request to the model held {' and '.join(texts)}")


async def run_case(case, limit, environment):
    """A case with a known limit still runs. It is "cannot" only if it fails in the way that the limit explains."""
    try:
        async with asyncio.timeout(SECONDS):
            await case
    except (Mismatch, TimeoutError) as error:
        problem = str(error) or f"no result in {SECONDS} s"
        return Cell("cannot" if limit and limit.explains(problem, environment) else "fail", problem)
    return Cell("pass")
