from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt


def look_up() -> str:
    """Looks up the order."""
    return "11 items at 100 euros"


def request_input(message: str) -> str:
    """Asks the user."""
    return interrupt(message)


graph = create_agent(ChatOpenAI(model="my-model"), [look_up, request_input])
