import base64

import httpx
from a2a.client import ClientConfig
from strands.agent.a2a_agent import A2AAgent


async def chat(url, token, prompts, stream=False, attachment=None):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    agent = A2AAgent(url, client_config=ClientConfig(httpx_client=http))
    for prompt in prompts:
        content, files = [{"text": prompt}], []
        if attachment:
            content.append({"document": {"name": "notes", "format": "txt", "source": {"bytes": attachment}}})
        if stream:  # A result holds only text, so files are read from the events.
            *events, last = [event async for event in agent.stream_async(content)]
            result, (task, _) = last["result"], events[-1]["event"]
            files = [part.root.file for each in task.artifacts or [] for part in each.parts if part.root.kind == "file"]
        else:
            result = await agent.invoke_async(content)
        # str() is what a graph or a tool passes on. It ends each block with a newline.
        yield str(result).removesuffix("\n"), [base64.b64decode(f.bytes) for f in files if hasattr(f, "bytes")]
