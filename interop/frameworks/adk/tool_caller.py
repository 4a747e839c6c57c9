import httpx
from google.adk import Agent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.genai.types import Content, Part


async def chat(url, token, prompts, stream=False):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    dsh = RemoteA2aAgent("dsh", f"{url}/.well-known/agent-card.json", httpx_client=http)
    runner = InMemoryRunner(Agent(name="lead", model=LiteLlm("openai/my-model"), tools=[AgentTool(dsh)]))
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="me")
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    for prompt in prompts:
        message = Content(role="user", parts=[Part(text=prompt)])
        async for event in runner.run_async(
            user_id="me", session_id=session.id, new_message=message, run_config=config
        ):
            for result in event.get_function_responses():
                yield result.response["result"], []
