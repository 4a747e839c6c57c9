import os

import uvicorn
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent


def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


agent = Agent("openai-chat:my-model", name="clerk", tools=[look_up])
uvicorn.run(agent_to_a2a(agent, url=os.environ["PUBLIC_URL"]), port=int(os.environ["PORT"]))
