import base64
from uuid import uuid4

import httpx
from fasta2a.client import A2AClient


async def chat(url, token, prompts, stream=False, attachment=None):
    client = A2AClient(url, httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600))
    ids = {}
    for prompt in prompts:
        parts = [{"text": prompt}]
        if attachment:
            parts.append({"raw": base64.b64encode(attachment).decode(), "filename": "notes.txt"})
        message = {"role": "user", "message_id": uuid4().hex, "parts": parts, **ids}
        replies = [r async for r in client.stream_message(message)] if stream else [await client.send_message(message)]
        artifacts = {}
        for reply in replies:
            if "error" in reply:
                raise RuntimeError(reply["error"])
            [event] = reply["result"].values()
            for each in event.get("artifacts") or ([event["artifact"]] if "artifact" in event else []):
                earlier = artifacts[each["artifact_id"]] if event.get("append") else []
                artifacts[each["artifact_id"]] = earlier + each["parts"]
        ids, parts = {"context_id": event["context_id"]}, [part for each in artifacts.values() for part in each]
        if event["status"]["state"] == "input-required":
            ids["task_id"], parts = event.get("task_id") or event["id"], event["status"]["message"]["parts"]
        elif event["status"]["state"] != "completed":
            raise RuntimeError(event["status"])
        files = [base64.b64decode(part["raw"]) for part in parts if "raw" in part]
        yield "".join(part.get("text", "") for part in parts), files
