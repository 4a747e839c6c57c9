import os

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework import Agent, FileHistoryProvider
from agent_framework.a2a import A2AExecutor
from agent_framework.openai import OpenAIChatCompletionClient
from starlette.applications import Starlette


def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


client = OpenAIChatCompletionClient(model="my-model")
agent = Agent(client, name="clerk", tools=[look_up], context_providers=[FileHistoryProvider("history")])
interface = AgentInterface(url=os.environ["PUBLIC_URL"], protocol_binding="JSONRPC", protocol_version="1.0")
card = AgentCard(
    name="clerk",
    description="Answers questions about orders.",
    version="1.0.0",
    supported_interfaces=[interface],
    capabilities=AgentCapabilities(streaming=True),
)
handler = DefaultRequestHandler(A2AExecutor(agent, stream="STREAM" in os.environ), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
uvicorn.run(app, port=int(os.environ["PORT"]))
