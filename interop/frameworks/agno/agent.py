import os

import uvicorn
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.os import AgentOS


def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


model = OpenAIChat(id="my-model")
agent = Agent(id="clerk", name="Clerk", model=model, tools=[look_up], db=InMemoryDb(), add_history_to_context=True)
uvicorn.run(AgentOS(agents=[agent], a2a_interface=True, telemetry=False).get_app(), port=int(os.environ["PORT"]))
