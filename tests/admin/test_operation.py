"""The declarations of the operations, and what follows from them."""

import random
import re
import subprocess
import sys

import msgspec
import pytest

from dsh_a2a.admin import operations
from dsh_a2a.admin.operation import Reply
from dsh_a2a.admin.operations import agents, conversations, status
from tests.admin.support import Denied
from tests.support.server import ROOT

CONFIG = {"agents": {"default": {"executor": "echo"}}}
# No value is a URL, so nothing is ever fetched.
TEXTS = ["", "x", "default", "alice", "-1", "1e99", "9" * 30, "中", "a\nb", "\0", "..", "%", "'", "null", "WzEsMl0="]
VALUES = [*TEXTS, "\ud800", None, True, -1, 0.50, 2**70, [], [None], ["x"], [{}], {}, {"": {}}, {"x": None}]
KEYS = [
    "url",
    "card",
    "trustedPeers",
    "maxHops",
    "tokenEnv",
    "isolation",
    "providers",
    "retentionDays",
    "jwt",
    "",
    "中",
]
# These start DSH or wait, and take only text.
SLOW = {agents.presets, agents.skills, status.wait, conversations.send}


async def test_odd_fields_get_a_refusal(api):
    """An operation answers or refuses. It never fails, and never leaves the config broken."""
    chance = random.Random(5)
    for operation in operations.declared():
        names = operation.request_type.__struct_fields__
        for _ in range(0 if operation in SLOW else 20 if names else 1):
            path = re.sub("{.*}", chance.choice(["x", "alice", "%00", "%ff", "中"]), operation.path).removeprefix(
                "/api/"
            )
            chosen = [name for name in names if chance.random() < 0.4]
            fields = {name: chance.choice(VALUES if operation.has_body else TEXTS) for name in chosen}
            if "settings" in names:
                fields["settings"] = {chance.choice(KEYS): chance.choice(VALUES)}
            if "name" in names and "{" not in operation.path:
                fields.setdefault("name", "x")
            try:
                await api.call(operation.method, path, **fields)
            except Denied as refusal:
                assert refusal.code != "internal", (operation.method, path, fields, api.server.log[-1500:])
    assert (await api.get("status"))["config"]["error"] is None


def test_the_reference_page_lists_exactly_the_declared_routes():
    [page] = (ROOT / "docs").rglob("admin-api.md")
    text = page.read_text()
    documented = set(re.findall(r"`(GET|POST|PUT|PATCH|DELETE) (/api/[^`?]+)", text))
    # A second route may be written by its last word, as in `POST /api/context/cancel`, `/close`.
    for method, parent, last in re.findall(r"`(POST) (/api/[^`]+)/\w+`, `(/\w+)`", text):
        documented.add((method, parent + last))
    declared = [(operation.method, operation.path) for operation in operations.declared()]
    listeners_own = [("POST", "/api/session"), ("DELETE", "/api/session"), ("GET", "/api/proof")]
    assert sorted(documented) == sorted(declared + listeners_own)


def test_every_reply_is_a_struct():
    for operation in set(operations.declared()) - {
        agents.card,
        conversations.send,
        conversations.follow,
        conversations.download,
    }:
        assert issubclass(operation.reply_type, Reply), operation.path
        assert isinstance(msgspec.inspect.type_info(operation.reply_type), msgspec.inspect.StructType)


async def test_only_a_message_may_hold_a_nul(api):
    with pytest.raises(Denied, match="NUL"):
        await api.post("agents/default/console", text="a", contextId="\0")
    async with api.request("POST", "/api/agents/default/console", json={"text": "a\0b"}) as response:
        assert "a\\u0000b" in await response.text()


def test_commands_load_none_of_the_server():
    commands = "agent, audit, chat, context, key, panel, peer, presets, remote, status, task, usage"
    program = f"import sys, dsh_a2a.admin.client; from dsh_a2a.cli.commands import {commands}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "dsh_a2a.admin.operations.tasks" in loaded
    assert not {"aiohttp", "asyncio", "dsh_a2a.store", "dsh_a2a.engine", "dsh_a2a.config.settings"} & set(loaded)
