"""The client as programs use it: connecting to an agent, and starting calls."""

from collections.abc import Iterable
from typing import Any, Self

from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Role

from .call import Call
from .credentials import Credential
from .discovery import Keys, discover
from .operations import Headers, Operations
from .transport import MAX_REPLY_BYTES, Connections, Transport


def user_message(*content: str | Part, context_id: str = "", task_id: str = "", metadata: Any = None) -> Message:
    parts = [Part(item) if isinstance(item, str) else item for item in content]
    return Message(new_id(), Role.USER, parts, context_id, task_id, metadata)


class Client(Operations):
    _owns_connections = False

    @classmethod
    async def connect(
        cls,
        url: str,
        *,
        credential: Credential | None = None,
        allow_origins: Iterable[str] = (),
        pinned_keys: Keys = (),
        binding: str = "",
        streaming: bool = True,
        max_reply_bytes: int = MAX_REPLY_BYTES,
        connections: Connections | None = None,
    ) -> Self:
        """`url` is an origin, a prefix, an endpoint or the card's own URL. Connections that you pass stay yours."""
        pools = connections or Connections()
        try:
            transport = Transport(
                url, pools, credential=credential, allow_origins=allow_origins, max_reply_bytes=max_reply_bytes
            )
            card_url, card, ignored = await discover(transport, pinned_keys)
            client = cls(transport, card, str(card_url), binding=binding, streaming=streaming)
            client.ignored_fields = ignored
        except BaseException:
            if connections is None:
                await pools.close()
            raise
        client._owns_connections = connections is None
        return client

    async def close(self) -> None:
        if self._owns_connections:
            await self.transport.connections.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def send(self, message: str | Message, *, headers: Headers = None) -> Call:
        """The message is sent when the call is first iterated or finished."""
        return Call(self, user_message(message) if isinstance(message, str) else message, headers=headers)

    def follow(self, task_id: str, *, headers: Headers = None) -> Call:
        """Picks up a task that was started earlier."""
        return Call(self, task_id, headers=headers)
