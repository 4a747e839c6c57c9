import os

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from crewai import Agent
from crewai.a2a import A2AServerConfig
from crewai.a2a.utils.task import cancel, execute
from crewai.tools import tool


@tool("look_up")
def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


agent = Agent(
    role="Clerk",
    goal="Answer",
    backstory="You know orders.",
    llm="openai/gpt-4o",
    tools=[look_up],
    a2a=A2AServerConfig(),
)


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        await execute(agent, context, event_queue)

    async def cancel(self, context, event_queue):
        await cancel(context, event_queue)


handler = DefaultRequestHandler(Executor(), InMemoryTaskStore())
app = A2AStarletteApplication(agent.to_agent_card(os.environ["PUBLIC_URL"]), handler).build()
uvicorn.run(app, port=int(os.environ["PORT"]))
