"""What a DSH message costs the store before its prompt. The engine runs in this process, so that it can be counted."""

import json

import pytest

from dsh_a2a.config.trust import OPERATOR
from dsh_a2a.dsh.bridge.connection import Bridge
from dsh_a2a.engine.caller import Caller
from dsh_a2a.interfaces import SESSION_KEY
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import SendMessageRequest
from dsh_a2a.store import task_control
from dsh_a2a.store.accounts import AccountId
from tests.support.server import message, state

ACCOUNT = AccountId("default", OPERATOR)


@pytest.mark.thorough
async def test_two_transactions_precede_the_prompt_of_a_first_message_and_of_a_follow_up(engine, monkeypatch):
    store, events = engine.store, []
    transaction, call = store.database.transaction, Bridge.call
    monkeypatch.setattr(store.database, "transaction", lambda: events.append("transaction") or transaction())

    async def noting_call(bridge, method, **params):
        if method == "start":
            events.append("prompt")
            memory = await task_control.memory_of(store.reader, await store.account_number(ACCOUNT), context)
            assert memory[SESSION_KEY] == params["session"]
        return await call(bridge, method, **params)

    monkeypatch.setattr(Bridge, "call", noting_call)
    caller = Caller(ACCOUNT, engine.config.current(), "", lambda snapshot: True)
    for context in ("cold", "cold", "warm", "warm"):
        events.clear()
        request = codec.convert({"message": message("hello", contextId=context)}, SendMessageRequest)
        pending = await engine.operations.call("SendMessage", caller, request)
        assert state(json.loads(await pending.wait())["task"]) == "COMPLETED"
        assert events[:3] == ["transaction", "transaction", "prompt"]
        assert await engine.scheduler.idle(10)
