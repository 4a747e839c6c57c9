import base64

import httpx
from a2a.client import A2ACardResolver
from a2a.types import TaskState
from agent_framework import Content, Message
from agent_framework.a2a import A2AAgent


async def chat(url, token, prompts, stream=False, attachment=None):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    # Given only a URL, it never streams.
    agent = A2AAgent(agent_card=await A2ACardResolver(http, url).get_agent_card(), http_client=http)
    session = agent.create_session()
    for prompt in prompts:
        message = Message("user", [prompt, Content.from_data(attachment, "text/plain")] if attachment else [prompt])
        if stream:
            response = await agent.run(message, session=session, stream=True).get_final_response()
        else:
            response = await agent.run(message, session=session)
        # For a task that failed, `response.text` is the last message of its history, which may be the prompt.
        state = session.service_session_id["task_state"]
        if state not in (TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_INPUT_REQUIRED):
            raise RuntimeError(TaskState.Name(state))
        files = [each.uri for reply in response.messages for each in reply.contents if each.type == "data"]
        yield response.text, [base64.b64decode(uri.partition(",")[2]) for uri in files]
