"""A2A 0.3's requests, results and errors. Both sides of a translation are plain JSON values.

0.3 has two spellings: its JSON-RPC has a schema of its own, and its HTTP+JSON is the ProtoJSON of its proto file.

Reading takes either spelling, and 1.0's, and refuses nothing: a value that makes no sense is passed on, for the codec
to name the field. Writing takes canonical 1.0, and changes it in place. Metadata and data are never touched.
"""

import base64
import re
from collections.abc import Callable
from typing import Any

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.operations import Operation
from dsh_a2a.protocol.types import TaskState, Wire

Json = dict[str, Any]

VERSION = "0.3"

_SENDS = ("SendMessage", "SendStreamingMessage")
_SET, _GET, _DELETE = (f"{verb}TaskPushNotificationConfig" for verb in ("Create", "Get", "Delete"))
_LIST = "ListTaskPushNotificationConfigs"

_STATE_NAMES = {state.value: state.name.lower().replace("_", "-") for state in TaskState} | {
    TaskState.UNSPECIFIED.value: "unknown"
}
_CANCELLED = "TASK_STATE_CANCELLED"
_STATES = (
    {name: state for state, name in _STATE_NAMES.items()}
    | {state: state for state in _STATE_NAMES}
    | {str(number): state for number, state in enumerate(_STATE_NAMES)}
    | {_CANCELLED: TaskState.CANCELED.value}
)
_FRAMES = {"task": "task", "message": "message", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
_KINDS = {name: kind for kind, name in _FRAMES.items()}
_FILE_FIELDS = {
    **dict.fromkeys(["bytes", "fileWithBytes", "file_with_bytes"], "raw"),
    **dict.fromkeys(["uri", "fileWithUri", "file_with_uri"], "url"),
    **dict.fromkeys(["mimeType", "mime_type"], "mediaType"),
    "name": "filename",
}
# 0.3's data is always an object. The official SDKs wrap any other value, and say so under this key of the metadata.
_WRAPPED = "data_part_compat"
_CONFIG_NAME = re.compile(r"tasks/([^/]+)/pushNotificationConfigs/(.*)", re.DOTALL)

# Where the official 0.3 server answers otherwise than 1.0 does: a JSON-RPC code and an HTTP status.
_ERRORS = {
    Fault.TASK_NOT_CANCELABLE: (-32002, 409),
    Fault.PUSH_NOTIFICATION_NOT_SUPPORTED: (-32003, 501),
    Fault.UNSUPPORTED_OPERATION: (-32004, 501),
    Fault.CONTENT_TYPE_NOT_SUPPORTED: (-32005, 415),
    Fault.INVALID_AGENT_RESPONSE: (-32006, 502),
    Fault.EXTENDED_AGENT_CARD_NOT_CONFIGURED: (-32007, 404),
    Fault.EXTENSION_SUPPORT_REQUIRED: (-32600, 400),
    Fault.VERSION_NOT_SUPPORTED: (-32600, 400),
}


def write_error(error: A2AError) -> tuple[Json, int]:
    """The error object of either binding, and its status over HTTP+JSON."""
    code, status = _ERRORS.get(error.fault, (error.fault.code, error.fault.http_status))
    return {"code": code, "message": error.message, "data": {"details": error.details()}}, status


def rest_path(operation: Operation) -> str:
    return "/v1/card" if operation.name == "GetExtendedAgentCard" else f"/v1{operation.path}"


def read_frame(result: Any) -> Any:
    """The result of a send, or one frame of a stream, as a StreamResponse. Empty if its kind is unknown."""
    if not isinstance(result, dict):
        return result
    if "kind" not in result:
        for name in _KINDS:
            if isinstance(result.get(name), dict) and "status" not in result:
                return {name: read(result[name])}
    kind = _FRAMES.get(str(result.get("kind") or ("message" if "parts" in result else "task")))
    return {kind: read(result)} if kind else {}


def read(value: Any) -> Any:
    """A task, message, status, artifact or event, or a list of them."""
    if isinstance(value, list):
        return [read(item) for item in value]
    if not isinstance(value, dict):
        return value
    # With no key left that 1.0 lacks, the codec takes its fast path.
    fields = {
        name: _READERS[name](item) if name in _READERS else item
        for name, item in value.items()
        if name not in ("kind", "final")
    }
    if "content" in fields and "parts" not in fields:
        fields["parts"] = _read_parts(fields.pop("content"))
    return fields


def _read_parts(parts: Any) -> Any:
    return [_read_part(part) for part in parts] if isinstance(parts, list) else parts


def _read_part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if isinstance(file := part.get("file"), dict):
        others = {name: part[name] for name in ("text", "data", "metadata") if part.get(name)}
        return {_FILE_FIELDS[name]: item for name, item in file.items() if name in _FILE_FIELDS} | others
    fields = {name: item for name, item in part.items() if name != "kind"}
    if part.get("text") is not None and part.get("data") is None:
        fields.pop("data", None)  # some servers write every field, with null for the unused ones
    return _unwrapped(fields)


def _unwrapped(part: Json) -> Json:
    data, metadata = part.get("data"), part.get("metadata")
    if isinstance(metadata, dict) and metadata.get(_WRAPPED) is True and isinstance(data, dict) and "value" in data:
        rest = {name: item for name, item in metadata.items() if name != _WRAPPED}
        return part | {"data": data["value"], "metadata": rest or None}
    return part


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["status", "message", "history", "artifact", "artifacts"], read),
    "parts": _read_parts,
    "role": lambda role: "ROLE_USER" if role in ("user", "ROLE_USER", 1) else "ROLE_AGENT",
    "state": lambda state: _STATES.get(str(state), TaskState.UNSPECIFIED.value),
}


def _take(fields: Json, *names: str) -> Any:
    """Removes a field under each of its names, and returns the first value that is set."""
    return next((item for item in [fields.pop(name, None) for name in names] if item is not None), None)


def _read_webhook(config: Any) -> Any:
    if not (isinstance(config, dict) and isinstance(authentication := config.get("authentication"), dict)):
        return config
    if not isinstance(schemes := authentication.get("schemes"), list):
        return config
    if not (schemes or authentication.get("credentials")):
        return config | {"authentication": None}
    return config | {"authentication": authentication | {"scheme": schemes[0] if schemes else ""}}


def _read_task_webhook(fields: Json) -> Json:
    config = _read_webhook(_take(fields, "pushNotificationConfig", "push_notification_config"))
    if named := _CONFIG_NAME.fullmatch(str(fields.get("name"))):
        fields = {"taskId": named[1], "id": named[2]} | fields
    return fields | config if isinstance(config, dict) else fields


def _write_webhook(config: Json) -> Json:
    written: Json = {name: config[name] for name in ("id", "url", "token", "authentication") if name in config}
    if authentication := written.get("authentication"):
        authentication["schemes"] = [authentication.pop("scheme")]
    return written


class Dialect:
    """0.3 over JSON-RPC. `name` is always the operation's name in 1.0."""

    _webhook_key = "pushNotificationConfig"  # in a send's configuration
    _blocks_by_default = True
    _file_keys = ("bytes", "uri")

    def read_request(self, name: str, params: Any) -> Any:
        """For `codec.convert`. Over HTTP+JSON the caller adds the ids that are in the path."""
        if not isinstance(params, dict):
            return params
        fields = dict(params)
        if name in _SENDS:
            fields["message"] = self._read(_take(fields, "message", "request"))
            if isinstance(configuration := fields.get("configuration"), dict):
                fields["configuration"] = self._read_configuration(dict(configuration))
        elif name == _SET:
            return self._read_set(fields)
        elif name in (_GET, _LIST, _DELETE) and "taskId" not in fields:
            task_id = fields.pop("id", "")
            config_id = _take(fields, "pushNotificationConfigId", "push_notification_config_id")
            return fields | {"taskId": task_id} | ({} if name == _LIST else {"id": config_id or ""})
        return fields

    def write_request(self, name: str, request: Wire) -> Json:
        """The params. Over HTTP+JSON it is the body of a POST, or else the query, without the ids in the path."""
        fields = codec.load(codec.encode(request), Json)
        fields.pop("tenant", None)
        if name in _SENDS:
            configuration = fields.setdefault("configuration", {})
            configuration["blocking"] = not configuration.pop("returnImmediately", False)
            configuration.setdefault("acceptedOutputModes", [])  # once required
            if webhook := configuration.pop("taskPushNotificationConfig", None):
                configuration[self._webhook_key] = _write_webhook(webhook)
            fields["message"]["role"] = "ROLE_USER"
            self._write_message(fields["message"])
            return fields
        return self._write_ids(name, fields)

    def read_result(self, name: str, result: Any) -> Any:
        """For `codec.convert`. That of a send, and each frame of a stream, is a StreamResponse."""
        if name in _SENDS or name == "SubscribeToTask":
            frame = read_frame(result)
            return self._read_parts_in(frame) if isinstance(frame, dict) else frame
        if name in (_SET, _GET) and isinstance(result, dict):
            return _read_task_webhook(dict(result))
        if name == _LIST:
            page = result if isinstance(result, dict) else {"configs": result}
            configs = page.get("configs")
            return page | {"configs": [self.read_result(_GET, c) for c in configs]} if type(configs) is list else page
        return self._read(result) if name in ("GetTask", "CancelTask") else result

    def write_result(self, name: str, result: Json) -> Any:
        """The result of an operation that does not stream."""
        if name == "SendMessage":
            return self.write_frame(result)
        if name in ("GetTask", "CancelTask"):
            return self.write_task(result)
        if name in (_SET, _GET):
            return self._write_task_webhook(result)
        return self._write_other(name, result)

    def write_frame(self, frame: Json, *, final: bool = False) -> Json:
        """`final` says of a status update that the stream ends with it."""
        [(name, event)] = frame.items()
        if name == "artifactUpdate":
            self._write_parts(event["artifact"])
        elif name == "task":
            self.write_task(event)
        elif name == "message":
            self._write_message(event)
        else:
            self._write_status(event["status"])
            event["final"] = final
        return self._wrap(name, event)

    def write_task(self, task: Json) -> Json:
        self._write_status(task["status"])
        for artifact in task.get("artifacts", ()):
            self._write_parts(artifact)
        for message in task.get("history", ()):
            self._write_message(message)
        return self._mark(task, "task")

    def _read(self, value: Any) -> Any:
        return self._read_parts_in(read(value))

    def _read_parts_in(self, value: Any) -> Any:
        """Finishes the parts whose meaning depends on the spelling."""
        return value

    def _read_configuration(self, fields: Json) -> Json:
        blocking = fields.pop("blocking", None)
        blocking = self._blocks_by_default if blocking is None else blocking
        fields.setdefault("returnImmediately", not blocking if isinstance(blocking, bool) else blocking)
        keys = ("pushNotificationConfig", "push_notification_config", "pushNotification", "push_notification")
        if (webhook := _take(fields, *keys)) is not None:
            fields["taskPushNotificationConfig"] = _read_webhook(webhook)
        return fields

    def _read_set(self, fields: Json) -> Json:
        return _read_task_webhook(fields)

    def _write_ids(self, name: str, fields: Json) -> Json:
        if name == _SET:
            return self._write_task_webhook(fields)
        if name in (_GET, _DELETE):
            return {"id": fields["taskId"], "pushNotificationConfigId": fields["id"]}
        return {"id": fields["taskId"]} if name == _LIST else fields

    def _write_task_webhook(self, config: Json) -> Json:
        return {"taskId": config.get("taskId", ""), "pushNotificationConfig": _write_webhook(config)}

    def _write_other(self, name: str, result: Json) -> Any:
        if name == _LIST:
            return [self._write_task_webhook(config) for config in result.get("configs", ())]
        return None if name == _DELETE else result

    def _wrap(self, name: str, event: Json) -> Json:
        return self._mark(event, _KINDS[name])

    def _mark(self, value: Json, kind: str) -> Json:
        value["kind"] = kind
        return value

    def _write_status(self, status: Json) -> None:
        status["state"] = self._write_state(status.get("state", TaskState.UNSPECIFIED.value))
        if "message" in status:
            self._write_message(status["message"])

    def _write_state(self, state: str) -> str:
        return _STATE_NAMES[state]

    def _write_message(self, message: Json) -> None:
        message["role"] = "user" if message.get("role") == "ROLE_USER" else "agent"
        self._write_parts(self._mark(message, "message"))

    def _write_parts(self, holder: Json) -> None:
        holder["parts"] = [self._write_part(part) for part in holder.get("parts", ())]

    def _write_part(self, part: Json) -> Json:
        name, media_type = part.pop("filename", ""), part.pop("mediaType", "")
        if "text" in part:
            if not name:
                return self._mark(part, "text")
            part["raw"] = base64.b64encode(part.pop("text").encode()).decode()  # in 0.3 only a file has a name
            media_type = media_type or "text/plain"
        if "data" in part:
            if not isinstance(part["data"], dict):
                part["data"], part["metadata"] = {"value": part["data"]}, part.get("metadata", {}) | {_WRAPPED: True}
            return self._write_data(part)
        raw, url = self._file_keys
        part["file"] = file = {raw: self._write_bytes(part.pop("raw"))} if "raw" in part else {url: part.pop("url")}
        if name:
            file["name"] = name
        if media_type:
            file["mimeType"] = media_type
        return self._mark(part, "file")

    def _write_data(self, part: Json) -> Json:
        return self._mark(part, "data")

    def _write_bytes(self, encoded: str) -> str:
        return encoded


class _HttpJson(Dialect):
    """0.3 over HTTP+JSON. The official client refuses a field that the proto lacks."""

    _webhook_key = "pushNotification"
    _blocks_by_default = False  # ProtoJSON leaves out a false
    _file_keys = ("fileWithBytes", "fileWithUri")

    def _read_parts_in(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._read_parts_in(item) for item in value]
        if isinstance(value, dict):
            if isinstance(parts := value.get("parts"), list):
                value["parts"] = [self._finish_part(part) if isinstance(part, dict) else part for part in parts]
            for name in value.keys() & {"status", "history", "artifact", "artifacts", *_KINDS}:
                self._read_parts_in(value[name])
        return value

    def _finish_part(self, part: Json) -> Json:
        if isinstance(data := part.get("data"), dict) and data.keys() <= {"data"}:
            return _unwrapped(part | {"data": data.get("data", {})})
        return part

    def _read_configuration(self, fields: Json) -> Json:
        if fields.get("historyLength") == 0:  # the proto's word for no limit
            del fields["historyLength"]
        return super()._read_configuration(fields)

    def _read_set(self, fields: Json) -> Json:
        """The proto makes the body the configuration. The official client posts the request that holds it."""
        config, config_id = fields.get("config", fields), _take(fields, "configId", "config_id")
        if not isinstance(config, dict):
            return {}
        config = _read_task_webhook(dict(config))
        if config.get("id") == "None":  # the official client's name for a configuration with no id
            del config["id"]
        return config | {"id": config_id} if config_id else config

    def _write_ids(self, name: str, fields: Json) -> Json:
        if name == _SET:
            parent = f"tasks/{fields.get('taskId', '')}"
            return {"parent": parent, "configId": fields.get("id", ""), "config": self._write_task_webhook(fields)}
        if name == "CancelTask":
            return {"name": f"tasks/{fields['id']}"}
        return {key: item for key, item in fields.items() if key not in ("id", "taskId")}

    def _write_task_webhook(self, config: Json) -> Json:
        name = f"tasks/{config.get('taskId', '')}/pushNotificationConfigs/{config.get('id', '')}"
        return {"name": name, "pushNotificationConfig": _write_webhook(config)}

    def _write_other(self, name: str, result: Json) -> Any:
        if name == "ListTasks":
            return [self.write_task(task) for task in result["tasks"]]
        if name == _LIST:
            result["configs"] = super()._write_other(name, result)
        return result

    def _wrap(self, name: str, event: Json) -> Json:
        return {name: event}

    def _mark(self, value: Json, kind: str) -> Json:
        return value

    def _write_state(self, state: str) -> str:
        return _CANCELLED if state == TaskState.CANCELED else state

    def _write_message(self, message: Json) -> None:
        message["content"] = [self._write_part(part) for part in message.pop("parts", ())]
        message.pop("referenceTaskIds", None)

    def _write_data(self, part: Json) -> Json:
        part["data"] = {"data": part["data"]}
        return part


class _PythonHttpJson(_HttpJson):
    """The official Python SDK takes a file's base64 for its bytes, so on its wire a file is in base64 twice."""

    def _finish_part(self, part: Json) -> Json:
        if not isinstance(raw := part.get("raw"), str):
            return super()._finish_part(part)
        try:
            inner = base64.b64decode(raw, validate=True)
            is_twice = base64.b64encode(base64.b64decode(inner, validate=True)) == inner
        except ValueError:
            return part
        return part | {"raw": inner.decode()} if is_twice else part

    def _write_bytes(self, encoded: str) -> str:
        return base64.b64encode(encoded.encode()).decode()


class _Fasta2a(Dialect):
    """1.0's shapes, with 0.3's method names, states and roles."""

    _webhook_key = "taskPushNotificationConfig"

    def _wrap(self, name: str, event: Json) -> Json:
        return {name: event}

    def _mark(self, value: Json, kind: str) -> Json:
        return value

    def _write_part(self, part: Json) -> Json:
        return part


JSON_RPC = Dialect()
HTTP_JSON = _HttpJson()
PYTHON_HTTP_JSON = _PythonHttpJson()
FASTA2A = _Fasta2a()
