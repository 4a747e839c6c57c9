from uuid import uuid4

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest, TaskState


async def chat(url, token, prompts, stream=False, attachment=None):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    client = await create_client(url, ClientConfig(httpx_client=http, streaming=stream))
    ids = {}
    for prompt in prompts:
        message = Message(message_id=uuid4().hex, role=Role.ROLE_USER, parts=[Part(text=prompt)], **ids)
        if attachment:
            message.parts.append(Part(raw=attachment, filename="notes.txt"))
        artifacts = {}
        async for event in client.send_message(SendMessageRequest(message=message)):
            if event.HasField("task"):
                task, status = event.task, event.task.status
                artifacts = {each.artifact_id: list(each.parts) for each in task.artifacts}
            elif event.HasField("status_update"):
                status = event.status_update.status
            elif event.HasField("artifact_update"):
                artifact = event.artifact_update.artifact
                earlier = artifacts[artifact.artifact_id] if event.artifact_update.append else []
                artifacts[artifact.artifact_id] = earlier + list(artifact.parts)
        ids, parts = {"context_id": task.context_id}, [part for each in artifacts.values() for part in each]
        if status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
            ids["task_id"], parts = task.id, status.message.parts
        elif status.state != TaskState.TASK_STATE_COMPLETED:
            raise RuntimeError(status)
        yield "".join(part.text for part in parts), [part.raw for part in parts if part.raw]
