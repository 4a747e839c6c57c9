import base64
from uuid import uuid4

from a2a.compat.v0_3.types import SendMessageRequest, SendStreamingMessageRequest
from litellm.a2a_protocol import asend_message, asend_message_streaming, create_a2a_client


async def chat(url, token, prompts, stream=False, attachment=None):
    client = await create_a2a_client(url, extra_headers={"Authorization": f"Bearer {token}"}, streaming=stream)
    ids = {}
    for prompt in prompts:
        parts = [{"kind": "text", "text": prompt}]
        if attachment:
            parts.append({"kind": "file", "file": {"name": "notes.txt", "bytes": base64.b64encode(attachment)}})
        params = {"message": {"role": "user", "messageId": uuid4().hex, "parts": parts, **ids}}
        if stream:
            request = SendStreamingMessageRequest(id=uuid4().hex, params=params)
            chunks = asend_message_streaming(a2a_client=client, request=request)
            events = [chunk.model_dump(mode="json", exclude_none=True)["result"] async for chunk in chunks]
        else:
            request = SendMessageRequest(id=uuid4().hex, params=params)
            events = [(await asend_message(a2a_client=client, request=request)).result]
        artifacts = {}
        for event in events:
            status = event.get("status")
            for each in event.get("artifacts") or ([event["artifact"]] if "artifact" in event else []):
                earlier = artifacts[each["artifactId"]] if event.get("append") else []
                artifacts[each["artifactId"]] = earlier + each["parts"]
        ids, parts = {"contextId": event["contextId"]}, [part for each in artifacts.values() for part in each]
        if status["state"] == "input-required":
            ids["taskId"], parts = event.get("taskId") or event["id"], status["message"]["parts"]
        elif status["state"] != "completed":
            raise RuntimeError(status)
        files = [base64.b64decode(part["file"]["bytes"]) for part in parts if "bytes" in part.get("file", {})]
        yield "".join(part.get("text", "") for part in parts), files
