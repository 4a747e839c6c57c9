"""A remote agent on loopback whose every reply a test can script. It speaks 1.0 over JSON-RPC.

    async def behave(turn):                       # one call for each message
        await turn.begin()                        # the Task frame
        await turn.chunk("Hel"); await turn.chunk("lo", append=True)
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote:      # remote.url, remote.calls("SendMessage"), remote.tasks
        ...

The work goes on when the caller hangs up. `turn.cut()` ends every stream, and `turn.raw(bytes)` writes into them.
"""

import asyncio
import json
import uuid
from dataclasses import dataclass

from aiohttp import web

CARD_PATH = "/.well-known/agent-card.json"
SENDS = ("SendMessage", "SendStreamingMessage")
_ENDED = {f"TASK_STATE_{name}" for name in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")}
_STOPPED = _ENDED | {"TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"}


def parts_of(content):
    return [{"text": content}] if isinstance(content, str) else content


def said(content, role="ROLE_AGENT"):
    return {"messageId": uuid.uuid4().hex, "role": role, "parts": parts_of(content)}


def skill(identifier, description="Does it."):
    return {"id": identifier, "name": identifier, "description": description, "tags": ["test"]}


async def echo(turn):
    await turn.answer(f"echo: {turn.text}")


class Gate:
    """A behaviour that holds each task at WORKING until `open` is set."""

    def __init__(self):
        self.open = asyncio.Event()

    async def __call__(self, turn):
        await turn.begin()
        await self.open.wait()
        await turn.chunk(f"done: {turn.text}")
        await turn.status("COMPLETED")


@dataclass
class Seen:
    method: str  # empty for a GET
    path: str
    headers: dict
    params: dict

    @property
    def message(self):
        return self.params["message"]


class Refusal(Exception):
    def __init__(self, code, message):
        self.error = {"code": code, "message": message}


class Turn:
    def __init__(self, task, subscribers, message):
        self.task, self.message, self._subscribers = task, message, subscribers
        self.text = "".join(part.get("text", "") for part in message["parts"])
        self.is_answer = "taskId" in message

    async def begin(self):
        self.task["status"] = {"state": "TASK_STATE_WORKING"}
        await self.frame(task=self.task)

    async def chunk(self, content, *, append=False, artifact="a"):
        stored = next((each for each in self.task["artifacts"] if each["artifactId"] == artifact), None)
        if stored is None:
            self.task["artifacts"].append(stored := {"artifactId": artifact, "parts": []})
        stored["parts"] = (stored["parts"] if append else []) + parts_of(content)
        piece = {"artifactId": artifact, "parts": parts_of(content)}
        await self.frame(artifactUpdate={**self._ids, "artifact": piece, "append": append})

    async def status(self, state, content=None):
        if self.task["status"]["state"] not in _ENDED:
            self.task["status"] = {"state": f"TASK_STATE_{state}"} | ({"message": said(content)} if content else {})
            await self.frame(statusUpdate={**self._ids, "status": self.task["status"]})
            if self.task["status"]["state"] in _STOPPED:
                self.cut()

    async def answer(self, content):
        await self.begin()
        await self.chunk(content)
        await self.status("COMPLETED")

    async def reply(self, content):
        """A bare Message."""
        await self.frame(message=said(content) | {"contextId": self.task["contextId"]})
        self.cut()

    async def frame(self, **result):
        await self.raw(json.loads(json.dumps(result)))

    async def raw(self, item):
        for queue in self._subscribers:
            queue.put_nowait(item)
        await asyncio.sleep(0)

    def cut(self, *, rudely=False):
        """`rudely` drops the connection in the middle of the body."""
        while self._subscribers:
            self._subscribers.pop().put_nowait(ConnectionResetError() if rudely else None)

    @property
    def _ids(self):
        return {"taskId": self.task["id"], "contextId": self.task["contextId"]}


class MockRemote:
    def __init__(self, behave=echo, *, card=None, card_path=CARD_PATH, streaming=True, subscribes=True, require=None):
        """`card` holds fields that replace the usual ones, and `require` headers that every POST must have."""
        self.behave, self.card, self.card_path = behave, card or {}, card_path
        self.streaming, self.subscribes, self.require = streaming, subscribes, require or {}
        self.pages = {}  # path: an async handler, which comes before anything else
        self.seen, self.tasks, self.port = [], {}, 0
        self._subscribers, self._work, self._news = {}, [], asyncio.Event()

    async def start(self):
        """Again after `stop`, on the same port."""
        app = web.Application(client_max_size=128 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def __aenter__(self):
        return await self.start()

    async def __aexit__(self, *_):
        await self.stop()
        for work in self._work:
            work.cancel()
        for outcome in await asyncio.gather(*self._work, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def full_card(self):
        return {
            "name": "Mock",
            "description": "A scripted agent.",
            "version": "1.0.0",
            "supportedInterfaces": [{"url": f"{self.url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {"streaming": self.streaming},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [skill("ask")],
        } | self.card

    def calls(self, *methods):
        return [each for each in self.seen if each.method in methods]

    @property
    def sends(self):
        return self.calls(*SENDS)

    async def called(self, *methods, times=1):
        """Waits for that many calls, and gives the last."""
        async with asyncio.timeout(60):
            while len(self.calls(*methods)) < times:
                self._news.clear()
                await self._news.wait()
        return self.calls(*methods)[times - 1]

    async def _handle(self, request):
        body = await request.json() if request.content_type == "application/json" else {}
        self.seen.append(Seen(body.get("method", ""), request.path, request.headers.copy(), body.get("params", {})))
        self._news.set()
        if request.path in self.pages:
            return await self.pages[request.path](request)
        if request.method == "GET":
            return web.json_response(self.full_card()) if request.path == self.card_path else web.Response(status=404)
        if any(request.headers.get(name) != value for name, value in self.require.items()):
            return web.Response(status=401)
        envelope = {"jsonrpc": "2.0", "id": body["id"]}
        try:
            if request.headers.get("A2A-Version") != "1.0":
                raise Refusal(-32009, "Send A2A-Version: 1.0.")
            result = await self._dispatch(body["method"], body["params"])
        except Refusal as refusal:
            return web.json_response(envelope | {"error": refusal.error})
        if isinstance(result, asyncio.Queue):
            return await self._stream(request, envelope, result)
        return web.json_response(envelope | {"result": result})

    async def _dispatch(self, method, params):
        if method in SENDS:
            task, queue = self._accept(params["message"])
            if method == "SendStreamingMessage":
                return queue
            at_once = params.get("configuration", {}).get("returnImmediately")
            while frame := await queue.get():
                if at_once or "message" in frame:
                    return frame
            return {"task": task}
        if (task := self.tasks.get(params.get("id"))) is None:
            raise Refusal(-32001, "No such task.")
        ended = task["status"]["state"] in _ENDED
        if method == "SubscribeToTask":
            if ended or not self.subscribes:
                raise Refusal(-32004, "No subscription.")
            self._subscribers[task["id"]].append(queue := asyncio.Queue())
            queue.put_nowait({"task": json.loads(json.dumps(task))})
            return queue
        if method == "CancelTask":
            if ended:
                raise Refusal(-32002, "It has ended.")
            await Turn(task, self._subscribers[task["id"]], {"parts": []}).status("CANCELED")
        return {key: value for key, value in task.items() if key != "history" or params.get("historyLength") != 0}

    def _accept(self, message):
        if "contextId" in message and all(task["contextId"] != message["contextId"] for task in self.tasks.values()):
            raise Refusal(-32602, "We did not issue that contextId.")
        if "taskId" in message:
            task = self.tasks[message["taskId"]]
            if task["status"]["state"] in _ENDED:
                raise Refusal(-32004, "It has ended.")
        else:
            task = {"id": uuid.uuid4().hex, "contextId": message.get("contextId") or uuid.uuid4().hex}
            self.tasks[task["id"]] = task
            task |= {"status": {"state": "TASK_STATE_SUBMITTED"}, "artifacts": [], "history": []}
        task["history"].append(said("(a message)", "ROLE_USER"))
        subscribers = self._subscribers.setdefault(task["id"], [])
        subscribers.append(queue := asyncio.Queue())
        self._work.append(asyncio.create_task(self.behave(Turn(task, subscribers, message))))
        return task, queue

    async def _stream(self, request, envelope, queue):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while item := await queue.get():
            if isinstance(item, Exception):
                request.transport.close()
                break
            event = item if isinstance(item, bytes) else f"data: {json.dumps(envelope | {'result': item})}\n\n".encode()
            await response.write(event)
        return response
