import os
from urllib.parse import urlsplit

import uvicorn
from google.adk import Agent
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools import request_input


def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


agent = Agent(name="clerk", model=LiteLlm("openai/my-model"), tools=[look_up, request_input])
public = urlsplit(os.environ["PUBLIC_URL"])
uvicorn.run(to_a2a(agent, host=public.hostname, port=public.port), port=int(os.environ["PORT"]))
