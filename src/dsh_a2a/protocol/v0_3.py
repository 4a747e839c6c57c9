"""A2A 0.3's JSON, translated to and from 1.0's (A2A Appendix A). Metadata and data are never touched.

Reading refuses nothing: a value that makes no sense is passed on, for the codec to name the field.
"""

import base64
from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from .types import Part, SendMessageRequest, TaskState

Json = dict[str, Any]

_STATES = {state.name.lower().replace("_", "-"): state.value for state in TaskState}
_FRAMES = {"task": "task", "message": "message", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}


def write_send(request: SendMessageRequest) -> Json:
    message, configuration = request.message, request.configuration
    if configuration and configuration.task_push_notification_config:
        raise ValueError("Push notifications need an agent that speaks A2A 1.0.")
    written = {
        "kind": "message",
        "messageId": message.message_id,
        "role": "user",
        "parts": [_write_part(part) for part in message.parts],
        "contextId": message.context_id,
        "taskId": message.task_id,
        "metadata": message.metadata,
        "extensions": message.extensions,
        "referenceTaskIds": message.reference_task_ids,
    }
    settings: Json = {
        "blocking": not (configuration and configuration.return_immediately),
        "acceptedOutputModes": configuration.accepted_output_modes if configuration else [],  # once required
    }
    if configuration and configuration.history_length is not None:
        settings["historyLength"] = configuration.history_length
    return _filled({"message": _filled(written), "configuration": settings, "metadata": request.metadata})


def _write_part(part: Part) -> Json:
    common = _filled({"metadata": part.metadata})
    if part.text is not None:
        return common | {"kind": "text", "text": part.text}
    if part.data is not UNSET:  # 0.3 carries only objects
        return common | {"kind": "data", "data": part.data if isinstance(part.data, dict) else {"value": part.data}}
    content = {"uri": part.url} if part.raw is None else {"bytes": base64.b64encode(part.raw).decode()}
    return common | {"kind": "file", "file": content | _filled({"name": part.filename, "mimeType": part.media_type})}


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def read_frame(result: Any) -> Any:
    """A result that names its own kind, as a StreamResponse."""
    if not isinstance(result, dict):
        return result
    name = _FRAMES.get(str(result.get("kind") or ("message" if "parts" in result else "task")))
    return {name: read(result)} if name else {}


def read(value: Any) -> Any:
    """A task, message, status, artifact or event, or a list of them."""
    if isinstance(value, list):
        return [read(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: _READERS[name](item) if name in _READERS else item for name, item in value.items()}


def _read_parts(parts: Any) -> Any:
    return [_read_part(part) for part in parts] if isinstance(parts, list) else parts


def _read_part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if isinstance(file := part.get("file"), dict):
        names = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
        return {new: file.get(old) for old, new in names.items()} | {"metadata": part.get("metadata")}
    return part if part.get("text") is None else {"text": part["text"], "metadata": part.get("metadata")}


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["status", "message", "history", "artifact", "artifacts"], read),
    "parts": _read_parts,
    "role": lambda role: "ROLE_USER" if role == "user" else "ROLE_AGENT",
    "state": lambda state: _STATES.get(str(state), TaskState.UNSPECIFIED.value),
}


def read_interfaces(card: Json) -> list[Json]:
    """The endpoints of a 0.3 card, as entries of `supportedInterfaces`."""
    others = card.get("additionalInterfaces")
    entries = [{"url": card.get("url"), "transport": card.get("preferredTransport") or "JSONRPC"}]
    return [
        {"url": entry["url"], "protocolBinding": str(entry.get("transport")), "protocolVersion": "0.3"}
        for entry in entries + (others if isinstance(others, list) else [])
        if isinstance(entry, dict) and isinstance(entry.get("url"), str)
    ]
