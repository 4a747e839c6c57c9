import base64

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.types import FilePart, FileWithBytes, Part, TaskState
from a2a.utils import get_file_parts, get_text_parts


async def chat(url, token, prompts, stream=False, attachment=None, transport="JSONRPC"):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    card = await A2ACardResolver(http, url).get_agent_card()
    config = ClientConfig(httpx_client=http, streaming=stream, supported_transports=[transport])
    client = ClientFactory(config).create(card)
    context_id = task_id = None
    for prompt in prompts:
        message = create_text_message_object(content=prompt)
        message.context_id, message.task_id = context_id, task_id
        if attachment:
            file = FileWithBytes(name="notes.txt", bytes=base64.b64encode(attachment).decode())
            message.parts.append(Part(FilePart(file=file)))
        *_, (task, _) = [event async for event in client.send_message(message)]
        context_id, task_id = task.context_id, None
        parts = [part for artifact in task.artifacts or [] for part in artifact.parts]
        if task.status.state == TaskState.input_required:
            task_id, parts = task.id, task.status.message.parts
        elif task.status.state != TaskState.completed:
            raise RuntimeError(task.status)
        files = [base64.b64decode(file.bytes) for file in get_file_parts(parts) if isinstance(file, FileWithBytes)]
        yield "".join(get_text_parts(parts)), files
