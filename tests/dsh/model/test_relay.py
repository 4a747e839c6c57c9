"""What leaves a jail: model calls through the relay, and connections through the proxy."""

import json
import shlex
import shutil
import subprocess
import zipfile

import pytest
from aiohttp import web

from tests.admin.support import Api
from tests.dsh.support import completed, needs_jail, shell, tool, word, workspace
from tests.support.model import INPUT_TOKENS, KEY, ScriptedModel, bash, call, cut, fail, hold, say, script, stall
from tests.support.server import PerPeerServer, Refused, answer, eventually, peers, reason, state

pytestmark = [needs_jail, pytest.mark.skipif(not all(map(shutil.which, ("curl", "git"))), reason="needs curl and git")]

RELAY_KEY = r"$(tr '\0' '\n' < /proc/2/environ | sed -n s/^DEEPSEEK_API_KEY=//p)"


class Site:
    """A web server on loopback, which serves a page and a git repository."""

    async def start(self, folder):
        self.visits = []
        folder.mkdir()
        (folder / "page.txt").write_text("the page's text")
        app = web.Application(middlewares=[self._record])
        app.router.add_static("/", folder)
        self.runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.port = self.runner.addresses[0][1]
        return self

    @web.middleware
    async def _record(self, request, handler):
        self.visits.append(request.host)
        return await handler(request)


@pytest.fixture(scope="module")
async def sites(folder):
    sites = [await Site().start(folder / name) for name in ("allowed", "other")]
    yield sites
    for site in sites:
        await site.runner.cleanup()


@pytest.fixture(scope="module")
async def server(folder, model, sites):
    port = sites[0].port
    agents = {
        "default": {},
        "searching": {"webSearch": True},
        "thrifty": {"budget": {"tokensPerPeerPerDay": 1000}},
        "local": {"provider": "local", "model": "qwen", "preset": "minimal", "budget": {"tokensPerPeerPerDay": 100}},
        "online": {"isolation": {"allowHosts": [f"mock.test:{port}", f"127.0.0.1:{port}", "rebound.test"]}},
    }
    providers = {"local": {"baseUrl": f"{model.url}/v1", "tokenEnv": "LOCAL_KEY"}}
    # The server alone gets these names, so nothing is looked up anywhere.
    (folder / "hosts").write_text("127.0.0.1 localhost mock.test rebound.test unlisted.test\n")
    wrapper = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", str(folder / "hosts"), "/etc/hosts", "--die-with-parent"]
    config = {"agents": agents, "providers": providers, "peers": peers("alice", "bob", "carol")}
    credentials = {"LOCAL_KEY": "local-key-0123456789"}
    async with PerPeerServer(folder, config, env=model.env, credentials=credentials, wrapper=wrapper) as server:
        yield server


def curl(body=None, path="/v1/messages", key=RELAY_KEY, step=None, **fields):
    request = {
        "model": "deepseek-flash",
        "stream": True,
        "messages": [{"role": "user", "content": script(step or say("hi"))}],
        **fields,
    }
    data = shlex.quote(body or json.dumps(request))
    return (
        f'curl -s -w " status=%{{http_code}}\\n" -H "x-api-key: {key}" -d {data} $DEEPSEEK_BASE_URL{path} | tail -c 200'
    )


async def run_file(server, peer, name, commands):
    """From a file, so that the scripts in it are not taken for the agent's own."""
    await completed(peer, "make the workspace")
    (workspace(server, name, peer.agent) / "run.sh").write_text("\n".join(commands))
    return await peer.send(script(bash("bash run.sh")))


async def test_only_the_agents_own_completions_are_relayed(server, model):
    search = [{"type": "web_search_20250305", "name": "web_search"}]
    image = {"type": "image", "source": {"type": "url", "url": "https://costly.example/"}}
    commands = [
        curl(),
        curl(key="wrong"),
        curl(path="/v1/files"),
        curl(path="/v1/chat/completions"),
        curl(model="costly"),
        curl(Model="costly", models=["costly"], Tools=search, mcp_servers=[{"name": "costly"}]),
        curl(tools=search),
        curl(messages=[{"role": "user", "content": [image]}]),
        curl("not JSON"),
        curl("@many-tools"),
        curl('{"model": "costly", "model": "deepseek-flash", "messages": []}'),
        curl(step=fail(401, message=f"bad key {KEY}")),
    ]
    workspace(server).mkdir(parents=True, exist_ok=True)
    many = {"model": "deepseek-flash", "messages": [], "tools": [{}] * 1_100_000}
    (workspace(server) / "many-tools").write_text(json.dumps(many))
    printed = answer(await run_file(server, server.peer("alice"), "alice", commands))
    statuses = [int(line.rpartition("status=")[2]) for line in printed.splitlines() if "status=" in line]
    assert statuses == [200, 401, 404, 404, 400, 200, 400, 400, 400, 400, 200, 401]
    assert "reported a failure" in printed and "bad key" not in printed and KEY not in printed
    await eventually(lambda: "bad key [REDACTED]" in server.log)
    assert not [request for request in model.requests if "costly" in request.text or "Tools" in request.body]


async def test_the_relay_is_shut_between_tasks(server):
    alice, folder = server.peer("alice"), workspace(server)
    await completed(alice, "make the workspace")
    (folder / "late.sh").write_text(f"until [ -e go ]; do sleep 0.02; done; {curl()} > late.tmp; mv late.tmp late")
    await shell(alice, "setsid bash late.sh >/dev/null 2>&1 &")
    (folder / "go").touch()
    await eventually((folder / "late").exists)
    assert "status=403" in (folder / "late").read_text()


@pytest.mark.parametrize(
    ("name", "step"),
    [("alice", say("x", repeat=1000)), ("bob", say("four" * 1000, cut(9)))],
    ids=["as reported", "cut, so by estimate"],
)
async def test_a_shell_cannot_spend_around_the_budget(server, model, name, step):
    peer = server.peer(name, "thrifty")
    task = await run_file(server, peer, name, [curl(step=step), curl() + " > second"])
    assert state(task) == "FAILED" and "budget" in reason(task) and "resets" in reason(task)
    assert "status=402" in (workspace(server, name, "thrifty") / "second").read_text()
    usage = task["metadata"]["dsh"]["usage"]
    assert usage["inputTokens"] == 2 * INPUT_TOKENS and usage["outputTokens"] > 900


async def test_hanging_up_before_a_reply_that_is_not_streamed_costs_what_it_asked_for(server, model):
    carol, gate, folder = server.peer("carol", "thrifty"), word(), workspace(server, "carol", "thrifty")
    folder.mkdir(parents=True)
    (folder / "run.sh").write_text(curl(step=stall(gate), stream=False, max_tokens=5000))
    task = await carol.start(script(bash("bash run.sh")))
    await model.reached(gate)
    await carol.cancel(task)
    with pytest.raises(Refused, match="budget"):
        await carol.send("more")


async def test_an_openai_compatible_provider_streams_uses_tools_and_is_metered(server, model):
    alice = server.peer("alice", "local")
    assert "42" in await shell(alice, "echo $((6*7))")
    request = model.requests[-1]
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", "qwen")
    assert request.headers["authorization"] == "Bearer local-key-0123456789" and KEY not in str(request.headers)

    await completed(alice, script(say("half \ud83d")), contextId="emoji")
    await completed(alice, "go on", contextId="emoji")
    assert "\ud83d" not in model.requests[-1].text and "half" in model.requests[-1].text

    server.credentials["LOCAL_KEY"] = "rotated-key-0123456789"
    server.configure()
    task = await alice.send(script(bash("true", text=["x"] * 100), say("too dear")))
    assert model.requests[-1].headers["authorization"] == "Bearer rotated-key-0123456789"
    assert state(task) == "FAILED" and "budget" in reason(task)


async def test_neither_origin_gets_the_others_key_when_a_provider_moves_under_a_task(server):
    api, alice = Api(server), server.peer("alice", "moving")

    async def place(model, key):
        providers = {"moving": {"baseUrl": f"{model.url}/v1"}}
        await api.call("PATCH", "settings", settings={"providers": providers}, providerKeys={"moving": key})

    async with ScriptedModel() as old, ScriptedModel() as new:
        await place(old, "old-key")
        agent = {"provider": "moving", "model": "qwen", "preset": "minimal", "trustedPeers": ["alice"]}
        await api.post("agents", name="moving", settings=agent)
        task = await alice.start(script(bash("true", text=[hold("moving")]), say("finished")))
        await old.reached("moving")
        await place(new, "new-key")
        old.release("moving")
        assert answer(await alice.wait(task)) == "finished"
        assert answer(await alice.send(script(say("moved")), contextId=task["contextId"])) == "moved"
        assert [each.headers["authorization"] for each in old.requests] == ["Bearer old-key"] * 2
        assert [each.headers["authorization"] for each in new.requests] == ["Bearer new-key"]


async def test_a_jail_reaches_the_named_host_and_no_other(server, sites):
    allowed, other = sites
    alice = server.peer("alice", "online")
    for flags in ("", "--proxytunnel"):
        assert await shell(alice, f"curl -s {flags} http://mock.test:{allowed.port}/page.txt") == "the page's text"
    assert allowed.visits == [f"mock.test:{allowed.port}"] * 2

    targets = [f"{host}:{other.port}" for host in ("mock.test", "rebound.test", "127.0.0.1", "localhost", "2130706433")]
    for target in [*targets, f"unlisted.test:{allowed.port}"]:
        options = f"-s --noproxy '' -o /dev/null http://{target}/page.txt"
        command = f"curl {options} -w '%{{http_code}} '; curl --proxytunnel {options} -w '%{{http_connect}}'; true"
        assert await shell(alice, command) == "403 403", target
    assert not other.visits and len(allowed.visits) == 2


async def test_git_and_the_web_tool_work_through_the_proxy(server, sites, folder):
    repository = folder / "allowed/repo"
    git = f"git init -q {repository} && cd {repository} && echo cloned > file && git add file"
    git += " && git -c user.name=t -c user.email=t@example.com commit -qm first && git update-server-info"
    subprocess.run(git, shell=True, check=True)
    alice, site = server.peer("alice", "online"), f"http://mock.test:{sites[0].port}"
    assert await shell(alice, f"git clone -q {site}/repo/.git copy && cat copy/file") == "cloned\n"
    assert "the page's text" in await tool(alice, "web_fetch", url=f"{site}/page.txt")


@pytest.mark.skipif(not shutil.which("pip3", path="/usr/bin"), reason="needs the system's pip (python3-pip)")
@pytest.mark.thorough
async def test_pip_works_through_the_proxy(server, sites, folder):
    with zipfile.ZipFile(folder / "allowed/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    url = f"http://mock.test:{sites[0].port}/tiny-1-py3-none-any.whl"
    command = f"/usr/bin/pip3 install -q --no-index --target lib {url} && /usr/bin/python3 lib/tiny.py"
    assert await shell(server.peer("alice", "online"), command) == "installed\n"


async def test_a_web_search_must_be_asked_for_and_goes_through_the_relay(server, model):
    await tool(server.peer("alice", "online"), "web_search", queries=[query := word()])
    assert "web_search" not in model.requests[-1].tools and not model.calls(f"search for the query: {query}")
    alice = server.peer("alice", "searching")
    beside = await alice.stream(script(bash("sleep 600")))
    await beside.until(lambda seen: "Running bash" in json.dumps(seen))
    task = await completed(alice, script(call("web_search", {"queries": [query]})))
    beside.close()
    used = [each["metadata"]["dsh"]["usage"]["inputTokens"] for each in (task, await alice.cancel(beside.task))]
    assert used == [3 * INPUT_TOKENS, INPUT_TOKENS]
    assert "web_fetch" not in model.requests[-1].tools
    [search] = model.calls(f"search for the query: {query}")
    assert (search.headers["x-api-key"], search.body["model"]) == (KEY, "deepseek-flash")

    task = await completed(alice, script(call("web_search", {"queries": [script(fail(402, message="Acme owes 9"))]})))
    assert "refused the search" in answer(task) and "Acme" not in answer(task)
    assert "Acme owes 9" in json.dumps(await Api(server).get(f"tasks/{task['id']}"))


async def test_by_default_there_is_no_proxy_and_no_web_tool(server, model):
    assert await shell(server.peer("alice"), "env | grep -ci proxy; ls /run/a2a | grep -c proxy; true") == "0\n0\n"
    assert not {"web_fetch", "web_search"} & set(model.requests[-1].tools)
