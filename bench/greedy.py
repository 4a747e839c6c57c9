"""A greedy peer, in a process of its own: `python -m bench.greedy KIND URL GRPC_ADDRESS`.

It prints a line as it begins. When its input closes, it prints how many requests were served. It fails at
its own caps, since a peer that had stopped would flatter the figures.
`python -m bench.greedy model` is the model of its DSH agent, and prints its URL.
"""

import asyncio
import sys
from contextlib import suppress

import aiohttp
import uvloop
from msgspec import Raw
from msgspec.json import decode, encode

from tests.support.model import ScriptedModel, bash, call, say, script
from tests.support.server import token_of

from .wire import Connection, WrongReply, message, require, text_of

PEER = "greedy"
DSH_AGENT = "other"
MAX_SECONDS = 90
MAX_SENT_BYTES = 32 << 30  # most of which is refused
TASK_BYTES = 8_000_000
MAX_FILES = 64

_NUMBERS = Raw(b"[%b]" % b",".join([b"123"] * 249_000))
_DECIMALS = Raw(b"[%b]" % b",".join([b"1.10"] * 249_000))
_SURROGATES = Raw(b'"%b"' % (rb"\ud800" * 2_790_000))
_HEADERS = {"Authorization": f"Bearer {token_of(PEER)}", "Content-Type": "application/json"}
# Each ends by itself, and takes no more than it says.
_HOGS = {
    "cpu": "for i in 1 2 3 4 5 6 7 8; do timeout 2 sh -c 'while :; do :; done' & done; wait",
    "memory": "head -c 1500M /dev/zero | tail | wc -c",
    "disk": "dd if=/dev/zero of=hog bs=1M count=500 conv=fsync; rm hog",
}


class Greedy:
    def __init__(self, http, url, grpc_address):
        self.served = self._sent_bytes = 0
        self._http, self._url, self._grpc_address = http, url, grpc_address

    async def request(self, path, document=None):
        """Drops the reply. A refusal is no fault, since the server may refuse a greedy peer."""
        body = encode(document) if document else b""
        self._sent_bytes += len(body)
        require(self._sent_bytes <= MAX_SENT_BYTES, "a peer within its cap", self._sent_bytes)
        with suppress(aiohttp.ClientConnectionError):  # it was refused while still sending
            async with self._http.request("POST" if body else "GET", self._url + path, data=body or None) as reply:
                require(reply.status in (200, 429), "a reply, or a refusal for load", reply)
                size = 0
                async for block in reply.content.iter_any():
                    size += len(block)
                    if size > TASK_BYTES and reply.content_type == "text/event-stream":
                        break
                self.served += reply.status == 200

    def send(self, part, agent="plain", *, waits=True, **fields):
        configuration = {"historyLength": 0, "returnImmediately": not waits}
        document = {"message": message("", parts=[part], **fields), "configuration": configuration}
        return self.request(f"{agent}/message:send", document)

    async def task(self, text, agent):
        async with self._http.post(
            f"{self._url}{agent}/message:send", data=encode({"message": message(text)})
        ) as reply:
            require(reply.status == 200, "a task", reply)
            return decode(await reply.read())["task"]

    async def large_task(self):
        """The id of a task that waits for input, and can therefore be subscribed to."""
        return (await self.task(str(TASK_BYTES), "large"))["id"]

    async def on_dsh(self, step, expected):
        """A task that fails would put no load on the server."""
        task = await self.task(script(step), DSH_AGENT)
        require(expected in text_of(task.get("artifacts", ())), expected, task)
        self.served += 1

    async def cancel_dsh_tasks(self):
        """They would run on beside the next kind of greedy peer."""
        url = f"{self._url}{DSH_AGENT}/tasks"
        for state in ("SUBMITTED", "WORKING"):
            async with self._http.get(f"{url}?status=TASK_STATE_{state}&historyLength=0") as reply:
                tasks = decode(await reply.read())["tasks"]
            replies = (self._http.post(f"{url}/{task['id']}:cancel") for task in tasks)
            for reply in await asyncio.gather(*replies):
                reply.close()

    # Each kind gives its callers, which are called again and again.

    async def numbers(self):
        return [lambda: self.send({"data": _NUMBERS})] * 100

    async def worst(self):
        return [lambda: self.send({"data": _DECIMALS}), lambda: self.send({"text": _SURROGATES})] * 8

    async def prompts(self):
        return [lambda: self.send({"data": _DECIMALS}, DSH_AGENT)] * 8

    async def texts(self):
        """DSH takes long over these, so a message counts as served once it is accepted."""
        part = {"text": Raw(encode("word " * 3_000_000))}
        return [lambda: self.send(part, DSH_AGENT, waits=False)] * 16

    async def held(self):
        return [lambda: self.send({"data": _DECIMALS}, "slow", waits=False)] * 16

    async def files(self):
        async def deliver():
            require(next(left, 0), "a peer within its cap", MAX_FILES)
            steps = bash("truncate -s 256M f"), call("present", {"files": [{"path": "f"}]}), say("Here")
            task = await self.task(script(*steps), DSH_AGENT)
            require(any("url" in each["parts"][0] for each in task.get("artifacts", ())), "a file", task)
            self.served += 1

        left = iter(range(MAX_FILES, 0, -1))
        await self.task("Boot.", DSH_AGENT)
        return [deliver] * 4

    async def history(self):
        async def fill_a_task():
            task_id = (await self.task("Ask.", "asks"))["id"]
            for _ in range(26):  # the next would pass the limit of a history
                await self.send({"data": _DECIMALS}, "asks", taskId=task_id)

        return [fill_a_task]

    async def reads(self):
        task_id = await self.large_task()
        return [lambda: self.request(f"large/tasks/{task_id}")] * 24

    async def views(self):
        import grpc
        from a2a.types import a2a_pb2

        task_id = await self.large_task()
        channel = grpc.aio.insecure_channel(self._grpc_address, [("grpc.max_receive_message_length", -1)])
        get_task = channel.unary_unary("/lf.a2a.v1.A2AService/GetTask")

        async def over_grpc():
            request = a2a_pb2.GetTaskRequest(id=task_id, tenant="large").SerializeToString()
            await get_task(request, metadata=[("authorization", _HEADERS["Authorization"])])
            self.served += 1

        paths = f"v1/tasks/{task_id}", f"tasks/{task_id}:subscribe", "tasks?includeArtifacts=true"
        return [over_grpc, *(lambda path=path: self.request(f"large/{path}") for path in paths)] * 6

    async def flood(self):
        def caller(connection):
            async def send_and_list():
                nonlocal connection
                with suppress(WrongReply):
                    await connection.send("hello")
                    self.served += 1
                    await connection.call("ListTasks")
                    return
                connection.close()  # the refusal's body is unread
                connection = await Connection.open(f"{self._url}plain", token_of(PEER))

            return send_and_list

        return [caller(await Connection.open(f"{self._url}plain", token_of(PEER))) for _ in range(250)]

    async def chunks(self):
        await self.task("Boot.", DSH_AGENT)
        return [lambda: self.on_dsh(say("word ", repeat=2000), "word word")] * 4

    async def hog(self, kind):
        await self.task("Boot.", DSH_AGENT)
        return [lambda: self.on_dsh(bash(f"echo began $((6 * 7)); {_HOGS[kind]}"), "began 42")]


async def _until_input_closes():
    closed = asyncio.Event()
    asyncio.get_running_loop().add_reader(sys.stdin, closed.set)
    await closed.wait()
    asyncio.get_running_loop().remove_reader(sys.stdin)


async def serve_model():
    async with ScriptedModel() as model:
        print(model.url, flush=True)
        await _until_input_closes()


async def main(kind, url, grpc_address):
    async def repeat(caller):
        while True:
            await caller()

    async with aiohttp.ClientSession(headers=_HEADERS, connector=aiohttp.TCPConnector(limit=0)) as http:
        greedy = Greedy(http, url, grpc_address)
        callers = await (greedy.hog(kind) if kind in _HOGS else getattr(greedy, kind)())
        print(flush=True)
        async with asyncio.timeout(MAX_SECONDS), asyncio.TaskGroup() as group:
            tasks = [group.create_task(repeat(caller)) for caller in callers]
            await _until_input_closes()
            while not greedy.served:
                await asyncio.sleep(0.05)
            for task in tasks:
                task.cancel()
        await greedy.cancel_dsh_tasks()
        print(greedy.served)


if __name__ == "__main__":
    uvloop.run(serve_model() if sys.argv[1] == "model" else main(*sys.argv[1:]))
