import shutil

from ruamel.yaml import YAML

from tests.support.bindings import BINDINGS, connect
from tests.support.server import ROOT, Server, answer, message, state


async def test_the_example_serves_each_kind_of_result(tmp_path):
    config = YAML(typ="safe").load(ROOT / "examples/conformance.yaml")
    server = Server(tmp_path, config | dict.fromkeys(["adminListen", "grpcListen"], "127.0.0.1:0"))
    shutil.copy(ROOT / "examples/conformance.py", server.home)
    async with server:
        for binding in BINDINGS:
            tck = connect(server, binding, "tck")
            assert answer(await tck.send("x", messageId="tck-artifact-text")) == "Generated text content"
            assert state(await tck.send("x", messageId="tck-input-required")) == "INPUT_REQUIRED"
            for prefix, kind in ("file", "raw"), ("file-url", "url"), ("data", "data"):
                assert kind in (await tck.send("x", messageId=f"tck-artifact-{prefix}"))["artifacts"][0]["parts"][0]
            assert "message" in await tck.call("SendMessage", message=message("x", messageId="tck-message-response"))


async def test_the_example_for_0_3_keeps_a_task_open(tmp_path):
    config = YAML(typ="safe").load(ROOT / "examples/conformance-0.3.yaml")
    server = Server(tmp_path, config | {"adminListen": "127.0.0.1:0"})
    shutil.copy(ROOT / "examples/conformance.py", server.home)
    async with server:
        tck = server.peer("tck")
        task = await tck.send("x")
        assert state(await tck.send("y", taskId=task["id"])) == "INPUT_REQUIRED"
