from typing import Any

import msgspec

from dsh_a2a.admin.chat_filter import HIDDEN, Shown, for_chat
from dsh_a2a.admin.operation import Reply
from dsh_a2a.admin.operations import peers, remotes


class Row(Reply):
    id: Shown[str]
    new: str
    newer: list[str]


class Page(Reply):
    rows: Shown[list[Row]]
    first: Row


def test_a_field_is_hidden_unless_its_type_says_otherwise():
    row = Row("t", "theirs", ["theirs"])
    shown = msgspec.to_builtins(for_chat(Page([row], row), Page))
    assert shown == {"rows": [{"id": "t", "new": HIDDEN, "newer": None}], "first": None}
    assert for_chat({"new": "theirs"}, dict[str, Any]) is None


def test_a_token_is_hidden():
    assert for_chat(peers.IssuedToken("eve", "secret", []), peers.add.reply_type).token == HIDDEN


def test_a_remotes_url_is_cut_to_its_origin():
    remote = remotes.Remote(
        **dict.fromkeys(remotes.Remote.__struct_fields__) | {"url": "https://u:p@far.example/p?key=k"}
    )
    assert for_chat(remote, remotes.add.reply_type).url == "https://far.example"
