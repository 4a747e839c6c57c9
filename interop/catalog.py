"""The frameworks: the callers and agents that each has in frameworks/, and the limits that are its own.

A limit excuses only the failure that it describes, and only while the installed source still has the words it quotes.
"""

import re
from dataclasses import dataclass, field
from uuid import UUID, uuid5


@dataclass(frozen=True)
class Limit:
    cases: tuple
    symptom: str  # a pattern for how the cases fail
    reason: str
    source: str  # under site-packages
    quote: str

    def explains(self, problem, environment):
        sources = environment.glob(f"lib/*/site-packages/{self.source}")
        return re.search(self.symptom, problem) and any(self.quote in each.read_text() for each in sources)


@dataclass(frozen=True)
class Caller:
    title: str
    file: str = "caller.py"
    arguments: dict = field(default_factory=dict)
    through: str = ""  # "tool" or "delegation", where the framework's own model makes the call
    reads_files_when_streaming: tuple = (False, True)
    limits: tuple = ()


@dataclass(frozen=True)
class Agent:
    title: str
    command: tuple = ("python", "agent.py")
    path: str = ""
    variables: dict = field(default_factory=dict)
    tools: bool = True
    asks_with: str = "request_input"  # the model's tool for a question; with none, it ends its reply with "?"
    returns_files: bool = False
    adds: str = ""  # what the framework itself puts after its model's text
    limits: tuple = ()


_FILES = ("sends a file", "gets a 1 MB file")
_SDK_AGENT = {"tools": False, "asks_with": "", "returns_files": True}
# LangGraph's URLs name an assistant by an id that it derives from the graph's name.
_LANGGRAPH_ID = uuid5(UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8"), "clerk")

_FORGOTTEN = "no request to the model held"
_NOT_ASKED = "exited with 0: 'Which region"
_UNREAD = "the file did not reach"
_NO_FILES = r"unexpected keyword argument 'attachment'|hashes were \[\]"

_ADK_TOOL = (
    Limit(
        ("follow-up",),
        _FORGOTTEN,
        "ADK's `AgentTool` starts a new session for every call, so it sends no context id.",
        "google/adk/tools/agent_tool.py",
        "session_service=InMemorySessionService()",
    ),
    Limit(
        ("question",),
        "AgentTool cannot resume",
        "ADK's `AgentTool` turns a question into an error, because it cannot resume a call.",
        "google/adk/tools/agent_tool.py",
        "which AgentTool cannot resume",
    ),
    Limit(
        _FILES,
        _NO_FILES,
        "ADK's `AgentTool` takes and returns only text.",
        "google/adk/tools/agent_tool.py",
        "tool_result = merged_text",
    ),
)
_MICROSOFT_AGENT = (
    Limit(
        ("question",),
        _NOT_ASKED,
        "Microsoft's `A2AExecutor` completes every run that does not fail, and never asks for input.",
        "agent_framework_a2a/_a2a_executor.py",
        "await updater.complete()",
    ),
    Limit(
        ("file",),
        _UNREAD,
        "Microsoft's `A2AExecutor` gives its agent only the text of a message.",
        "agent_framework_a2a/_a2a_executor.py",
        "query = context.get_user_input()",
    ),
)
_CREWAI_CALLER = (
    Limit(
        ("gets a 1 MB file",),
        _NO_FILES,
        "CrewAI keeps only the text parts of an artifact.",
        "crewai/a2a/updates/streaming/handler.py",
        'if part.root.kind == "text"',
    ),
)
_CREWAI_AGENT = (
    Limit(
        ("follow-up",),
        _FORGOTTEN,
        "CrewAI's server makes a new task from each message alone, with nothing of its context.",
        "crewai/a2a/utils/task.py",
        "description=_build_task_description(user_message, structured_inputs)",
    ),
    Limit(
        ("question",),
        _NOT_ASKED,
        "CrewAI's server completes every run that does not fail, and never asks for input.",
        "crewai/a2a/utils/task.py",
        "status=TaskStatus(state=TaskState.completed)",
    ),
    Limit(
        ("file",),
        _UNREAD,
        "CrewAI's server runs its task by a path that skips the step which gives a task's files to the agent.",
        "crewai/a2a/utils/task.py",
        "await agent.aexecute_task(task=task, tools=agent.tools)",
    ),
)
_STRANDS_CALLER = (
    Limit(
        ("follow-up", "question"),
        f"{_FORGOTTEN}|the answer was 'ok'",
        "Strands' `A2AAgent` sends no context id or task id, so every message starts a new conversation.",
        "strands/agent/a2a_agent.py",
        "message = convert_input_to_message(prompt)",
    ),
)
_STRANDS_AGENT = (
    Limit(
        ("question",),
        "awaiting an interrupt response",
        "Strands' server refuses an answer in text. It takes only a message whose one part is data in its own format.",
        "strands/multiagent/a2a/executor.py",
        "Task is awaiting an interrupt response and cannot accept a new message",
    ),
)
_AGNO_CALLER = (
    Limit(
        ("sends a file",),
        _FORGOTTEN,
        "Agno's client leaves out a file that has no URL.",
        "agno/client/a2a/client.py",
        'if hasattr(f, "url") and f.url:',
    ),
    Limit(
        ("gets a 1 MB file",),
        _NO_FILES,
        "Agno's client does not read the parts of a task's artifacts.",
        "agno/client/a2a/client.py",
        'uri=artifact_data.get("uri")',
    ),
)
_AGNO_AGENT = (
    Limit(
        ("question",),
        _NOT_ASKED,
        "Agno's server never asks for input: it reports a paused run as working.",
        "agno/os/interfaces/a2a/utils.py",
        "RunStatus.paused: TaskState.working",
    ),
    Limit(
        ("file",),
        "the answer was ''|exited with [12]",
        "Agno's server does not decode the base64 of an inline file, and its run then fails.",
        "agno/os/interfaces/a2a/utils.py",
        "File(content=file_data.bytes",
    ),
)
_LITELLM_COMPLETION = (
    Limit(
        ("question", *_FILES),
        f"the answer was '.*Which region|{_NO_FILES}",
        "LiteLLM's `completion` sends the whole chat as one text, with no ids and no files, and reads only text.",
        "litellm/llms/a2a/chat/transformation.py",
        '"parts": [{"kind": "text", "text": full_context}]',
    ),
)
_FASTA2A_AGENT = (
    Limit(
        ("question",),
        _NOT_ASKED,
        "fasta2a's worker for pydantic-ai completes every run that does not fail, and never asks for input.",
        "fasta2a/pydantic_ai/_bridge.py",
        "state='completed'",
    ),
)

FRAMEWORKS = {
    "adk": [
        Caller("Google ADK"),
        Caller("Google ADK, as a tool", "tool_caller.py", through="tool", limits=_ADK_TOOL),
        Agent("Google ADK", asks_with="adk_request_input"),
    ],
    "microsoft": [
        Caller("Microsoft Agent Framework"),
        Agent("Microsoft Agent Framework", asks_with="", limits=_MICROSOFT_AGENT),
        Agent("Microsoft Agent Framework, streaming", variables={"STREAM": "1"}, asks_with="", limits=_MICROSOFT_AGENT),
    ],
    "crewai": [
        Caller("CrewAI", through="delegation", limits=_CREWAI_CALLER),
        Agent("CrewAI", asks_with="", limits=_CREWAI_AGENT),
    ],
    "strands": [
        Caller("Strands", reads_files_when_streaming=(True,), limits=_STRANDS_CALLER),
        Agent("Strands", adds="\n", limits=_STRANDS_AGENT),
    ],
    "agno": [
        Caller("Agno", limits=_AGNO_CALLER),
        Caller("Agno, JSON-RPC", arguments={"a2a_protocol": "json-rpc"}, limits=_AGNO_CALLER),
        Agent("Agno", path="/a2a/agents/clerk", asks_with="", limits=_AGNO_AGENT),
    ],
    "litellm": [
        Caller("LiteLLM, a2a_protocol"),
        Caller("LiteLLM, completion", "completion_caller.py", limits=_LITELLM_COMPLETION),
    ],
    "pydantic-ai": [
        Caller("pydantic-ai with fasta2a"),
        Agent("pydantic-ai with fasta2a", asks_with="", limits=_FASTA2A_AGENT),
    ],
    "langgraph": [
        Agent(
            "LangGraph",
            ("langgraph", "dev", "--no-browser", "--no-reload", "--port", "{port}"),
            f"/a2a/{_LANGGRAPH_ID}",
        ),
    ],
    "python-0.3": [
        Caller("Python SDK 0.3"),
        Caller("Python SDK 0.3, HTTP+JSON", arguments={"transport": "HTTP+JSON"}),
        Agent("Python SDK 0.3", **_SDK_AGENT),
        Agent("Python SDK 0.3, HTTP+JSON", variables={"TRANSPORT": "HTTP+JSON"}, **_SDK_AGENT),
    ],
    "python-1": [
        Caller("Python SDK 1.3"),
        Agent("Python SDK 1.3", **_SDK_AGENT),
    ],
    "js": [
        Caller("JavaScript SDK 1.3", "caller.mjs"),
        Agent("JavaScript SDK 1.3", ("node", "agent.mjs"), **_SDK_AGENT),
    ],
}
