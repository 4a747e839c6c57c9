"""What a reply may hold when it is shown in a chat, which is uploaded and which a model reads.

Only the fields named here get through, so a new field is hidden until someone decides otherwise. None of them can
hold a token, or words chosen by a peer or a remote.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from dsh_a2a.protocol.types import TaskState

HIDDEN = "(hidden)"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_KINDS = ("state", "tool", "tool-refused", "approval", "model-retry", "model-error", "runtime-error")

Rule = Callable[[Any], Any]


def _keep(value: Any) -> Any:
    return value


def _hide(value: Any) -> Any:
    return HIDDEN if value and isinstance(value, str) else None


def _only(kept: str, **rules: Rule) -> Rule:
    """The rule for an object, or for a list of them."""
    rules |= dict.fromkeys(kept.split(), _keep)

    def apply(value: Any) -> Any:
        if isinstance(value, list):
            return [apply(item) for item in value]
        return value and {key: rules.get(key, _hide)(item) for key, item in value.items()}

    return apply


def _id(value: Any) -> Any:
    return value if isinstance(value, str) and _UUID.fullmatch(value) else _hide(value)


def _context_id(value: str) -> Any:
    """A peer may choose its own, so it is shown only in the form that we mint: a UUID of version 7."""
    return _id(value) if value[14:15] == "7" else HIDDEN


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _note(detail: dict[str, Any]) -> dict[str, Any]:
    """An executor's note may hold anything, even in its keys."""
    return {"state": detail["state"]} if detail.get("state") in list(TaskState) else {}


_TASK = _only(
    "id agent peer state created updated durationMs tokens clipped",
    contextId=_context_id,
    session=_id,
    approval=_only("id"),
    timeline=_only("at", kind=lambda kind: kind if kind in _KINDS else HIDDEN, detail=_note),
    webhooks=_only("status attempts nextAttempt"),
)
_CONTEXT = _only(
    "agent peer turns tasks openTasks lastTask updated resident", id=_context_id, session=_id, latest=_TASK
)
_REMOTE = _only("name enabled lastRefresh lastAttempt hasToken agents", url=_origin, tools=_only(""))
_PROBLEM = _only("agent check")
_AGENT = _only(
    "name enabled url cardUrl peers sandbox tasks", settings=_only("executor preset model anonymous"), problems=_PROBLEM
)
_STATUS = _only(
    "version ready started url adminUrl grpc configFile demo replicas sandbox waiting counts tasks push",
    store=_only("kind"),
    problems=_PROBLEM,
    config=_only("warnings needsRestart"),
    runtimes=_only("agent peer mode", sessions=_only("taskId idleMs")),
)
_REPLIES: dict[str, Rule] = {
    "status.get": _STATUS,
    "agents.every": _only("", agents=_AGENT),
    "agents.add": _AGENT,
    # These three are the operator's own words, written to be published.
    "agents.card": _keep,
    "agents.presets": _keep,
    "agents.skills": _keep,
    "remotes.every": _only("", remotes=_REMOTE),
    "remotes.add": _REMOTE,
    "remotes.edit": _only("notices"),
    "remotes.refresh": _REMOTE,
    "tasks.page": _only("total next", tasks=_TASK),
    "tasks.get": _TASK,
    "tasks.cancel": _TASK,
    "contexts.page": _only("", contexts=_CONTEXT, next=lambda _: None),  # its cursor holds a contextId
    "contexts.get": _CONTEXT,
    "contexts.cancel": _only("agent peer tasks"),
    "contexts.close": _only("agent peer tasks"),
}


def censored(operation: str, reply: dict[str, Any]) -> Any:
    return _REPLIES.get(operation, _only(""))(reply)
