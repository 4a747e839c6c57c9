import json
import re
import uuid

from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.executor import Run
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.types import Message
from dsh_a2a.sandbox.workspace import Workspace
from dsh_a2a.tools.remotes.toolbox import RemoteToolbox
from tests.support.server import Server

TOKEN = "the-remote-token-0123456789"


def words(text):
    """What stands in a result's untrusted block."""
    return re.search(r"<(untrusted-\w+)>\n(.*)\n</\1>", text, re.DOTALL)[2].strip()


def field(text, name):
    return re.findall(rf"^{name}: (\S+)$", text, re.MULTILINE)[-1]


async def asks_once(turn):
    await turn.begin()
    if turn.is_answer:
        await turn.chunk(f"region: {turn.text}")
        await turn.status("COMPLETED")
    else:
        await turn.status("INPUT_REQUIRED", "Which region?")


class Context:
    """One local context, whose memory passes through JSON as the store's does."""

    def __init__(self, host, peer):
        self.host, self.peer, self.memory = host, peer, {}
        self.next_task()

    def next_task(self):
        self.task_id = uuid.uuid4().hex

    async def remember(self, key, value):
        if value is None:
            del self.memory[key]
        else:
            self.memory[key] = json.loads(json.dumps(value))

    async def call(self, tool, *, workspace=True, run=None, **arguments):
        fields = {"agent": "default", "peer": self.peer, "task_id": self.task_id, "context_id": "c", **(run or {})}
        run = Run(message=Message(), settings=self.host.settings, host=self, memory=self.memory, **fields)
        return await self.host.toolbox.call(run, self.host.workspace if workspace else None, f"a2a__{tool}", arguments)

    def cancel(self, *, every_task=False):
        self.host.toolbox.cancel(ContextRef("default", self.peer, "c", self.memory), "" if every_task else self.task_id)


class Host:
    """A toolbox on a real config, without a server. Each remote is a mock, or a mock and its settings."""

    def __init__(self, folder, **remotes):
        entries = {name: each if isinstance(each, tuple) else (each, {}) for name, each in remotes.items()}
        self.remotes = {name: {"url": mock.url} | settings for name, (mock, settings) in entries.items()}
        config = {"remotes": self.remotes, "agents": {"default": {"executor": "echo", "remotes": list(remotes)}}}
        self.files = Server(folder, config, credentials={"REMOTE_TOKEN": TOKEN})  # never started
        self.root = folder / "workspace"
        self.root.mkdir(exist_ok=True)
        self.workspace = Workspace(self.root, "/workspace")

    def context(self, peer="alice"):
        return Context(self, peer)

    def save(self):
        self.files.configure()
        self.config.expire()

    @property
    def settings(self):
        return self.config.current().settings.agents["default"]

    async def tools(self, files=True):
        return {tool.name: tool for tool in await self.toolbox.tools(self.settings, files=files)}

    async def restart(self):
        await self.toolbox.close()
        await self.__aenter__()

    async def __aenter__(self):
        self.config = Config(Home.locate(self.files.home))
        self.toolbox = RemoteToolbox(self.config)
        await self.toolbox.start()
        return self

    async def __aexit__(self, *_):
        await self.toolbox.close()
