import base64
import os
import re

import pytest
from aiohttp import web

from dsh_a2a.tools.remotes.files import MAX_SENT_BYTES
from dsh_a2a.tools.remotes.results import MAX_SHOWN, MAX_UNSAVED
from tests.support.remote import MockRemote
from tests.tools.remotes.support import TOKEN, Host, field, words

BYTES = bytes(range(256))


def raw(name, content=BYTES, **fields):
    return {"raw": base64.b64encode(content).decode(), "filename": name, **fields}


def answers(*parts):
    async def behave(turn):
        await turn.begin()
        await turn.chunk(list(parts))
        await turn.status("COMPLETED", list(parts))

    return behave


def saved(host):
    return {path.name: path.read_bytes() for path in (host.root / "remote-files" / "r").iterdir()}


async def test_only_regular_files_inside_the_workspace_are_sent(tmp_path):
    async with MockRemote() as remote, Host(tmp_path, r=remote) as host:
        (tmp_path / "secret").write_text("the host's")
        (host.root / "link").symlink_to(tmp_path / "secret")
        (host.root / "out").symlink_to(tmp_path)
        os.mkfifo(host.root / "pipe")
        with (host.root / "huge").open("wb") as huge:
            huge.truncate(MAX_SENT_BYTES + 1)
        for path in ("link", "out/secret", "../secret", str(tmp_path / "secret"), "pipe", "missing", "huge", "."):
            assert (await host.context().call("r__ask", prompt="hi", files=[path])).is_error, path
        assert not remote.sends
        (host.root / "图表.pdf").write_bytes(BYTES)
        await host.context().call("r__ask", prompt="hi", files=["/workspace/图表.pdf"])
        assert remote.sends[0].message["parts"][1] == raw("图表.pdf", mediaType="application/pdf")


async def test_returned_files_land_once_in_one_folder_and_replace_nothing(tmp_path):
    parts = [raw("../../a"), raw("/etc/a"), raw(".."), raw("b", b"1"), raw("b", b"2"), {"text": "é", "filename": "c"}]
    async with MockRemote(answers(*parts, {"data": [1]})) as remote, Host(tmp_path, r=remote) as host:
        result = await host.context().call("r__ask", prompt="hi")
        assert saved(host) == {"a": BYTES, "a-2": BYTES, "file": BYTES, "b": b"1", "b-2": b"2", "c": "é".encode()}
        assert "/workspace/remote-files/r/a-2, 256 bytes" in result.text and result.text.count("[1]") == 1
        without = words((await host.context().call("r__ask", prompt="hi", workspace=False)).text)
        assert "there is no workspace" in without and "é" in without


async def test_a_link_in_place_of_the_folder_is_not_followed(tmp_path):
    async with MockRemote(answers({"text": "Here."}, raw("a"))) as remote, Host(tmp_path, r=remote) as host:
        (tmp_path / "outside").mkdir()
        (host.root / "remote-files").symlink_to(tmp_path / "outside")
        result = await host.context().call("r__ask", prompt="hi")
    assert "Here." in result.text and "not saved" in result.text and not os.listdir(tmp_path / "outside")


async def test_a_url_is_fetched_from_the_remotes_own_origin_and_no_private_one(tmp_path):
    async def file(request):
        assert request.headers["Authorization"] == f"Bearer {TOKEN}"
        return web.Response(body=BYTES)

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(100):
            await response.write(b"x" * 1000)
        return response

    async def away(request):
        raise web.HTTPFound(f"{private.url}/x")

    async with MockRemote() as remote, MockRemote() as private:
        remote.pages = {"/files/a b.bin": file, "/away": away, "/endless": endless}
        urls = [f"{remote.url}/files/a%20b.bin", f"{private.url}/x", f"{remote.url}/away", f"file://{__file__}"]
        remote.behave = answers(*({"url": url} for url in [*urls, f"{remote.url}/endless"]))
        async with Host(tmp_path, r=(remote, {"tokenEnv": "REMOTE_TOKEN", "maxReplyBytes": 50_000})) as host:
            result = await host.context().call("r__ask", prompt="hi")
            assert saved(host) == {"a b.bin": BYTES} and not private.seen
    assert result.text.count("not saved") == 4 and result.text.count("allowOrigins") == 2 and "limit" in result.text


async def test_a_very_long_answer_is_cut_and_saved_whole_but_for_secrets(tmp_path):
    long = "长" * (MAX_UNSAVED + 1000)
    async with (
        MockRemote(answers({"text": long + TOKEN})) as remote,
        Host(tmp_path, r=(remote, {"tokenEnv": "REMOTE_TOKEN"})) as host,
    ):
        result = await host.context().call("r__ask", prompt="hi")
        assert saved(host) == {"answer.txt": f"{long}[REDACTED]".encode()}
        without = await host.context().call("r__ask", prompt="hi", workspace=False)
    assert without.text.count("长") == MAX_UNSAVED and "Cut after" in without.text
    assert result.text.count("长") == MAX_SHOWN and "answer.txt" in result.text


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (raw("a.png", b"1", mediaType="image/png"), raw("", b"2"), {"a.png": b"122"}),
        (raw("a.png", b"1", mediaType="image/png"), raw("", b"2", mediaType="image/png"), {"a.png": b"122"}),
        (raw("a.txt", b"1"), raw("a.txt", b"2"), {"a.txt": b"122"}),
        (raw("a", b"%PDF1"), raw("a", b"%PDF2"), {"a": b"%PDF1", "a-2": b"%PDF2", "a-3": b"%PDF2"}),
        (raw("", b"1", mediaType="image/png"), raw("", b"2"), {"file.png": b"122"}),
        (
            raw("", b"1", mediaType="image/png"),
            raw("", b"2", mediaType="image/png"),
            {"file.png": b"1", "file-2.png": b"2", "file-3.png": b"2"},
        ),
    ],
)
async def test_later_chunks_of_a_file_need_not_repeat_its_name(tmp_path, first, later, expected):
    async def behave(turn):
        await turn.begin()
        for part in (first, later, later):
            await turn.chunk([part], append=part is later)
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote, Host(tmp_path, r=remote) as host:
        await host.context().call("r__ask", prompt="hi")
        assert saved(host) == expected


async def test_a_file_from_before_a_question_is_saved_once_unless_it_changes(tmp_path):
    async def behave(turn):
        await turn.begin()
        if not turn.is_answer:
            await turn.chunk([raw("plan", b"p"), raw("x/plan", b"p")], artifact="kept")
        await turn.chunk([raw("draft", b"2" if turn.text == "last" else b"1")], artifact="changed")
        await turn.status(*(["COMPLETED"] if turn.text == "last" else ["INPUT_REQUIRED", "More?"]))

    first = {"plan": b"p", "plan-2": b"p", "draft": b"1"}
    async with MockRemote(behave) as remote, Host(tmp_path, r=remote) as host:
        context = host.context()
        asked = await context.call("r__ask", prompt="first")
        await context.call("wait", handle=field(asked.text, "handle"))
        assert saved(host) == first
        await context.call("r__ask", prompt="second")
        assert saved(host) == first
        result = await context.call("r__ask", prompt="last")
        assert saved(host) == first | {"draft-2": b"2"}
    assert re.findall(r"remote-files/r/(\S+),", result.text) == ["plan", "plan-2", "draft-2"]


@pytest.mark.parametrize("streaming", [True, False])
async def test_two_files_with_one_name_stay_two_and_blocks_of_one_stay_one(tmp_path, streaming):
    async def behave(turn):
        await turn.begin()
        await turn.chunk([raw("r.csv", b"north"), raw("r.csv", b"south")])
        await turn.chunk([raw("r.csv", b"west")], artifact="b")
        for block in (b"a" * 4096, b"b" * 4096, b"c"):
            await turn.chunk([raw("big", block)], artifact="c", append=block[:1] != b"a")
        await turn.status("COMPLETED")

    async with MockRemote(behave, streaming=streaming) as remote, Host(tmp_path, r=remote) as host:
        result = await host.context().call("r__ask", prompt="hi")
    big = b"a" * 4096 + b"b" * 4096 + b"c"
    assert saved(host) == {"r.csv": b"north", "r-2.csv": b"south", "r-3.csv": b"west", "big": big}
    assert "kept as separate files" in result.text
