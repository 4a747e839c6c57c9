"""An executor that shows each kind of result. The prefix of the message's id chooses which."""

import asyncio
import io
from collections.abc import AsyncIterator

from dsh_a2a.executor import File, Output, Question, Reply, Run, TaskRejected, Update
from dsh_a2a.protocol.types import Artifact, Part


async def perform(run: Run) -> AsyncIterator[Update]:
    asks = run.message.message_id.startswith
    if asks("tck-input-required"):
        yield Question("What next?")
    elif asks("tck-message-response"):
        yield Reply([Part("Direct message response")])
    elif asks("tck-reject-task"):
        raise TaskRejected("rejected")
    elif asks("tck-artifact-file-url"):
        link = Part(url="http://localhost/output.txt", filename="output.txt", media_type="text/plain")
        yield Output(Artifact("link", [link]))
    elif asks("tck-artifact-file"):
        yield File("output.txt", io.BytesIO(b"Generated file content"))
    elif asks("tck-artifact-data"):
        yield Output(Artifact("data", [Part(data={"key": "value", "count": 42})]))
    else:
        if asks("test-resubscribe-message-id"):
            await asyncio.sleep(4)  # long enough to subscribe while it works
        yield "Generated text content"


async def ask_back(run: Run) -> AsyncIterator[Update]:
    """The TCK for 0.3 continues or cancels the tasks that it has sent, so each must stay open."""
    if run.message.message_id.startswith("test-resubscribe-message-id"):
        await asyncio.sleep(4)
    yield "Generated text content"
    yield Question("What next?")
