"""The official 0.3 client, pointed at a 1.0 agent: `URL TOKEN TEXT`. Prints what it made of two calls, as JSON."""

import asyncio
import json
import sys

import httpx
from a2a.client.errors import A2AClientError
from a2a.client.transports import JsonRpcTransport
from a2a.types import Message, MessageSendParams, Part, TextPart
from httpx_sse import aconnect_sse


async def main(url, token, text):
    report = {}
    # The read timeout plays a proxy that drops an idle connection.
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=2) as http:
        params = MessageSendParams(message=Message(message_id="old", role="user", parts=[Part(TextPart(text="hi"))]))
        try:
            await JsonRpcTransport(http, url=url).send_message(params)
        except A2AClientError as error:
            report["refusal"] = str(error)

        # The 0.3 client cannot make a 1.0 request, so this is its reader alone, which parses every event as JSON.
        message = {"messageId": "new", "role": "ROLE_USER", "parts": [{"text": text}]}
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message}}
        async with aconnect_sse(http, "POST", url, json=body) as source:
            report["frames"] = [json.loads(event.data)["result"] async for event in source.aiter_sse()]
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
