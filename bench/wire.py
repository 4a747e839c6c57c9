"""A minimal HTTP/1.1 and A2A caller. It shares the cores with the server under test, so it does as little as it can."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from msgspec.json import decode, encode

from dsh_a2a.protocol.time_and_ids import new_id

from .servers import TOKEN

COMPLETED = "TASK_STATE_COMPLETED"


class WrongReply(Exception):
    pass


def require(condition, what, reply):
    if not condition:
        raise WrongReply(f"Expected {what}, and got: {str(reply)[:400]}")


def message(text, **fields):
    return {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def text_of(artifacts):
    return "".join(part["text"] for artifact in artifacts for part in artifact["parts"])


def require_answer(task, text):
    is_right = task["status"]["state"] == COMPLETED and text_of(task.get("artifacts", ())) == text
    require(is_right, "a completed task with the right text", task)


class Connection:
    def __init__(self, reader, writer, url, token, version):
        self._reader, self._writer, self._path = reader, writer, url.path
        self._headers = f"Host: {url.netloc}\r\nAuthorization: Bearer {token}\r\nA2A-Version: {version}\r\n"

    @classmethod
    async def open(cls, url, token=TOKEN, version="1.0"):
        url = urlsplit(url)
        return cls(*await asyncio.open_connection(url.hostname, url.port, limit=1 << 22), url, token, version)

    def close(self):
        self._writer.transport.abort()

    async def fetch(self, path, document=None):
        """The body of a 200 reply to a GET, or to a POST of `document`. `path` follows the endpoint's."""
        length = await self._request(path, document)
        if length is None:
            return b"".join([chunk async for chunk in self._chunks()])
        return await self._reader.readexactly(length)

    async def first_event(self, path):
        """The data of a stream's first event. The connection is of no further use."""
        await self._request(path, None)
        await self._reader.readuntil(b"data:")
        return await self._reader.readline()

    async def call(self, method, **params):
        return _result(await self.fetch("", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))

    async def send(self, text, **fields):
        return (await self.call("SendMessage", message=message(text, **fields)))["task"]

    async def stream(self, text, **fields):
        """The text of each artifact update as it arrives. Raises unless the task then completes."""
        params = {"message": message(text, **fields)}
        length = await self._request(
            "", {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": params}
        )
        chunks = self._chunks() if length is None else _once(await self._reader.readexactly(length))
        rest, frame = b"", {}
        async for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    frame = _result(line[5:])
                    if update := frame.get("artifactUpdate"):
                        yield text_of([update["artifact"]])
                    elif artifacts := frame.get("task", {}).get("artifacts"):
                        yield text_of(artifacts)
        last = frame.get("statusUpdate") or frame.get("task")
        require(last and last["status"]["state"] == COMPLETED, "a stream that ends COMPLETED", frame or rest)

    async def _request(self, path, document):
        """The length of the reply's body, or None if it is chunked."""
        head = f"{self._path + path or '/'} HTTP/1.1\r\n{self._headers}"
        if document is None:
            self._writer.write(f"GET {head}\r\n".encode())
        else:
            body = encode(document)
            head = f"POST {head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            self._writer.write(head.encode() + body)
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        require(head.startswith(b"http/1.1 200"), "HTTP 200", head)
        _, found, rest = head.partition(b"\r\ncontent-length:")
        return int(rest.partition(b"\r")[0]) if found else None

    async def _chunks(self):
        while size := int(await self._reader.readline(), 16):
            yield (await self._reader.readexactly(size + 2))[:-2]
        await self._reader.readline()


async def _once(body):
    yield body


def _result(body):
    envelope = decode(body)
    require(envelope.get("id") == 1 and "result" in envelope, "a JSON-RPC result", envelope)
    return envelope["result"]


@asynccontextmanager
async def connections(url, count, token=TOKEN, version="1.0"):
    opened = []
    try:
        for _ in range(count):
            opened.append(await Connection.open(url, token, version))
        yield opened
    finally:
        for connection in opened:
            connection.close()
