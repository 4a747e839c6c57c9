"""The official 0.3 client, pointed at the puppet: `URL TOKEN TEXT`. Prints what it made of three calls, as JSON."""

import asyncio
import json
import sys

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.types import FilePart, FileWithBytes, Part
from a2a.utils import get_text_parts


async def main(url, token, text):
    async def result(content, **config):
        client = ClientFactory(ClientConfig(httpx_client=http, **config)).create(card)
        *_, (task, _) = [event async for event in client.send_message(create_text_message_object(content=content))]
        return "".join(get_text_parts(task.artifacts[0].parts)), task.status.state

    async def files_received():
        client = ClientFactory(ClientConfig(httpx_client=http, supported_transports=["HTTP+JSON"])).create(card)
        message = create_text_message_object(content='[["mirror"], ["text-file", "a.txt", "ours"]]')
        message.parts.append(Part(FilePart(file=FileWithBytes(bytes="AP8="))))
        *_, (task, _) = [event async for event in client.send_message(message)]
        return [artifact.parts[0].root.file.bytes for artifact in task.artifacts]

    # The read timeout plays a proxy that drops an idle connection.
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=2) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        sent, _ = await result('[["say", "hi"]]', streaming=False, supported_transports=["HTTP+JSON"])
        streamed, state = await result(text)
        files = await files_received()
    print(json.dumps({"files": files, "sent": sent, "streamed": streamed, "state": state}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
