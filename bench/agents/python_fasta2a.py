"""The agent on fasta2a."""

import asyncio

import uvloop
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage

from . import asgi
from .script import chunks


class Agent(Worker):
    async def _loop(self):
        """The library's loop runs one task at a time, so it could hold only one stream open."""
        async with asyncio.TaskGroup() as group:
            async for operation in self.broker.receive_task_operations():
                work = self._handle_task_operation(operation)
                if operation["params"]["message"]["parts"][0]["text"].startswith(("paced", "hold")):
                    group.create_task(work)
                else:
                    await work

    async def run_task(self, params):
        task_id, pieces = params["id"], []
        async for chunk in chunks(params["message"]["parts"][0]["text"]):
            artifact = _result(chunk)
            await self.publish_artifact(task_id, params["context_id"], artifact, append=bool(pieces), last_chunk=False)
            pieces.append(chunk)
        await self.storage.update_task(task_id, "completed", self.build_artifacts("".join(pieces)))

    async def cancel_task(self, params):
        await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return [_result(result)]


def _result(text):
    return {"artifact_id": "result", "parts": [{"text": text}]}


async def main():
    listener, url = asgi.listen()
    storage, broker = InMemoryStorage(), InMemoryBroker()
    app = FastA2A(storage=storage, broker=broker, url=url, docs_url=None)
    async with app.task_manager, Agent(broker=broker, storage=storage).run():
        await asgi.serve(app, listener, url)


if __name__ == "__main__":
    uvloop.run(main())
