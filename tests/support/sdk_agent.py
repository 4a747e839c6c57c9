"""An agent on whichever official SDK is importable. It prints its URL and serves until it is killed.

To "ask" it puts a question, to "fail" it fails, and to "hang" it works until it is cancelled. To "remark" it sends a
Message and leaves its task open, which only 0.3 allows. Anything else it echoes in two chunks, followed by every part
of the message that is not text.
"""

import asyncio
import socket
import sys

import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.events import InMemoryQueueManager
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

VERSION = sys.argv[1]
OLD = VERSION == "0.3"

if OLD:
    from a2a.utils import new_task
else:
    from a2a.helpers import new_task_from_user_message as new_task


def text(words):
    return types.Part(root=types.TextPart(text=words)) if OLD else types.Part(text=words)


def is_text(part):
    return part.root.kind == "text" if OLD else part.HasField("text")


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task, words = TaskUpdater(event_queue, context.task_id, context.context_id), context.get_user_input()
        await task.start_work()
        if words == "ask":
            await task.requires_input(
                task.new_agent_message([text("Which region?")]), **({"final": True} if OLD else {})
            )
        elif words == "fail":
            await task.failed(task.new_agent_message([text("The disk is full.")]))
        elif words == "remark":
            await event_queue.enqueue_event(task.new_agent_message([text("Only this.")]))
        elif words == "hang":
            await asyncio.Event().wait()
        else:
            await task.add_artifact([text(f"sdk {VERSION} heard: ")], "answer")
            await task.add_artifact([text(words)], "answer", append=True, last_chunk=True)
            if others := [part for part in context.message.parts if not is_text(part)]:
                await task.add_artifact(others, "others")
            await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Queues(InMemoryQueueManager):
    """0.3 fails an answer that arrives while it is still clearing away the question's queue, so that one waits."""

    def __init__(self):
        super().__init__()
        self.cleared = {}

    async def create_or_tap(self, task_id):
        if earlier := self.cleared.get(task_id):
            await earlier.wait()
        self.cleared[task_id] = asyncio.Event()
        return await super().create_or_tap(task_id)

    async def close(self, task_id):
        await super().close(task_id)
        self.cleared.pop(task_id).set()


def application(url):
    fields = {
        "name": f"SDK {VERSION}",
        "description": "Echoes.",
        "version": "1.0.0",
        "capabilities": types.AgentCapabilities(streaming=True),
        "default_input_modes": ["text/plain"],
        "default_output_modes": ["text/plain"],
        "skills": [types.AgentSkill(id="echo", name="Echo", description="Echoes.", tags=["test"])],
    }
    if OLD:
        from a2a.server.apps import A2AStarletteApplication
        from a2a.server.apps.rest.rest_adapter import RESTAdapter

        handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(), Queues())
        rest = types.AgentInterface(url=f"{url}/rest", transport="HTTP+JSON")
        card = types.AgentCard(url=f"{url}/", additional_interfaces=[rest], **fields)
        app = A2AStarletteApplication(card, handler).build()
        for (path, verb), endpoint in RESTAdapter(card, handler).routes().items():
            app.add_route(f"/rest{path}", endpoint, [verb])
        return app

    from a2a.server import routes

    interfaces = [
        types.AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"),
        types.AgentInterface(url=f"{url}/rest", protocol_binding="HTTP+JSON", protocol_version="1.0", tenant="acme"),
    ]
    card = types.AgentCard(supported_interfaces=interfaces, **fields)
    handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(), card)
    rest = routes.create_rest_routes(handler)
    app = Starlette(routes=[*routes.create_agent_card_routes(card), *routes.create_jsonrpc_routes(handler, "/rpc")])
    app.mount("/rest", Starlette(routes=rest))
    return app


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(application(address), log_level="error"))
    print(address, flush=True)
    server.run([listener])
