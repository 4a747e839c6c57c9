"""Whatever the fields hold, an operation answers or refuses. It never fails, and never leaves the config broken."""

import inspect
import random
import re

from dsh_a2a.admin import dispatch
from dsh_a2a.admin.routes import ROUTES
from tests.admin.support import Denied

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
SLOW = {"agents.presets", "agents.skills", "status.wait", "agents.send"}


async def test_odd_fields_get_a_refusal(api):
    chance = random.Random(5)
    for operation, route in ROUTES.items():
        _, *names = inspect.signature(dispatch._load(operation)[0]).parameters
        for _ in range(0 if operation in SLOW else 20 if names else 1):
            path = re.sub("{.*}", chance.choice(["x", "alice", "%00", "%ff", "中"]), route.path).removeprefix("/api/")
            chosen = [name for name in names if chance.random() < 0.4]
            fields = {name: chance.choice(VALUES if route.has_body else TEXTS) for name in chosen}
            if "settings" in names:
                fields["settings"] = {chance.choice(KEYS): chance.choice(VALUES)}
            if "name" in names and "{" not in route.path:
                fields.setdefault("name", "x")
            try:
                await api.call(route.method, path, **fields)
            except Denied as refusal:
                assert refusal.code != "internal", (operation, path, fields, api.server.log[-1500:])
    assert (await api.get("status"))["config"]["error"] is None
