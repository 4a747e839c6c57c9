"""The rows about clients. Each calls our server from this process, and it is this process's CPU that counts."""

import time
from contextlib import asynccontextmanager

from . import load, servers
from .calls import CONNECTIONS, word
from .servers import OURS, TOKEN
from .wire import require


@asynccontextmanager
async def _ours(url):
    from dsh_a2a.client import Bearer, Client, user_message
    from dsh_a2a.protocol.types import SendMessageRequest, TaskState

    async def call(_):
        text = word()
        task = (await client.send_message(SendMessageRequest(user_message(text)))).task
        require(task.status.state is TaskState.COMPLETED and task.artifacts[0].parts[0].text == text, text, task)

    async with await Client.connect(url, credential=Bearer(TOKEN), binding="JSONRPC") as client:
        yield call


@asynccontextmanager
async def _sdk(url):
    import httpx
    from a2a import types
    from a2a.client import ClientConfig, create_client
    from a2a.helpers import new_text_message

    async def call(_):
        text = word()
        request = types.SendMessageRequest(message=new_text_message(text, role=types.Role.ROLE_USER))
        [task] = [reply.task async for reply in client.send_message(request)]
        is_done = task.status.state == types.TaskState.TASK_STATE_COMPLETED
        require(is_done and task.artifacts[0].parts[0].text == text, text, task)

    limits = httpx.Limits(max_keepalive_connections=CONNECTIONS)
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, limits=limits, trust_env=False) as http:
        client = await create_client(url, ClientConfig(streaming=False, httpx_client=http))
        yield call


async def calls(kind, options):
    seconds = options.seconds / 2
    async with servers.start(OURS, "echo") as target, (_ours if kind == OURS else _sdk)(target.url) as call:
        return {
            f"client{count}": await load.cpu_per_call(time.process_time, range(count), call, seconds, seconds)
            for count in (CONNECTIONS, 1)
        }
