"""The operator's test conversation. It takes the path of any peer's message, under a peer name of its own."""

from ..engine.caller import OPERATOR, Caller
from ..engine.feeds import Stream
from ..protocol.stamps import mint_id
from ..protocol.types import Message, Part, Role, SendMessageRequest
from ..store.accounts import Party
from .agents import url_of
from .desk import Desk
from .errors import Refusal


async def send(desk: Desk, name: str, text: str, context_id: str = "", task_id: str = "", skill: str = "") -> Stream:
    agent = desk.agent(name)
    if not agent.enabled:
        raise Refusal("conflict", f"The agent {name} is disabled. Enable it first.")
    required = ",".join(extension.uri for extension in agent.card.extensions if extension.required)
    await desk.record("agent.console", name=name)
    caller = Caller(Party(name, OPERATOR), desk.config.current(), url_of(desk, name), lambda _: True, "", required)
    message = Message(mint_id(), Role.USER, [Part(text)], context_id, task_id, {"skill": skill} if skill else None)
    stream = await desk.engine.operations.call("SendStreamingMessage", caller, SendMessageRequest(message))
    assert isinstance(stream, Stream)
    return stream
