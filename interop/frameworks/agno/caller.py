from agno.agent import RemoteAgent


async def chat(url, token, prompts, stream=False, a2a_protocol="rest"):
    agent = RemoteAgent(url, "dsh", protocol="a2a", a2a_protocol=a2a_protocol)
    session = None
    for prompt in prompts:
        if stream:
            *_, result = [
                event async for event in agent.arun(prompt, stream=True, session_id=session, auth_token=token)
            ]
        else:
            result = await agent.arun(prompt, session_id=session, auth_token=token)
        session = result.session_id
        yield result.content, []
