import base64
import os
from collections import defaultdict

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import new_task
from openai import AsyncOpenAI

model, histories = AsyncOpenAI(), defaultdict(list)


class Clerk(AgentExecutor):
    """Streams the model's reply, and returns the files that it was sent. A reply that ends in "?" is a question."""

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task, history = TaskUpdater(event_queue, context.task_id, context.context_id), histories[context.context_id]
        files = [part for part in context.message.parts if part.root.kind == "file"]
        attached = "".join(base64.b64decode(part.root.file.bytes).decode() for part in files)
        history.append({"role": "user", "content": context.get_user_input() + attached})
        reply = ""
        async for chunk in await model.chat.completions.create(model="my-model", messages=history, stream=True):
            if chunk.choices and (text := chunk.choices[0].delta.content):
                await task.add_artifact([Part(TextPart(text=text))], "answer", append=bool(reply))
                reply += text
        history.append({"role": "assistant", "content": reply})
        if files:
            await task.add_artifact(files)
        if reply.endswith("?"):
            await task.requires_input(task.new_agent_message([Part(TextPart(text=reply))]), final=True)
        else:
            await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="clerk",
    description="Answers questions about orders.",
    version="1.0.0",
    url=os.environ["PUBLIC_URL"],
    preferred_transport=os.environ.get("TRANSPORT", "JSONRPC"),
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
application = A2AStarletteApplication if card.preferred_transport == "JSONRPC" else A2ARESTFastAPIApplication
app = application(card, DefaultRequestHandler(Clerk(), InMemoryTaskStore())).build()
uvicorn.run(app, port=int(os.environ["PORT"]))
