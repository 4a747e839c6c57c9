import os

from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


@tool
def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


@tool(context=True)
def request_input(message: str, tool_context: ToolContext) -> str:
    """Asks the user."""
    return tool_context.interrupt("question", reason=message)


def clerk(context_id):
    model = OpenAIModel(model_id="my-model")
    return Agent(model, name="clerk", description="Answers questions about orders.", tools=[look_up, request_input])


A2AServer(agent_factory=clerk, port=int(os.environ["PORT"]), http_url=os.environ["PUBLIC_URL"]).serve()
