from agno.agent import RemoteAgent
from agno.media import File


async def chat(url, token, prompts, stream=False, attachment=None, a2a_protocol="rest"):
    agent = RemoteAgent(url, "dsh", protocol="a2a", a2a_protocol=a2a_protocol)
    options = {"auth_token": token, "files": [File(content=attachment, mime_type="text/plain")] if attachment else None}
    for prompt in prompts:
        if stream:
            *_, result = [event async for event in agent.arun(prompt, stream=True, **options)]
        else:
            result = await agent.arun(prompt, **options)
        options["session_id"] = result.session_id
        yield result.content, []
