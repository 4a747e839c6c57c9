import os
from collections import defaultdict

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part
from openai import AsyncOpenAI
from starlette.applications import Starlette

model, histories = AsyncOpenAI(), defaultdict(list)


class Clerk(AgentExecutor):
    """Streams the model's reply, and returns the files that it was sent. A reply that ends in "?" is a question."""

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task, history = TaskUpdater(event_queue, context.task_id, context.context_id), histories[context.context_id]
        files = [part for part in context.message.parts if part.raw]
        history.append({"role": "user", "content": context.get_user_input() + "".join(f.raw.decode() for f in files)})
        reply = ""
        async for chunk in await model.chat.completions.create(model="my-model", messages=history, stream=True):
            if chunk.choices and (text := chunk.choices[0].delta.content):
                await task.add_artifact([Part(text=text)], "answer", append=bool(reply))
                reply += text
        history.append({"role": "assistant", "content": reply})
        if files:
            await task.add_artifact(files)
        if reply.endswith("?"):
            await task.requires_input(task.new_agent_message([Part(text=reply)]))
        else:
            await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


interface = AgentInterface(url=os.environ["PUBLIC_URL"], protocol_binding="JSONRPC", protocol_version="1.0")
card = AgentCard(
    name="clerk",
    description="Answers questions about orders.",
    version="1.0.0",
    supported_interfaces=[interface],
    capabilities=AgentCapabilities(streaming=True),
)
handler = DefaultRequestHandler(Clerk(), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
uvicorn.run(app, port=int(os.environ["PORT"]))
